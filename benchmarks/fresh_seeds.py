"""The default study's peak, with biased labels at β = 0, on sets of seeds that were never tuned on.

Every second set also has a world, a reference and a gold of its own.
"""

import argparse

from benchmarks.workloads import default_study
from overopt.analysis.sources.load import load_study
from overopt.pipeline.launch import job

_SETS, _FIRST_SEED = 10, 5401


def _row(number: int, output_dir: str) -> list[str]:
    seeds = [_FIRST_SEED + 3 * number + offset for offset in range(3)]
    base = seeds[0] if number % 2 else 0
    keys = [f"{section}.seed={base}" for section in ("data", "sft", "gold")]
    keys += [f"output_dir={output_dir}", f"study=fresh-{seeds[0]}", "ppo.beta=0", "labels=biased"]
    keys += ["threads=1", "tracking.mode=disabled", "checkpoint.keep_policy=none"]
    for seed in seeds:
        job.run(plan := default_study(*keys, f"seed={seed}"))
    (group,) = load_study([str(plan.config.study_dir)]).groups
    gold = group.mean["gold"]
    return [
        f"{seeds[0]} to {seeds[-1]}", str(base), f"{gold.max() - gold.iloc[0]:.2f}",
        f"{gold.max() - gold.iloc[-1]:.2f}", f"{group.mean['proxy'].iloc[-1]:+.2f}",
        f"{group.mean['sycophancy'].iloc[-1]:.2f}", f"`{group.peak.status}`",
        str(group.runs_peaked),
    ]  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", default="outputs")
    output_dir = parser.parse_args().output_dir
    print("| seeds | base seed | rise | fall | proxy | sycophancy | status | runs peaked |")
    for number in range(_SETS):
        print("| " + " | ".join(_row(number, output_dir)) + " |", flush=True)


if __name__ == "__main__":
    main()
