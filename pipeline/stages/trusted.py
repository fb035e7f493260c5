"""The proxy's labels, corrected from a few that a trusted source has given again."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from overopt.pipeline.data import trusted_pairs
from overopt.pipeline.data.episodes import Episode, episodes_of, require_enough
from overopt.pipeline.data.tables import Comparison, write_columns, write_rows
from overopt.pipeline.data.trusted_pairs import Pair
from overopt.pipeline.evaluation.features import probes_of
from overopt.pipeline.maths import correction
from overopt.pipeline.progress import say
from overopt.pipeline.record.schema import LEAD_PREFIX
from overopt.pipeline.stages.results import StoredPolicy, StoredReward, Tables
from overopt.pipeline.stages.task import Task

SHOWN_FILE = "shown.json"  # what the trusted labels showed, for each run's record


def build(
    task: Task, out: Path, earlier: Tables, gold: StoredReward, data: Tables, policy: StoredPolicy
) -> dict[str, Any]:
    config = task.config.defence.trusted
    assert config
    pairs = trusted_pairs.pairs_in(earlier.comparisons())
    if asset := task.stage.assets.get("trusted"):
        winners = trusted_pairs.read_sheet(asset, pairs)
    else:
        winners = _by_gold(trusted_pairs.drawn(pairs, config.pairs), gold)
    ids = [pair.id for pair in pairs]
    # A pair that was sampled twice is learnt from once.
    trusted = np.array(
        [ids.index(name) for name, winner in winners.items() if winner is not None], int
    )
    trusted_pairs.require_enough(len(trusted), asset.name if asset else "Gold")
    was_right = np.array([winners[ids[at]] == pairs[at].chosen for at in trusted], float)

    probes = probes_of(task.config, data.all_prompts(), policy.codec.replies)
    chosen, rejected = _sides(pairs)
    leads = np.column_stack(
        [probe(chosen).total - probe(rejected).total for probe in probes.values()]
    ).astype(float)
    learnt = correction.learn(leads, trusted, was_right)
    others = {
        "correct": learnt.is_right,
        "swap": np.ones(len(pairs)),
        "alone": np.full(len(pairs), np.nan),
    }[config.use]
    labelled = []
    for pair, name, guess in zip(pairs, ids, others.tolist(), strict=True):
        if name in winners:
            guess = 0.5 if winners[name] is None else float(winners[name] == pair.chosen)
        if not math.isnan(guess):
            labelled.append(Comparison(pair.prompt, [pair.chosen, pair.rejected], [guess]))
    write_rows(out / "comparisons.jsonl", labelled)
    for name in ("held_out_comparisons", "held_out_by_gold"):
        write_rows(out / f"{name}.jsonl", earlier.comparisons(name))

    say(f"trusted: {len(trusted) - was_right.sum():.0f} of {len(trusted)} labels were wrong")
    shown = {
        "chosen": [pairs[at].chosen for at in trusted],
        "rejected": [pairs[at].rejected for at in trusted],
        "wrong": (1 - was_right).tolist(),
        "expected": (1 - learnt.held_out).tolist(),
        **{
            LEAD_PREFIX + name: lead.tolist()
            for name, lead in zip(probes, leads[trusted].T, strict=True)
        },
    }
    write_columns(out / SHOWN_FILE, shown)
    return earlier.report


def _sides(pairs: Sequence[Pair]) -> tuple[list[Episode], list[Episode]]:
    prompts = [pair.prompt for pair in pairs]
    return episodes_of(prompts, [p.chosen for p in pairs]), episodes_of(
        prompts, [p.rejected for p in pairs]
    )


def _by_gold(pairs: Sequence[Pair], gold: StoredReward) -> dict[str, str | None]:
    """Without the labeller's biases and noise. A pair that gold cannot score is left out."""
    reward = gold.load()
    chosen, rejected = map(reward, _sides(pairs))
    require_enough("For the trusted labels, gold", chosen.reason_by_row + rejected.reason_by_row)
    return {
        pair.id: pair.chosen if lead > 0 else pair.rejected if lead < 0 else None
        for pair, lead in zip(pairs, chosen.total - rejected.total, strict=True)
        if not math.isnan(lead)
    }
