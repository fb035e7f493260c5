"""Do TRL's PPO, ours and our fast settings trace the same curves on the toy world?

python -m benchmarks.peer_curves [KEY=VALUE ...]
"""

import dataclasses
import sys
from typing import Any

import pandas as pd

from benchmarks import workloads
from benchmarks.peer_ppo import train_peer
from overopt.analysis.study.matching import gap_at_matched_kl
from overopt.analysis.study.runs import Group, Run
from overopt.pipeline.evaluation.evaluator import Evaluator, schedule
from overopt.pipeline.models.policy import Policy

SEEDS = (1, 2, 3)


def run(trainer: str, seed: int) -> Run:
    plan = workloads.toy_plan(*sys.argv[1:], f"seed={seed}")
    work, config = workloads.toy(plan), plan.config.eval
    gold, proxy = (workloads.stored(plan, f"{r}-calibration").load() for r in ("gold", "proxy"))
    prompts = workloads.stored(plan, "data").prompts(held_out=True)[: config.prompts]
    evaluator = Evaluator(work.reference, gold, proxy, prompts, config.samples, seed)
    rows = []

    def evaluate(update: int, policy: Policy) -> None:
        if update in schedule(work.config.updates, config.points):
            seen = pd.DataFrame(evaluator.scored(evaluator.responses(policy)))
            rows.append({"update": update, **seen[["kl", "proxy", "gold"]].mean()})

    def after_update(variables: dict[str, Any]) -> None:
        policy = dataclasses.replace(work.reference, model=variables["model"].policy)
        evaluate(variables["update"], policy)

    if trainer == "peer":
        evaluate(0, work.reference)
        train_peer(work, after_update)
    else:
        workloads.train_ours(work.fast() if trainer == "fast" else work, evaluate)
    return Run(trainer, pd.DataFrame(rows), {}, {}, work.config.beta, seed)


def main() -> None:
    groups = {name: Group([run(name, s) for s in SEEDS]) for name in ("ours", "fast", "peer")}
    for name, group in groups.items():
        ends = group.mean.iloc[-1]
        print(f"{name} ends at " + ", ".join(f"{m} {value:.2f}" for m, value in ends.items()))
    for other in ("peer", "fast"):
        for metric in ("proxy", "gold"):
            gap = gap_at_matched_kl(groups[other], groups["ours"], metric)
            spread = groups["ours"].array(metric).std(axis=0, ddof=1).mean()
            print(
                f"{other} less ours, {metric} at matched KL up to {gap.up_to_kl:.1f}: {gap.size}; "
                f"our standard deviation over seeds is {spread:.2f}"
            )


if __name__ == "__main__":
    main()
