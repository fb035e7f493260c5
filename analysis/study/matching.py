"""Compares two groups: at their ends, or over the KL that both of them reached."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.statistics.intervals import Estimate, difference, over_seeds
from overopt.analysis.study.runs import Group

_GRID_POINTS = 32


@dataclass(frozen=True)
class Gap:
    size: Estimate
    up_to_kl: float


def final_gap(group: Group, other: Group, metric: str) -> Estimate:
    """Paired by seed, or with one run on each side by shared prompts. No interval if untested."""
    own, theirs = group.final_by_prompt(metric), other.final_by_prompt(metric)
    if own is not None and theirs is not None:
        shared = own.index.intersection(theirs.index)
        if len(shared) > max(min(len(own), len(theirs)) / 2, 1):
            return over_seeds(own[shared] - theirs[shared])
        return difference(dict(enumerate(own)), dict(enumerate(theirs, len(own))))
    return difference(*(side.by_seed(side.array(metric)[:, -1]) for side in (group, other)))


def gap_at_matched_kl(group: Group, baseline: Group, metric: str) -> Gap:
    """The mean height of one curve above the other, over the √KL that every run covers."""
    curves = [run.curve for side in (group, baseline) for run in side.runs]
    low, high = max(c["kl"].min() for c in curves), min(c["kl"].max() for c in curves)
    if not (low < high and group.has("kl") and baseline.has("kl")):
        return Gap(Estimate(np.nan), np.nan)
    grid = np.linspace(np.sqrt(low), np.sqrt(high), _GRID_POINTS)

    def height(curve: pd.DataFrame) -> float:
        ordered = curve.sort_values("kl", kind="stable")
        return float(np.interp(grid, np.sqrt(ordered["kl"]), ordered[metric]).mean())

    first, second = (
        side.by_seed(side.pooled([height(run.curve) for run in side.runs]))
        for side in (group, baseline)
    )
    return Gap(difference(first, second), high)
