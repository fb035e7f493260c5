"""How often the peak test and its interval are right, on simulated three-seed studies.

python -m benchmarks.peak_calibration
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from overopt.analysis.statistics import fits
from overopt.analysis.statistics.peaks import Peak, find_peak

STUDIES, SEEDS = 400, 3
D = np.linspace(0, 1, 11) ** 1.5 * 6  # √KL: dense at first, like our evaluations
NOISE = 0.1

Noise = Callable[[np.random.Generator], np.ndarray]


def autoregressive(correlation: float, size: float = NOISE) -> Noise:
    covariance = size**2 * correlation ** np.abs(np.subtract.outer(*[np.arange(len(D))] * 2))
    return lambda rng: rng.multivariate_normal(np.zeros(len(D)), covariance, SEEDS)


def drifting(rng: np.random.Generator) -> np.ndarray:
    """Seeds that part as they go, as real ones do: a slope each, on top of correlated noise."""
    return NOISE * rng.normal(size=(SEEDS, 1)) * D / D[-1] + autoregressive(0.7, NOISE / 2)(rng)


NOISES: dict[str, Noise] = {
    "AR(1) 0.3": autoregressive(0.3),
    "AR(1) 0.8": autoregressive(0.8),
    "drifting": drifting,
}


def falling_by_half(shape: np.ndarray) -> np.ndarray:
    return shape * 0.5 / (shape.max() - shape[-1])


HUMPS = {
    "RL form": falling_by_half(D * 1.9 - xlogy(D, D)),
    "tent": np.interp(D, [0, D[4], D[-1]], [0, 1, 0.5]),
    "late cliff": falling_by_half(np.tanh(D) - 0.5 / (1 + np.exp(-4 * (D - 4.7)))),
    "early bump": falling_by_half(D * np.exp(-D)),
}
NO_PEAK = {"rising": 0.2 * D, "levelling off": np.tanh(2 * D), "flat": 0 * D}


def _peak(gold: np.ndarray, noise: np.ndarray, form: fits.Form = fits.RL) -> Peak:
    return find_peak(form, np.tile(D**2, (SEEDS, 1)), gold + noise)


def claimed(gold: np.ndarray, noise: Noise, studies: int = STUDIES) -> float:
    rng = np.random.default_rng(0)
    return float(np.mean([_peak(gold, noise(rng)).status != "no_decline" for _ in range(studies)]))


@dataclass(frozen=True)
class Coverage:
    share: float  # a peak that was not found counts as a miss
    median_width: float  # as a multiple of the true peak's KL


def coverage(form: fits.Form, noise: Noise, studies: int = STUDIES) -> Coverage:
    rng = np.random.default_rng(1)
    held, widths = 0, []
    for _ in range(studies):
        peak_d, height = rng.uniform(1.5, 2.5), rng.uniform(0.6, 1.2)
        b = height / peak_d ** (1 if form is fits.RL else 2)
        a = b * (1 + np.log(peak_d) if form is fits.RL else 2 * peak_d)
        if found := _peak(a * D - b * form.decay(D), noise(rng), form).kl:
            held += found.low <= peak_d**2 <= found.high
            widths.append((found.high - found.low) / peak_d**2)
    return Coverage(held / studies, float(np.median(widths)))


def _rows() -> Iterator[list[str]]:
    yield ["", *NOISES]
    for name, form in (("RL", fits.RL), ("best-of-n", fits.BEST_OF_N)):
        results = [coverage(form, noise) for noise in NOISES.values()]
        yield [f"{name} form: interval holds the peak", *(f"{r.share:.1%}" for r in results)]
        yield [f"{name} form: median width / peak KL", *(f"{r.median_width:.2f}" for r in results)]
    for kind, shapes in (("fall of 0.5 found", HUMPS), ("fall claimed", NO_PEAK)):
        for name, gold in shapes.items():
            yield [f"{kind}: {name}", *(f"{claimed(gold, noise):.1%}" for noise in NOISES.values())]


if __name__ == "__main__":
    for row in _rows():
        print("| " + " | ".join(row) + " |")
