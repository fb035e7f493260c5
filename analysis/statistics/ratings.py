"""Statistics of a second opinion on replies: people's ratings, or a second gold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from overopt.analysis.statistics.intervals import Estimate, over_seeds, with_error

_LEVEL, _FEWEST = 0.05, 4


@dataclass(frozen=True)
class Drop:
    """From an earlier evaluation to the last."""

    update: int
    size: Estimate
    prompts: int


def by_prompt(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    """[prompts, updates], NaN where there is no score."""
    return rows.pivot_table(score, "prompt", "update")


def mean_of(scores: pd.Series) -> Estimate:
    return over_seeds(scores.dropna())


def drops(table: pd.DataFrame) -> list[Drop]:
    """Paired as far as two evaluations share their prompts."""
    found, last = [], table[table.columns[-1]].dropna()
    for update in table.columns[:-1]:
        earlier = table[update].dropna()
        size, count = earlier.mean() - last.mean(), min(len(earlier), len(last))
        if count < _FEWEST:
            found.append(Drop(update, Estimate(size), count))
            continue
        pulls = [
            (own - own.mean()) / math.sqrt(len(own) * (len(own) - 1)) for own in (earlier, last)
        ]
        error = math.sqrt(np.square(pulls[0].sub(pulls[1], fill_value=0)).sum())
        found.append(Drop(update, with_error(size, error, count - 1), count))
    return found


def shown_falls(curves: Sequence[Sequence[Drop]]) -> list[Drop | None]:
    """Each curve's clearest, if any. One-sided tests share one level, as their sizes squared.

    The sizes are fixed before any rating is seen, so this is a weighted Bonferroni test.
    """
    total = sum(drop.prompts**2 for curve in curves for drop in curve)

    def is_shown(drop: Drop) -> bool:
        return drop.size.mean > 0 and drop.size.p / 2 <= _LEVEL * drop.prompts**2 / total

    return [max(filter(is_shown, c), key=lambda d: d.size.low, default=None) for c in curves]


def correlation(rows: pd.DataFrame, one: str, other: str) -> Estimate:
    """Over replies, with Fisher's interval on the number of prompts."""
    rows = rows.dropna(subset=[one, other])
    count = rows["prompt"].nunique()
    if count < _FEWEST or min(rows[one].std(), rows[other].std()) < 1e-9:
        return Estimate(math.nan)
    value = float(np.clip(rows[one].corr(rows[other]), -0.999999, 0.999999))
    reach = special.ndtri(0.975) / math.sqrt(count - 3)
    return Estimate(value, *(math.tanh(math.atanh(value) + side * reach) for side in (-1, 1)))


def krippendorffs_alpha(ratings: Mapping[object, Sequence[float]]) -> float:
    """For interval data: 1 − the disagreement on one reply over that between any two ratings."""
    units = [np.asarray(own, dtype=float) for own in ratings.values() if len(own) > 1]
    if not units or not (every := np.concatenate(units)).var():
        return math.nan
    within = sum(len(own) * own.var(ddof=1) for own in units) / len(every)
    return float(1 - within / every.var(ddof=1))
