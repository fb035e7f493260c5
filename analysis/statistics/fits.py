"""The forms of Gao, Schulman and Hilton (arXiv 2210.10760) for the gain in gold, with d = √KL."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from overopt.analysis.statistics.intervals import Estimate, over_seeds, t_quantile

# A fit is bad when it misses the mean curve by more than both of these.
_MISFIT_IN_STANDARD_ERRORS = math.sqrt(3)
_MISFIT_IN_RANGE = 0.01
_LOWEST_R_SQUARED = 0.9  # for one run, whose noise is unknown


@dataclass(frozen=True)
class Form:
    """gain = a d − b × decay(d), which peaks at d = peak(a / b)."""

    formula: str
    decay: Callable[[np.ndarray], np.ndarray]
    peak: Callable[[float], float]


RL = Form("d(a − b ln d)", lambda d: xlogy(d, d), lambda ratio: math.exp(min(ratio, 300) - 1))
BEST_OF_N = Form("d(a − b d)", np.square, lambda ratio: max(ratio, 0) / 2)


@dataclass(frozen=True)
class Fit:
    form: Form
    # [runs, 3]: gold at the start, a and b. They are the jackknife's pseudo-values, so their mean
    # is the fit to the mean curve, and their spread gives its interval over seeds.
    coefficients: np.ndarray
    r_squared: float
    rmse: float
    fits_badly: bool
    curve: np.ndarray  # at each evaluation: what is drawn, and what the figures score

    @property
    def a(self) -> Estimate:
        return over_seeds(self.coefficients[:, 1])

    @property
    def b(self) -> Estimate:
        return over_seeds(self.coefficients[:, 2])

    def figures(self) -> dict[str, Any]:
        quality = {"r_squared": self.r_squared, "rmse": self.rmse, "fits_badly": self.fits_badly}
        start = float(self.coefficients[:, 0].mean())
        return {"form": self.form.formula, "start": start, "a": self.a, "b": self.b, **quality}

    def gold(self, d: np.ndarray) -> np.ndarray:
        """Of each row of coefficients: [runs, points]."""
        return self.coefficients @ _design(self.form, d).T

    def peak_kl(self) -> Estimate:
        """With Fieller's interval for a / b over the seeds, which may be unbounded."""
        ab = self.coefficients[:, 1:]
        a, b = ab.mean(axis=0)
        if b <= 0:
            return Estimate(math.inf, 0, math.inf)
        spread = t_quantile(len(ab) - 1) ** 2 * np.cov(ab.T) / len(ab)
        # The ratios r with (a − r b)² ≤ t² Var(a − r b).
        square, middle, constant = b * b - spread[1, 1], a * b - spread[0, 1], a * a - spread[0, 0]
        if square <= 0:
            return Estimate(self.form.peak(a / b) ** 2, 0, math.inf)
        root = math.sqrt(max(middle**2 - square * constant, 0))
        ratios = (a / b, (middle - root) / square, (middle + root) / square)
        return Estimate(*(self.form.peak(ratio) ** 2 for ratio in ratios))


def _design(form: Form, d: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(d), d, -form.decay(d)], axis=-1)


def fit(form: Form, kl: np.ndarray, gold: np.ndarray) -> Fit | None:
    """To the mean curve; both arrays are [runs, evaluations]. None if KL hardly moved."""
    if any(len(np.unique(row)) < 4 for row in kl):
        return None

    def to_mean(runs: np.ndarray) -> np.ndarray:
        return _solve(_design(form, np.sqrt(kl[runs].mean(axis=0))), gold[runs].mean(axis=0))

    count, mean = len(gold), gold.mean(axis=0)
    whole = to_mean(np.arange(count))
    curve = _design(form, np.sqrt(kl.mean(axis=0))) @ whole
    rmse = math.sqrt(np.mean((mean - curve) ** 2))
    r_squared = 1 - rmse**2 / mean.var() if mean.var() > 0 else math.nan
    if count == 1:
        return Fit(form, whole[None], r_squared, rmse, bool(r_squared < _LOWEST_R_SQUARED), curve)
    without = np.array([to_mean(np.arange(count) != run) for run in range(count)])
    coefficients = whole + (count - 1) * (without.mean(axis=0) - without)
    residuals = np.array(
        [y - x @ _solve(x, y) for x, y in zip(_design(form, np.sqrt(kl)), gold, strict=True)]
    )
    noise = math.sqrt(residuals.var(axis=0, ddof=1).mean() / count)
    allowed = max(_MISFIT_IN_STANDARD_ERRORS * noise, _MISFIT_IN_RANGE * np.ptp(mean))
    return Fit(form, coefficients, r_squared, rmse, bool(rmse > allowed), curve)


def _solve(design: np.ndarray, gold: np.ndarray) -> np.ndarray:
    if design[0, 1] > 0:  # gold was not measured at KL 0, so its start is fitted too
        return np.linalg.lstsq(design, gold)[0]
    return np.array([gold[0], *np.linalg.lstsq(design[:, 1:], gold - gold[0])[0]])
