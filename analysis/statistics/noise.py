"""One run's curve with the noise of its points: from its prompts, or else from the curve itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overopt.analysis.statistics import scatter
from overopt.analysis.statistics.intervals import Estimate, with_error

LONG, _NOISY = 30, 0.02  # points of a curve; their scatter, as a share of its range
_MOST_POINTS, _FEWEST_PROMPTS = 40, 3
_OVERDISPERSED = 1.5  # a rate that scatters this many times more than chance has other noise too
_PLUNGE = 4  # SDs below the lowest earlier point


@dataclass(frozen=True)
class CurveEstimate:
    mean: np.ndarray  # [points]
    covariance: np.ndarray  # of those means
    degrees: int  # of freedom; 0 where the noise is unknown
    places: Sequence[int]  # of the evaluation that stands for each point
    prompts: int | None = None
    scatter: np.ndarray | None = None  # draws of its noise, where Student's t does not describe it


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
    asked = np.sum(~np.isnan(values), axis=1)
    scored = np.flatnonzero(asked >= min(_FEWEST_PROMPTS, max(asked.max(), 1)))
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


def of_curve(
    values: np.ndarray, samples: np.ndarray | None = None, most: int = LONG
) -> CurveEstimate:
    """`values` may have gaps. If they are rates, `samples` are the counts behind them."""
    known = np.flatnonzero(~np.isnan(values))
    bins = [known[part] for part in windows(values[known], min(most, LONG))]
    mean, count = np.array([values[part].mean() for part in bins]), len(bins)
    places = [int(part[len(part) // 2]) for part in bins]
    by_chance = np.zeros(count)
    if samples is not None:
        totals = np.array([samples[part].sum() for part in bins])
        rates = (np.abs(mean) * totals + 1) / (totals + 2)  # Laplace's, so that 0 has noise too
        by_chance = np.sqrt(rates * (1 - rates) / totals)
    seen, draws = scatter.noise_of(mean) if count >= scatter.FEWEST_POINTS else (None, np.zeros(0))
    if seen is None or seen < _OVERDISPERSED * by_chance.mean():
        degrees = 0 if samples is None else int(samples.min())
        return CurveEstimate(mean, np.diag(by_chance**2), degrees, places)
    sizes = np.array(list(map(len, bins)))
    errors = seen * np.sqrt(np.median(sizes) / sizes) + 1e-12
    covariance = scatter.correlations(count) * np.outer(errors, errors)
    return CurveEstimate(mean, covariance, count - 1, places, scatter=draws * errors)


def windows(values: np.ndarray, most: int) -> list[np.ndarray]:
    """Places, in about equal runs. A plunge at the very end gets its own, lest a mean hide it."""
    places = np.arange(len(values))
    parts = np.array_split(places, min(len(values), most))
    for length in range(len(parts[-1]) - 1, 0, -1):
        before, last = values[len(values) // 2 : -length], values[-length:]
        jitter = np.diff(before).std() / 2**0.5
        if 0 < _PLUNGE * jitter < before.min() - last.max():
            return [*np.array_split(places[:-length], most - 1), places[-length:]]
    return parts


def needs_smoothing(values: np.ndarray) -> bool:
    # Second differences are blind to a trend; their variance is six times that of the noise.
    return len(values) > LONG and np.diff(values, 2).std(ddof=1) / 6**0.5 > _NOISY * np.ptp(values)
