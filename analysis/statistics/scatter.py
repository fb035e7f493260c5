"""The noise of a curve, from the curve alone. Steps, cliffs, floors and ceilings do not count.

The curve is cut into pieces, each of them level, straight or bent, and the noise is what they
leave. Choosing the pieces soaks up some noise, so tests take their margins from `noise_of`.
"""

import functools

import numpy as np
from scipy import linalg, special

FEWEST_POINTS, _FEWEST_MOVING = 4, 8
CORRELATION = 0.3  # assumed between neighbours, as one checkpoint is much like the next
_MOST_TERMS, _COST_OF_A_CUT, _FEWEST_DEGREES = 4, 2, 2
_CONFIDENCE, _DRAWS = 0.02, 2000


@functools.cache
def _polynomials(length: int) -> np.ndarray:
    """Orthonormal: [points, terms]."""
    powers = np.vander(np.linspace(-1, 1, length), min(_MOST_TERMS, length), increasing=True)
    return np.linalg.qr(powers)[0]


def _least_residuals(curves: np.ndarray) -> np.ndarray:
    """For each number of terms, the least sum of squares that pieces leave: [terms, curves]."""
    count = curves.shape[1]
    most = min(count - _FEWEST_DEGREES, 2 + count // 2)
    # By dynamic programming: least[end, terms] is of the points before `end`.
    least = np.full((count + 1, most + 1, len(curves)), np.inf)
    least[0, 0] = 0
    for end in range(1, count + 1):
        for start in range(end):
            piece = curves[:, start:end]
            explained = np.square(piece @ _polynomials(end - start)).cumsum(axis=1).T
            left = (np.square(piece).sum(axis=1) - explained).clip(min=0)
            for terms, residual in enumerate(left, start=1 + _COST_OF_A_CUT * (start > 0)):
                if terms <= most:
                    longer = least[start, : most + 1 - terms] + residual
                    np.minimum(least[end, terms:], longer, out=least[end, terms:])
    return least[count, 1:]


def _upper_bounds(curves: np.ndarray) -> np.ndarray:
    """Of each curve's SD, from the pieces that bound it most tightly."""
    residuals = _least_residuals(curves - curves.mean(axis=1, keepdims=True))
    degrees = curves.shape[1] - np.arange(1, len(residuals) + 1)
    quantiles = special.chdtri(degrees, 1 - _CONFIDENCE)
    return np.sqrt((residuals / quantiles[:, None]).min(axis=0))


def correlations(count: int) -> np.ndarray:
    return linalg.toeplitz(CORRELATION ** np.arange(count))


@functools.cache
def _under_noise(count: int) -> tuple[np.ndarray, np.ndarray]:
    root = np.linalg.cholesky(correlations(count))
    draws = np.random.default_rng(0).normal(size=(_DRAWS, count)) @ root.T
    return draws, _upper_bounds(draws)


def noise_of(values: np.ndarray) -> tuple[float, np.ndarray]:
    """The SD of a point, and curves of pure noise, each over its own such SD: [draws, points].

    Points that rest on a floor or a ceiling say nothing of the others' noise.
    """
    at_a_limit = (values == values.min()) | (values == values.max())
    moving = values[np.append(True, ~at_a_limit[1:] | (np.diff(values) != 0))]
    judged = moving if len(moving) >= _FEWEST_MOVING else values
    bounds = _under_noise(len(judged))[1]
    deviation = (
        _upper_bounds(judged[None])[0] / np.median(bounds) * np.sqrt(len(judged) / len(moving))
    )
    return float(deviation), _under_noise(len(values))[0] / bounds[:, None] * np.median(bounds)
