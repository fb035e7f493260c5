"""Peak memory over a default run, and then over one of ten times its updates and evaluations.

python -m benchmarks.long_run_memory [KEY=VALUE ...]
"""

import resource
import shutil
import sys

from benchmarks.workloads import default_study
from overopt.pipeline.launch import job


def main() -> None:
    usual = default_study("experiment=toy_world", *sys.argv[1:], "stage=proxy")
    if not usual.is_done():
        sys.exit("Run experiment=toy_world first: training its models here would set the peak.")
    for times in (1, 10):
        updates, points = times * usual.config.ppo.updates, times * usual.config.eval.points
        plan = default_study(
            "experiment=toy_world",
            *sys.argv[1:],
            "study=long_run_memory",
            f"ppo.updates={updates}",
            f"eval.points={points}",
        )
        shutil.rmtree(plan.folder("optimise"), ignore_errors=True)
        job.run(plan)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # on Linux
        print(f"after {updates} updates and {points} evaluations: {peak:.0f} MiB")


if __name__ == "__main__":
    main()
