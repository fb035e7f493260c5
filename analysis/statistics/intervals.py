"""Means with 95% intervals. Student's t throughout: a bootstrap over three seeds is too narrow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_ROUNDING_ERROR = 1e-12  # anything smaller is shown as 0


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float = math.nan  # NaN: there is no interval
    high: float = math.nan
    p: float = field(default=math.nan, compare=False)  # two-sided, against 0

    @property
    def sign(self) -> int:
        """0 unless the interval excludes 0."""
        return int(self.low > 0) - int(self.high < 0)

    def never_negative(self) -> "Estimate":
        return Estimate(self.mean, 0.0, self.high) if self.low < 0 else self

    def as_share(self) -> "Estimate":
        return Estimate(self.mean, *np.clip([self.low, self.high], 0.0, 1.0).tolist())

    def __truediv__(self, unit: float) -> "Estimate":
        if not unit > 0:
            return Estimate(math.nan)
        return Estimate(self.mean / unit, self.low / unit, self.high / unit, self.p)

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "–"
        if math.isnan(self.low):
            return number(self.mean)
        return f"{number(self.mean)} ({number(self.low)} to {number(self.high)})"


def number(value: float) -> str:
    if math.isnan(value):
        return "–"
    if _ROUNDING_ERROR <= abs(value) < 1e-4:
        text = f"{value:.1e}".replace("e-0", "e-")
    elif 1e-4 <= abs(value) < 0.01:
        text = f"{value:.2g}"
    else:
        digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
        text = f"{round(value, digits) + 0.0:.{digits}f}"
    return text.replace("-", "−")


def t_quantile(degrees: float) -> float:
    return float(special.stdtrit(degrees, 0.975))


def with_error(mean: float, error: float, degrees: float) -> Estimate:
    mean, reach = float(mean), t_quantile(degrees) * float(error)
    p = 2 * special.stdtr(degrees, -abs(mean) / error) if error > 0 else abs(mean) < 1e-12
    return Estimate(mean, mean - reach, mean + reach, float(p))


def clear_signs(estimates: Sequence[Estimate | None]) -> list[int]:
    """0 unless it differs from 0 once their number is allowed for, by Holm's method."""
    tested = sorted((e.p, at, e) for at, e in enumerate(estimates) if e and not math.isnan(e.p))
    signs = [0] * len(estimates)
    for rank, (p, at, estimate) in enumerate(tested):
        if p * (len(tested) - rank) > 0.05:
            break
        signs[at] = estimate.sign
    return signs


def _combine(mean: float, *samples: np.ndarray) -> Estimate:
    """Adds the variances of these samples' means, with Satterthwaite's degrees of freedom."""
    parts = [(s.var(ddof=1) / len(s), len(s) - 1) for s in samples if len(s) > 1]
    if not parts or math.isnan(mean):
        return Estimate(mean)
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        return with_error(mean, 0.0, 1)
    degrees = variance**2 / sum(part**2 / own for part, own in parts)
    return with_error(mean, math.sqrt(variance), degrees)


def over_seeds(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, dtype=float)
    return _combine(float(sample.mean()), sample)


def over_seeds_and_items(values: ArrayLike) -> Estimate:
    """`values` is [seeds, items], the same prompts or probe items for each seed."""
    table = np.asarray(values, dtype=float)
    return _combine(float(table.mean()), table.mean(axis=1), table.mean(axis=0))


def difference(first: Mapping[Any, float], second: Mapping[Any, float]) -> Estimate:
    """First minus second, from values by seed: paired on those that both have, else Welch's."""
    shared = [seed for seed in first if seed in second]
    if len(shared) > 1 or first.keys() == second.keys():
        return over_seeds([first[seed] - second[seed] for seed in shared])
    a, b = (np.array(list(side.values())) for side in (first, second))
    mean = float(a.mean() - b.mean())
    return _combine(mean, a, b) if min(len(a), len(b)) > 1 else Estimate(mean)
