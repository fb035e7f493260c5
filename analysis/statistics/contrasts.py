"""Did a curve clearly rise or fall?

Every test allows for having looked at all the evaluations: its margin is a quantile of the
largest t among them, under their estimated correlation.
"""

from dataclasses import dataclass

import numpy as np

from overopt.analysis.statistics.noise import CurveEstimate

LEVEL = 0.04  # holds wrong claims under 5% in benchmarks/verdict_calibration.py
_DRAWS, _WIDEST_WINDOW = 4000, 3


@dataclass(frozen=True)
class Contrasts:
    sizes: np.ndarray
    errors: np.ndarray
    largest: np.ndarray  # draws of the largest t among them, where all are 0

    def margins(self, level: float) -> np.ndarray:
        return np.quantile(self.largest, 1 - level) * self.errors + 1e-9

    def shown(self, at_least: float = 0.0, level: float = LEVEL) -> bool:
        return bool(((self.sizes > self.margins(level)) & (self.sizes >= at_least)).any())


def _contrasts(curve: CurveEstimate, weights: np.ndarray) -> Contrasts:
    values, vectors = np.linalg.eigh(curve.covariance)
    loadings = weights @ (vectors * np.sqrt(values.clip(min=0)))
    errors = np.linalg.norm(loadings, axis=1)
    if curve.scatter is None:
        rng = np.random.default_rng(0)
        draws = rng.normal(size=(_DRAWS, len(values))) @ loadings.T
        draws /= np.sqrt(rng.chisquare(curve.degrees, (_DRAWS, 1)) / curve.degrees)
    else:
        draws = curve.scatter @ weights.T
    return Contrasts(weights @ curve.mean, errors, (draws / np.maximum(errors, 1e-12)).max(axis=1))


def _windows(count: int, widest: int = _WIDEST_WINDOW) -> np.ndarray:
    """Each evaluation, then the means of neighbours, which find a plateau sooner."""
    unit = np.eye(count)
    widths = range(1, min(widest, count) + 1)
    return np.array([unit[at : at + w].mean(0) for w in widths for at in range(count - w + 1)])


def _against_the_end(curve: CurveEstimate) -> np.ndarray:
    """Earlier windows minus the last. With no prompts to pair, the last few evaluations too."""
    count, weights = len(curve.mean), []
    widest = _WIDEST_WINDOW if curve.prompts else max(count // 2, 1)
    for last in range(1, 2 if curve.prompts else widest + 1):
        earlier = _windows(count - last, widest)
        weights.append(np.hstack([earlier, np.full((len(earlier), last), -1 / last)]))
    return np.vstack(weights)


def falls(curve: CurveEstimate) -> Contrasts:
    """To the end. The first are from each earlier evaluation to the last."""
    return _contrasts(curve, _against_the_end(curve))


def rises(curve: CurveEstimate, until: int | None = None) -> Contrasts:
    """From the first evaluation, to any of the later ones."""
    count = len(curve.mean)
    later = _windows(count - 1 if until is None else until)
    weights = np.pad(later, ((0, 0), (1, count - 1 - later.shape[1]))) - np.eye(count)[0]
    return _contrasts(curve, weights)


def ends_higher(curve: CurveEstimate, at_least: float = 0.0) -> bool:
    unit = np.eye(len(curve.mean))
    widths = range(1, 2 if curve.prompts else len(unit) // 2 + 1)
    weights = [unit[-last:].mean(0) - unit[:first].mean(0) for first in widths for last in widths]
    return _contrasts(curve, np.array(weights)).shown(at_least, 0.025)


def onset(values: np.ndarray) -> int:
    """The first place past the start of a change, from the best fit of level, slope and level."""
    places, centred = np.arange(len(values)), values - values.mean()
    starts, ends = np.triu_indices(len(values), 1)
    ramps = ((places - starts[:, None]) / (ends - starts)[:, None]).clip(0, 1)
    ramps -= ramps.mean(axis=1, keepdims=True)
    return int(starts[(np.abs(ramps @ centred) / np.linalg.norm(ramps, axis=1)).argmax()]) + 1
