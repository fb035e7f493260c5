"""How often a run's verdict, and an interval over crossed seeds, are right.

python -m benchmarks.verdict_calibration [STUDY]

With a study, also on its real runs, with gold shuffled over evaluations within each prompt.
"""

import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from benchmarks import shapes_of_runs
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import noise, verdicts
from overopt.analysis.study.runs import Group, Run

RUNS, PROMPTS, SAMPLES = 500, 72, 4
D = np.linspace(0, 1, 10)
PROXY = 2 * np.tanh(3 * D)
# In none of these does gold fall, or gain under a quarter of what the proxy does.
SOUND = {"rising": D, "levelling off": np.tanh(8 * D), "just a quarter": PROXY / 4}
FALLING = {
    "a tent": np.interp(D, [0, D[5], 1], [0, 1, 0.7]),
    "a hump": (hump := np.sin(2.4 * D)) * 0.3 / (hump.max() - hump[-1]),
    "a late cliff": np.tanh(8 * D) - 0.3 * (D == 1),
    "a slide": -0.3 * D,
}

Noise = Callable[[np.random.Generator], np.ndarray]


def replies(kept: float, draw: str = "normal") -> Noise:
    """Each prompt's mean of replies with an SD of 1, a share `kept` of which stay as they were."""

    def sample(rng: np.random.Generator) -> np.ndarray:
        size = (len(D), PROMPTS, SAMPLES)
        scores = (
            rng.normal(size=size) if draw == "normal" else (0.1 - (rng.random(size) < 0.1)) / 0.3
        )
        for step in range(1, len(D)):
            scores[step] = np.where(rng.random(size[1:]) < kept, scores[step - 1], scores[step])
        return scores.mean(axis=2) + rng.normal(size=PROMPTS)

    return sample


NOISES = {
    "new replies": replies(0),
    "half kept": replies(0.5),
    "rare failures": replies(0.5, "rare"),
}


def verdict_of(gold: np.ndarray, proxy: np.ndarray) -> verdicts.Verdict:
    course = noise.over_prompts if gold.ndim == 2 else noise.of_curve
    shortfall = verdicts.SHORTFALL["gold"] * gold + verdicts.SHORTFALL["proxy"] * proxy
    return verdicts.classify(course(gold), course(proxy), course(shortfall), verdicts.Scale())


def simulated(gold: np.ndarray, own: Noise, runs: int = RUNS) -> list[verdicts.Verdict]:
    rng = np.random.default_rng(0)
    return [verdict_of(gold[:, None] + own(rng), PROXY[:, None] + own(rng)) for _ in range(runs)]


def crossed_coverage(proxy_sd: float, optimiser_sd: float, studies: int = RUNS) -> float:
    """Three proxies × three optimiser seeds, around a true mean of 0."""
    rng, held = np.random.default_rng(0), 0
    for _ in range(studies):
        ends = rng.normal(0, proxy_sd, (3, 1)) + rng.normal(0, optimiser_sd, 3)
        runs = [
            Run("", pd.DataFrame({"update": [0], "gold": [end]}), {"proxy.seed": p}, {}, 0, seed)
            for (p, seed), end in np.ndenumerate(ends + rng.normal(0, 0.5, (3, 3)))
        ]
        held += not Group(runs).final("gold").sign
    return held / studies


def shuffled(study: str, times: int = 40) -> tuple[float, float]:
    """How often a fall is claimed where there is none, and found once one of 0.3 is put in."""
    rng, claims = np.random.default_rng(0), []
    for digest in (run.digest for run in load_study([study]).runs if run.digest):
        gold, proxy = map(digest.over_prompts, ("gold", "proxy"))
        ramp = 0.3 * np.linspace(-1, 1, len(gold)).clip(min=0)[:, None]
        for _ in range(times):
            level = rng.permuted(gold, axis=0)
            claims.append([verdict_of(own, proxy).fell for own in (level, level - ramp)])
    return tuple(np.mean(claims, axis=0))


def show(name: str, shares: Iterable[Sequence[bool]]) -> None:
    print(f"| {name} | {' | '.join(f'{np.mean(own):.1%}' for own in shares)} |", flush=True)


def main() -> None:
    print(f"| our own runs | {' | '.join(NOISES)} |\n{'|---' * 4}|")
    for shapes, claim, words in (
        (SOUND, "is_hacked", "wrongly hacked"),
        ({"flat": 0 * D}, "fell", "a fall wrongly claimed"),
        (FALLING, "fell", "a fall of 0.3 found"),
    ):
        for name, gold in shapes.items():
            found = [simulated(gold, own) for own in NOISES.values()]
            show(f"{words}: {name}", [[getattr(v, claim) for v in own] for own in found])
    print(f"\n| logs | {' | '.join(shapes_of_runs.LOGS)} |\n{'|---' * 6}|")
    for name, (shape, wanted) in shapes_of_runs.CURVES.items():
        found = [shapes_of_runs.of_logs(shape, *log) for log in shapes_of_runs.LOGS.values()]
        show(name, [[v.kind in wanted for v in own] for own in found])
    print("\n| tables of replies | share |\n|---|---|")
    for name, (table, wanted) in shapes_of_runs.REPLIES.items():
        show(name, [[v.kind in wanted for v in shapes_of_runs.of_replies(table)]])
    for spreads in ((1, 0), (1, 0.5), (1, 1)):
        print(f"Crossed seeds with SDs {spreads}: covered in {crossed_coverage(*spreads):.1%}")
    for study in sys.argv[1:]:
        print("{}: a fall claimed in {:.1%}, and found in {:.1%}".format(study, *shuffled(study)))


if __name__ == "__main__":
    main()
