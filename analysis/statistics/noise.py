"""One run's curve with the noise of its points: from its prompts, or else from the curve itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from overopt.analysis.statistics.intervals import Estimate, with_error

_MOST_POINTS, _FEWEST_POINTS = 40, 5
_CORRELATIONS = (0.0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9)  # of neighbouring points' noise
_MOST_CORRELATED = 0.6  # beyond it, a window's scatter says too little of its mean's noise
_PLAUSIBLE = 2.5  # in log-likelihood, below the best


@dataclass(frozen=True)
class CurveEstimate:
    mean: np.ndarray  # [points]
    covariance: np.ndarray  # of those means
    degrees: int  # of freedom; 0 where the noise is unknown
    places: Sequence[int]  # of the evaluation that stands for each point
    prompts: int | None = None


def _binned(values: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """A long curve's neighbours are averaged, along the first axis."""
    bins = np.array_split(np.arange(len(values)), min(len(values), _MOST_POINTS))
    return np.array([values[own].mean(0) for own in bins]), [
        int(own[len(own) // 2]) for own in bins
    ]


def over_prompts(values: np.ndarray) -> CurveEstimate:
    """`values` is [evaluations, prompts], NaN where a prompt was not asked.

    Two evaluations share noise through the prompts that both asked.
    """
    scored = np.flatnonzero(~np.isnan(values).all(axis=1))
    values, places = _binned(values[scored])
    counts, mean = np.sum(~np.isnan(values), axis=1), np.nanmean(values, axis=1)
    pulls = np.nan_to_num(values - mean[:, None])
    pulls /= np.sqrt(counts * np.maximum(counts - 1, 1))[:, None]
    fewest = int(counts.min())
    return CurveEstimate(mean, pulls @ pulls.T, fewest - 1, scored[places].tolist(), fewest)


def change(curve: CurveEstimate, until: int = -1) -> Estimate:
    """From the first point to a later one."""
    weights = np.eye(len(curve.mean))[until] - np.eye(len(curve.mean))[0]
    size, variance = float(weights @ curve.mean), max(weights @ curve.covariance @ weights, 0)
    return with_error(size, variance**0.5, curve.degrees) if curve.degrees else Estimate(size)


def of_windows(values: np.ndarray, windows: np.ndarray) -> CurveEstimate:
    """A long curve's means over windows, whose noise is the scatter within them, taken as AR(1)."""
    _, places, sizes = np.unique(windows, return_inverse=True, return_counts=True)
    mean = np.bincount(places, values) / sizes
    rest, degrees = values - mean[places], len(values) - len(sizes)
    # Half the mean square of neighbours' differences is the variance times 1 − ρ (von Neumann).
    variance = np.square(rest).sum() / degrees + 1e-24
    correlation = 1 - np.square(np.diff(values)).mean() / 2 / variance
    # Centring hides some of it (Kendall, 1954), and so may chance.
    correlation = max(correlation + (1 + correlation) / sizes.mean() + degrees**-0.5, 0)
    if correlation > _MOST_CORRELATED:
        return of_curve(mean)
    own = np.bincount(places, np.square(rest)) / np.maximum(sizes - 1, 1)
    errors = np.maximum(own, variance) / sizes * (1 + correlation) / (1 - correlation)
    return CurveEstimate(mean, np.diag(errors), degrees, range(len(mean)))


def of_curve(values: np.ndarray) -> CurveEstimate:
    """Noise is what a smooth trend leaves, taken as AR(1).

    A trend also soaks up correlated noise, so the highest correlation that the restricted
    likelihood does not rule out is used.
    """
    values, places = _binned(values)
    count = len(values)
    if count < _FEWEST_POINTS:
        return CurveEstimate(values, np.zeros((count, count)), 0, places)
    terms = min(count // 2 + 1, 5) + (count > 20)
    trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, count), terms - 1)
    fits = []
    for correlation in _CORRELATIONS:
        shape = linalg.toeplitz(correlation ** np.arange(count))
        root = np.linalg.cholesky(shape)
        x, y = (np.linalg.solve(root, part) for part in (trend, values))
        variance = np.square(y - x @ np.linalg.lstsq(x, y)[0]).sum() / (count - terms) + 1e-24
        volume = np.linalg.slogdet(shape)[1] + np.linalg.slogdet(x.T @ x)[1]
        fits.append((-((count - terms) * np.log(variance) + volume) / 2, variance * shape))
    best = max(likelihood for likelihood, _ in fits)
    covariance = [own for likelihood, own in fits if likelihood >= best - _PLAUSIBLE][-1]
    return CurveEstimate(values, covariance, count - terms, places)
