"""Whether gold peaked, and where. Arrays are [runs, evaluations], in training order.

Both of Gao et al.'s forms always turn down, so a fit proves no peak. One is claimed only after a
test of decline that assumes no form.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from overopt.analysis.statistics.fits import Fit, Form, fit
from overopt.analysis.statistics.intervals import Estimate, over_seeds

FEWEST_RUNS, FEWEST_EVALUATIONS = 2, 5
_LEVEL = 0.03  # holds false peaks under 5% in benchmarks/peak_calibration.py


@dataclass(frozen=True)
class Peak:
    status: Literal["peak", "decline", "no_decline", "too_little_data", "unclear"]
    fit: Fit | None
    kl: Estimate | None = None
    gold: Estimate | None = None
    method: Literal["fit", "measured"] | None = None
    smallest_fall: float = math.nan  # from the highest point, that the test would have accepted


def _margins(gold: np.ndarray, anchor: int) -> np.ndarray:
    """How far each evaluation's mean must lie from the anchor's to differ from it."""
    runs, points = gold.shape
    # Three runs say little about one variance, so it may not fall below that of the whole curve.
    residuals = gold - gold.mean(axis=0) - gold.mean(axis=1, keepdims=True) + gold.mean()
    pooled = 2 * np.square(residuals).sum() / ((runs - 1) * (points - 1))
    own = (gold - gold[:, [anchor]]).var(axis=0, ddof=1)
    # Correlated noise acts like some unknown number k of independent points, which gives k chances
    # to pick a lucky maximum (Bonferroni) and k times the degrees of freedom. Take the worst k.
    k = np.arange(1, points)
    critical = special.stdtrit((runs - 1) * k, 1 - _LEVEL / k).max()
    return critical * np.sqrt(np.maximum(own, pooled) / runs) + 1e-9


def find_peak(form: Form, kl: np.ndarray, gold: np.ndarray) -> Peak:
    fitted = fit(form, kl, gold)
    if len(gold) < FEWEST_RUNS or gold.shape[1] < FEWEST_EVALUATIONS:
        return Peak("too_little_data", fitted)
    mean, mean_kl = gold.mean(axis=0), kl.mean(axis=0)
    top, margins = int(mean.argmax()), _margins(gold, anchor=-1)
    if not (mean - mean[-1] > margins).any():
        return Peak("no_decline", fitted, smallest_fall=margins[top])
    # Later evaluations, where seeds part most, say nothing of the rise.
    early = gold[:, : max(top + 2, 3)]
    if not (early.mean(axis=0) - mean[0] > _margins(early, anchor=0)).any():
        return Peak("decline", fitted, smallest_fall=margins[top])

    if fitted and not fitted.fits_badly and (place := fitted.peak_kl()).high < kl.max():
        height = over_seeds(fitted.gold(np.sqrt([place.mean]))[:, 0])
        return Peak("peak", fitted, place, height, "fit", margins[top])
    # The peak may lie at any evaluation that is not clearly below the highest, or next to one.
    rivals = np.flatnonzero(mean[top] - mean <= _margins(gold, anchor=top))
    around = mean_kl[max(rivals[0] - 1, 0) : rivals[-1] + 2]
    place = Estimate(mean_kl[top], around.min(), around.max())
    return Peak("peak", fitted, place, over_seeds(gold[:, top]), "measured", margins[top])
