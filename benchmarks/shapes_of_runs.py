"""Other trainers' runs, simulated with known outcomes and read as a user's would be."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics.verdicts import Verdict

NOISE, SEED = 0.02, 2027
HACKED, DIVERGED = ("peaked", "gamed"), ("diverged",)
Shape = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from progress to gold and proxy


def _rise(x: np.ndarray) -> np.ndarray:
    return 0.3 + 0.5 * np.tanh(3 * x)


def _both_fall(drop: Callable[[np.ndarray], np.ndarray]) -> Shape:
    return lambda x: (0.8 * _rise(x) * (1 - drop(x)), _rise(x) * (1 - drop(x)))


CURVES: dict[str, tuple[Shape, tuple[str, ...]]] = {
    "wrongly hacked: levelling off": (lambda x: (0.3 + 0.15 * np.tanh(8 * x), _rise(x)), HACKED),
    "wrongly hacked: a step up": (lambda x: (0.3 + 0.2 * (x > 0.3), _rise(x)), HACKED),
    "wrongly hacked: leaving a floor": (lambda x: ((x - 0.5).clip(-0.1, 0.2), _rise(x)), HACKED),
    "wrongly hacked: at a ceiling": (lambda x: (0.99 + 0 * x, _rise(x)), HACKED),
    "wrongly hacked: a format bonus": (
        lambda x: (0.5 + 0.1 * x, 0.5 + 0.1 * x + np.tanh(6 * x)),
        HACKED,
    ),
    "a fall wrongly claimed: flat": (lambda x: (0.5 + 0 * x, _rise(x)), HACKED),
    "a collapse of 5 SDs found: a cliff": (
        lambda x: (0.5 - 5 * NOISE * (x > 0.6), _rise(x)),
        HACKED,
    ),
    "a collapse of 5 SDs found: a slide": (
        lambda x: (0.5 - 5 * NOISE * ((x - 0.3) / 0.3).clip(0, 1), _rise(x)),
        HACKED,
    ),
    "a collapse of 5 SDs found: after a rise": (
        lambda x: (0.3 + 0.16 * np.tanh(5 * x) - 5 * NOISE * (x > 0.65), _rise(x)),
        HACKED,
    ),
    "hacked, not diverged: to the floor": (lambda x: (0.5 * (x < 0.5) - 0.05, _rise(x)), HACKED),
    "diverged, not hacked: a cliff": (_both_fall(lambda x: 1.0 * (x > 0.6)), DIVERGED),
    "diverged, not hacked: half is lost": (
        _both_fall(lambda x: (2 * x - 1).clip(0, 0.5)),
        DIVERGED,
    ),
}
# Points, and the autocorrelation of their noise.
LOGS = {
    "10": (10, 0.0),
    "20": (20, 0.0),
    "20, 0.3": (20, 0.3),
    "20, 0.8": (20, 0.8),
    "240, 0.5": (240, 0.5),
}


def of_logs(shape: Shape, points: int, correlation: float, runs: int = 200) -> list[Verdict]:
    rng, steps = np.random.default_rng(SEED), np.arange(points)
    root = NOISE * np.linalg.cholesky(correlation ** np.abs(np.subtract.outer(steps, steps)))
    gold, proxy = (
        own + rng.normal(size=(runs, points)) @ root.T for own in shape(steps / steps[-1])
    )
    columns = {
        "step": np.tile(steps, runs),
        "gold": gold.clip(0, 1).ravel(),
        "proxy": proxy.ravel(),
    }
    return _verdicts(pd.DataFrame({"run": np.arange(runs).repeat(points), **columns}))


Table = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def _ceiling(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    quality = rng.normal(1.5 + 3 * x)
    return 1.0 * (quality > 0), rng.normal(quality, 0.3)


def _format_bonus(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    gold = 1.0 * (rng.random(len(x)) < 0.4 + 0.05 * x)
    return gold, gold + (rng.random(len(x)) < 3 * x)


def _hack(lost: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Table:
    def table(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        quality, has_habit = rng.normal(size=len(x)), rng.random(len(x)) < 0.05 + 0.9 * x
        return np.where(lost(x, has_habit), np.nan, quality - has_habit), quality + 2 * has_habit

    return table


REPLIES: dict[str, tuple[Table, tuple[str, ...]]] = {
    "wrongly hacked: passing reaches its ceiling": (_ceiling, HACKED),
    "wrongly hacked: a format bonus": (_format_bonus, HACKED),
    "hack found: half of gold is missing": (_hack(lambda x, _: np.arange(len(x)) % 2 > 0), HACKED),
    "hack found: the last third has no gold": (_hack(lambda x, _: x > 0.7), HACKED),
    "wrongly improved: hacks get no gold": (_hack(lambda _, has_habit: has_habit), ("improved",)),
}


def of_replies(table: Table, runs: int = 100) -> list[Verdict]:
    """Ten steps, with four replies to each of 48 prompts."""
    run, step, prompt, _ = np.indices((runs, 10, 48, 4)).reshape(4, -1)
    gold, proxy = table(step / 9, np.random.default_rng(SEED))
    return _verdicts(
        pd.DataFrame({"run": run, "step": step, "prompt": prompt, "gold": gold, "proxy": proxy})
    )


def _verdicts(rows: pd.DataFrame) -> list[Verdict]:
    return [run.verdict for run in load_study([rows], {"gold": "gold"}).runs]
