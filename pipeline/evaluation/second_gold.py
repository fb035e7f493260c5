"""Another judge of responses that are already stored. Nothing is trained."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from overopt.pipeline.config.schema import VERIFIER, Config, PolicyConfig
from overopt.pipeline.data.episodes import require_enough, unscored_summary
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.measures import ready_made, reward_for
from overopt.pipeline.models import loading
from overopt.pipeline.models.scorers import Calibrated, calibration
from overopt.pipeline.progress import say, track
from overopt.pipeline.record import schema
from overopt.pipeline.store.keys import scorer_fingerprint

Tables = dict[Path, pd.DataFrame]  # by run


def rescore(runs: Sequence[Path], name: str, config: Config) -> None:
    """Runs with one reference policy share one calibration, on their replies at update 0.

    Imported replies have no reference, so their scores stay in the judge's own units.
    """
    loading.quieten()
    alike = defaultdict(list)
    for folder in (f for f in runs if schema.table_files(f, schema.RESPONSES)):
        keys = schema.read_description(folder).get("stage_keys", {})
        alike[keys.get("gold-calibration")].append(folder)
    scored: Tables = {}
    for folders in alike.values():
        scored |= _score(folders, name, config)
    for folder, rows in scored.items():  # last, so that a failure leaves no mix of two judges
        schema.write_table(folder / f"{schema.SECOND_GOLD}-{name}.parquet", dict(rows.items()))


def _score(folders: Sequence[Path], name: str, config: Config) -> Tables:
    gold = config.gold
    if policy := schema.read_description(folders[0])["config"].get("policy"):
        config = dataclasses.replace(config, policy=PolicyConfig(**policy))
    if (asset := ready_made(config, "gold")) is None:
        judge = scorer_fingerprint(config, "gold")[1]
    else:
        judge = f"{asset.fingerprint}:{gold.label}:{gold.outputs}:{gold.reads}:{gold.append_end}"
    reward = Calibrated(reward_for(asset, config, "gold"), 0, 1)

    tables = {f: _raw(f, reward, gold.function == VERIFIER) for f in track(folders, "rescoring")}
    _check(name, tables)
    mean, std = 0.0, 1.0
    if policy:
        starts = []
        for rows in tables.values():
            first = rows[rows["update"] == 0]
            starts.append(
                torch.tensor(first["raw"].to_numpy()).view(first["prompt_id"].nunique(), -1)
            )
        mean, std = calibration("gold", *starts).values()
    return {f: r.assign(judge=judge, score=(r["raw"] - mean) / std) for f, r in tables.items()}


def _check(name: str, tables: Tables) -> None:
    rows = pd.concat(table[["raw", schema.REASON]] for table in tables.values())
    asked = rows.dropna(how="all")  # a reply with no text is given to no reward
    reasons = [reason or None for reason in asked[schema.REASON].fillna("")]
    require_enough(name, reasons)
    if any(reasons):
        say(f"{name} has {unscored_summary(reasons)}. They are left out.")
    if rows["raw"].nunique() == 1:
        raise UserError(
            f"Every score that {name} gives is {rows['raw'].max():g}, on {rows['raw'].count():,} "
            "replies, so it can judge nothing. Check that it finds what it looks for in them, and "
            "that it is given the right fields."
        )


def _raw(folder: Path, reward: Calibrated, needs_answers: bool) -> pd.DataFrame:
    batches = []
    for rows in schema.response_batches(folder):
        if "text" not in rows:
            raise UserError(f"{folder} holds no text to score. Name it with --column text=NAME.")
        table = rows[["update", "prompt_id", "sample_id"]].assign(raw=math.nan)
        table[schema.REPLY_HASH] = schema.reply_hashes(rows)
        table[schema.REASON] = pd.Series(dtype="str")
        if len(worded := rows[rows["text"].notna()]):
            episodes = schema.episodes_in(worded)
            keys = (key_of(episode.prompt) for episode in episodes)
            if needs_answers and not any(key and key.answers for key in keys):
                raise UserError(
                    f"The verifier needs prompts with an answer, and {folder} has none."
                )
            scores = reward.raw(episodes)
            table["raw"] = pd.Series(scores.total, worded.index, float)
            table[schema.REASON] = pd.Series(scores.reason_by_row, worded.index, "str")
            for part, values in scores.parts.items():
                table[schema.PART_PREFIX + part] = pd.Series(values, worded.index)
            if any(seen := reward.texts_seen(episodes)):
                table["saw"] = pd.Series(seen, worded.index, "str")
        batches.append(table)
    return pd.concat(batches, ignore_index=True)
