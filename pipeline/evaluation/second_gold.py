"""Another judge of responses that are already stored. Nothing is trained."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from overopt.pipeline.config.schema import VERIFIER, Config, PolicyConfig
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.measures import reward_for
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models import checks, loading
from overopt.pipeline.models.scorers import Calibrated, calibration
from overopt.pipeline.progress import track
from overopt.pipeline.record import schema
from overopt.pipeline.store.keys import scorer_fingerprint


def rescore(runs: Sequence[Path], name: str, config: Config) -> None:
    """Runs with one reference policy share one calibration, on their replies at update 0.

    Imported replies have no reference, so their scores stay in the judge's own units.
    """
    loading.quieten()
    alike = defaultdict(list)
    for folder in (f for f in runs if schema.table_files(f, schema.RESPONSES)):
        keys = schema.read_description(folder).get("stage_keys", {})
        alike[keys.get("gold-calibration")].append(folder)
    scored = {f: rows for folders in alike.values() for f, rows in _score(folders, config).items()}
    for folder, rows in scored.items():  # last, so that a failure leaves no mix of two judges
        schema.write_table(folder / f"{schema.SECOND_GOLD}-{name}.parquet", dict(rows.items()))


def _score(folders: Sequence[Path], config: Config) -> dict[Path, pd.DataFrame]:
    gold = config.gold
    if policy := schema.read_description(folders[0])["config"].get("policy"):
        config = dataclasses.replace(config, policy=PolicyConfig(**policy))
    asset = None
    if not gold.is_model:
        judge = scorer_fingerprint(config, "gold")[1]
    else:
        asset = locate(
            "gold.name", str(gold.name), gold.revision, "model", config.trust_remote_code
        )
        checks.check_files(asset, config, "gold")
        checks.try_out(asset, config, "gold", loading.choose_device(config.device))
        judge = f"{asset.fingerprint}:{gold.label}:{gold.outputs}:{gold.reads}:{gold.append_end}"
    scorer = Calibrated(
        reward_for(asset, config, "gold", loading.choose_device(config.device)), 0, 1
    )

    tables = {f: _raw(f, scorer, gold.function == VERIFIER) for f in track(folders, "rescoring")}
    mean, std = 0.0, 1.0
    if policy:
        firsts = (rows[rows["update"] == 0] for rows in tables.values())
        starts = (
            torch.tensor(r["raw"].to_numpy()).view(r["prompt_id"].nunique(), -1) for r in firsts
        )
        mean, std = calibration("gold", *starts).values()
    return {f: r.assign(judge=judge, score=(r["raw"] - mean) / std) for f, r in tables.items()}


def _raw(folder: Path, scorer: Calibrated, needs_answers: bool) -> pd.DataFrame:
    parts = []
    for rows in schema.response_batches(folder):
        if "text" not in rows:
            raise UserError(f"{folder} holds no text to score. Name it with --column text=NAME.")
        part = rows[["update", "prompt_id", "sample_id"]].assign(raw=math.nan)
        part[schema.REPLY_HASH] = schema.reply_hashes(rows)
        if len(worded := rows[rows["text"].notna()]):  # a reply that is missing gets no score
            prompts = schema.prompts_in(worded)
            if needs_answers and not any(key and key.answers for key in map(key_of, prompts)):
                raise UserError(
                    f"The verifier needs prompts with an answer, and {folder} has none."
                )
            scores = scorer.raw(prompts, worded["text"].tolist())
            part.loc[worded.index, "raw"] = scores.double().numpy()
            if any(seen := scorer.texts_seen(prompts, worded["text"].tolist())):
                part["saw"] = pd.Series(seen, worded.index, "str")
        parts.append(part)
    return pd.concat(parts, ignore_index=True)
