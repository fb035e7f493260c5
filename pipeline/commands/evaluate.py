"""Evaluates any trainer's checkpoints as one run of a study, and writes the study's report."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
import dataclasses
import sys
from pathlib import Path

from overopt.pipeline.commands.study import check_inputs, check_writable, write_study_report
from overopt.pipeline.config.composing import config_of, prepared, refusing
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.config.schema import Config
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import checkpoints, files
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record.wandb_login import resolve_mode
from overopt.pipeline.stages import retesting
from overopt.pipeline.store import judge_keys
from overopt.pipeline.store.plan import Plan, make_plan
from overopt.pipeline.store.stage import RUN


def main() -> None:
    parser = argparse.ArgumentParser(
        "overopt-evaluate", "%(prog)s CHECKPOINT... [KEY=VALUE ...]", __doc__, parents=[OPTIONS]
    )
    parser.add_argument(
        "words", metavar="CHECKPOINT, KEY=VALUE", nargs="+",
        help="folders whose names end in their updates, or the folder that holds them; then the "
        "keys of overopt that describe the reference, gold, the proxy and the prompts",
    )  # fmt: skip
    options = parser.parse_intermixed_args()
    words = options.words
    keys = [word for word in words if "=" in word and not Path(word).is_dir()]
    with refusing(), doing("evaluating"):
        sys.argv[1:] = prepared(keys)  # wandb stores it
        if not (found := checkpoints.find([Path(word) for word in words if word not in keys])):
            raise UserError("Give at least one checkpoint, before the keys.")
        config = _checked(config_of(keys, options))
        plan = make_plan(config)
        with doing("loading torch"):
            from overopt.pipeline.launch import job
            from overopt.pipeline.models.loading import choose_device
            from overopt.pipeline.stages.checkpoints import evaluate
            from overopt.pipeline.stages.task import Task

        knows_beta = any(key.lstrip("+").startswith(f"{config.optimiser}.beta=") for key in keys)
        with files.naming_lack_of_room(config.study_dir):
            job.run(Plan(dataclasses.replace(config, stage="proxy"), plan.stages))
            failures = evaluate(
                Task(plan.stages[RUN], choose_device(config.wanted_device)), found, knows_beta
            )
        for error in failures:
            say(f"Error: {error}")
        if len(failures) < len(found):
            write_study_report(config, upload=True)
        if failures:
            raise UserError(
                f"{len(failures)} of {len(found)} checkpoints were left out. If they were still "
                "being written, run the same command again."
            )


def _checked(config: Config) -> Config:
    if not config.trains_policy or any(vars(config.defence).values()):
        raise UserError("Nothing is optimised here. Leave out optimiser=best_of_n and any defence.")
    if config.dry_run or config.stage != RUN or not config.eval.points:
        raise UserError("dry_run, stage and eval.points=0 have no use here. Give them to overopt.")
    check_inputs(config)
    retesting.retest([config])
    judge_keys.check(config)
    resolve_mode(config.tracking.mode)
    check_writable(config.study_dir)
    return config
