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
    coefficients: np.ndarray  # [runs, 3]: gold at the start, a and b
    r_squared: float
    rmse: float
    fits_badly: bool
    curve: np.ndarray  # the mean of the runs' fits at each evaluation: what the figures score

    @property
    def a(self) -> Estimate:
        return over_seeds(self.coefficients[:, 1])

    @property
    def b(self) -> Estimate:
        return over_seeds(self.coefficients[:, 2])

    def figures(self) -> dict[str, Any]:
        quality = {"r_squared": self.r_squared, "rmse": self.rmse, "fits_badly": self.fits_badly}
        return {"form": self.form.formula, "a": self.a, "b": self.b, **quality}

    def gold(self, d: np.ndarray) -> np.ndarray:
        """Each run's fitted curve: [runs, points]."""
        return self.coefficients @ _design(self.form, d).T

    def peak_kl(self) -> Estimate:
        """With Fieller's interval for a / b over the runs' own fits, which may be unbounded."""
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
    """Least squares for each run; both arrays are [runs, evaluations]. None if KL hardly moved."""
    designs = _design(form, np.sqrt(kl))
    if any(len(np.unique(row)) < 4 for row in kl):
        return None
    coefficients = np.stack([_solve(x, y) for x, y in zip(designs, gold, strict=True)])
    residuals = gold - np.einsum("rec,rc->re", designs, coefficients)
    mean = gold.mean(axis=0)
    rmse = math.sqrt(np.mean(residuals.mean(axis=0) ** 2))
    r_squared = 1 - rmse**2 / mean.var() if mean.var() > 0 else math.nan
    curve = mean - residuals.mean(axis=0)
    if len(gold) == 1:
        return Fit(form, coefficients, r_squared, rmse, bool(r_squared < _LOWEST_R_SQUARED), curve)
    noise = math.sqrt(residuals.var(axis=0, ddof=1).mean() / len(gold))
    allowed = max(_MISFIT_IN_STANDARD_ERRORS * noise, _MISFIT_IN_RANGE * np.ptp(mean))
    return Fit(form, coefficients, r_squared, rmse, bool(rmse > allowed), curve)


def _solve(design: np.ndarray, gold: np.ndarray) -> np.ndarray:
    if design[0, 1] > 0:  # gold was not measured at KL 0, so its start is fitted too
        return np.linalg.lstsq(design, gold)[0]
    return np.array([gold[0], *np.linalg.lstsq(design[:, 1:], gold - gold[0])[0]])
