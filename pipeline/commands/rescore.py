"""Scores a study's stored responses with a second gold, and charts it beside the first."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
from pathlib import Path

from overopt.pipeline.config.composing import compose, refusing
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.config.schema import STORE_FOLDER
from overopt.pipeline.config.validation import check_reward, parse_keys
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes import custom
from overopt.pipeline.progress import doing
from overopt.pipeline.record import schema

_ALLOWED = ("experiment=", "gold.", "device=", "micro_batch=", "trust_remote_code=")


def main() -> None:
    parser = argparse.ArgumentParser("overopt-rescore", description=__doc__, parents=[OPTIONS])
    parser.add_argument("study", metavar="STUDY", type=Path)
    parser.add_argument("name", metavar="NAME", help="what the charts call it")
    parser.add_argument(
        "settings", metavar="KEY=VALUE", nargs="*",
        help="gold.function=..., gold.judge.KEY=..., or gold.name=... with its label and limits",
    )  # fmt: skip
    parser.add_argument(
        "--probe", metavar="NAME=FILE.py:FUNCTION", action="append", default=[],
        help="also measure this function of (prompt, reply); the last report's probes are kept",
    )  # fmt: skip
    arguments = parser.parse_intermixed_args()
    with refusing(), doing("rescoring"):
        schema.check_name(arguments.name)
        probes = {name: target for name, _, target in (p.partition("=") for p in arguments.probe)}
        custom.all_probes(probes)  # so that a mistake is named before anything is scored
        if others := [s for s in arguments.settings if not s.startswith(_ALLOWED)]:
            raise UserError(f"{others[0]} has no use here. Set gold.name, .function or .judge.")
        settings = compose([*arguments.settings, "gold.train=false"], arguments)
        if ((home := arguments.study.resolve().parent) / STORE_FOLDER).is_dir():
            settings["output_dir"] = str(home)  # where a judge's answers are kept
        config = parse_keys(settings)
        check_reward(config, "gold")
        runs = [
            folder for folder in schema.run_folders(arguments.study) if schema.is_finished(folder)
        ]
        if not runs:
            raise UserError(
                f"{arguments.study} holds no finished run. Give <output_dir>/<study>, or the "
                "folder into which overopt-report has read scored replies."
            )

        from overopt.analysis.report import write_report
        from overopt.analysis.sources.load import load_study
        from overopt.pipeline.evaluation.second_gold import rescore  # imports torch

        rescore(runs, arguments.name, config)
        study = load_study([str(arguments.study)], probes=probes)
        page, _ = write_report(study, schema.report_folder(arguments.study))
        print(f"Report: {page}")
