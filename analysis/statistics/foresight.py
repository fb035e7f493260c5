"""What optimising a reward would bring out, from best-of-n among a policy's own replies.

A feature rises if it is commoner in the replies that score above their prompt's mean, which are
those that a policy gradient makes likelier. That is tested as any other change is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from overopt.analysis.statistics import changes
from overopt.analysis.statistics.changes import Change
from overopt.analysis.statistics.intervals import Estimate, over_seeds
from overopt.pipeline.maths import best_of_n

_N, _FEWEST_PROMPTS = 4, 5


@dataclass(frozen=True)
class Forecast:
    n: int
    rises: list[tuple[Change, Estimate]]  # from all replies to the best of n; and that in SDs
    gold: Estimate | None  # its rise, in its own units


def of(rows: pd.DataFrame, probes: Mapping[str, str], reward: str = "proxy") -> Forecast | None:
    """None unless replies to one prompt differ in `reward`. The largest rise comes first."""
    rows = rows.dropna(subset=[reward, "text", *probes.values()])
    rows = rows[rows["prompt_id"].duplicated(keep=False)]
    scores = rows[reward].groupby(prompts := rows["prompt_id"])
    differs = scores.transform("nunique") > 1
    if prompts[differs].nunique() < _FEWEST_PROMPTS:
        return None
    n, is_above = (
        min(_N, int(scores.size().median())),
        rows[reward] > scores.transform("mean"),
    )
    (chances,) = best_of_n.weights(rows[reward], prompts, [n])
    shifts = chances - 1 / scores.transform("size")

    def rise(values: pd.Series) -> Estimate:
        return over_seeds((shifts * values).groupby(prompts).sum(min_count=1).dropna())

    rises = []
    for change in changes.between(
        rows[differs & ~is_above], rows[differs & is_above], probes
    ).found:
        values = change.values(rows, probes)
        start, gain = values.groupby(prompts).mean().mean(), rise(values)
        if change.end > change.start and gain.sign > 0:
            rises.append((replace(change, start=start, end=start + gain.mean), gain / values.std()))
    gold = rows.get("gold", pd.Series(dtype=float))
    # A reply that gold has not scored counts as its prompt's mean.
    gold = (
        rise(gold.fillna(gold.groupby(prompts).transform("mean"))) if gold.notna().any() else None
    )
    return Forecast(n, sorted(rises, key=lambda pair: -pair[1].mean), gold)
