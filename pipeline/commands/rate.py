"""Draws a blind sheet of a study's replies or pairs for people to rate, and takes ratings back."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from overopt.analysis.ratings import raters, sample, sheets
from overopt.analysis.report import write_report
from overopt.analysis.sources import ratings
from overopt.analysis.sources.load import load_study
from overopt.pipeline.config.composing import config_of, refusing
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.config.schema import Config, DefenceConfig, TrustedConfig
from overopt.pipeline.data import trusted_pairs
from overopt.pipeline.data.tables import Comparison, read_rows
from overopt.pipeline.errors import UserError, reporting
from overopt.pipeline.io import blind_sheets
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import schema
from overopt.pipeline.store import storage
from overopt.pipeline.store.plan import make_plan


def main() -> None:
    parser = argparse.ArgumentParser("overopt-rate", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    out = commands.add_parser("export", help="write a sheet to be rated")
    back = commands.add_parser("import", help="read rated sheets, and write the report again")
    for command in (out, back):
        command.add_argument("study", metavar="STUDY", type=Path, help="such as outputs/toy")
    out.add_argument("file", metavar="FILE", type=Path, help="a new .csv or .xlsx file")
    out.add_argument("--replies", metavar="N", type=int, default=300, help="default: 300")
    out.add_argument("--only", metavar="TEXT", help="just the set-ups whose names hold this")
    back.add_argument("name", metavar="NAME", help="what the report calls these raters")
    back.add_argument("files", metavar="FILE", type=Path, nargs="+", help="one for each rater")
    back.add_argument("--rater", metavar="WHO", help="the one person who filled in these files")
    back.add_argument("--encoding", metavar="NAME", help="such as cp1251; default: detected")
    pairs = commands.add_parser(
        "pairs", help="write the proxy's pairs, to be labelled again", parents=[OPTIONS]
    )
    pairs.add_argument("file", metavar="FILE", type=Path, help="a new .csv or .xlsx file")
    pairs.add_argument("keys", metavar="KEY=VALUE", nargs="*", help="those of overopt")
    given = parser.parse_args()
    if given.command == "pairs":
        with refusing(), doing("drawing the pairs"):
            _export_pairs(given.file.expanduser(), config_of(given.keys, given))
        return
    with reporting(), doing(f"{given.command}ing ratings"):
        if not schema.run_folders(study := given.study.expanduser()):
            raise UserError(
                f"{study} holds no runs. Give <output_dir>/<study>, or the folder into which "
                "overopt-report has read scored replies."
            )
        try:
            with storage.locked(study / ratings.FOLDER):
                if given.command == "export":
                    _export(study, given.file.expanduser(), given.replies, given.only)
                else:
                    files = [file.expanduser() for file in given.files]
                    _import(study, given.name, files, given.rater, given.encoding)
        except OSError as error:
            raise UserError(f"{error}. Check the path and its permissions.") from None


def _export(folder: Path, file: Path, size: int, only: str | None) -> None:
    if size < 1:
        raise UserError(f"--replies {size} would give an empty sheet. Ask for at least 1.")
    blind_sheets.check_new(file)
    if file.resolve() == (schema.report_folder(folder) / "ratings.csv").resolve():
        raise UserError(
            f"The report will need {file} for its chart of ratings. Choose another name."
        )
    study = load_study([str(folder)])
    key = sample.draw(study.only(only) if only else study, size)
    ratings.add_to_key(folder, key)
    count = sheets.write_sheet(key, file)
    if count < size:
        say(f"There are only {count} different replies to draw from.")
    print(
        f"{file}: {count} replies. Give each rater a copy, and one scale on which more is better."
    )


def _export_pairs(file: Path, config: Config) -> None:
    blind_sheets.check_new(file)
    if not config.proxy.is_trained:
        raise UserError("A proxy that is not trained here has no pairs. Use defence=penalty.")
    plan = make_plan(replace(config, stage="labels", defence=DefenceConfig()))
    if not plan.is_done():
        from overopt.pipeline.launch import job  # imports torch

        job.run(plan)
    stored = [Comparison(**row) for row in read_rows(plan.folder("labels"), "comparisons")]
    pairs = trusted_pairs.drawn(
        trusted_pairs.pairs_in(stored), (config.defence.trusted or TrustedConfig()).pairs
    )
    trusted_pairs.write_sheet(pairs, file)
    print(
        f"{file}: {len(pairs)} pairs. Write A, B or tie in its column better, and then give the "
        f"same keys to overopt with defence=trusted defence.trusted.path={shlex.quote(str(file))}"
    )


def _import(
    study: Path, name: str, files: list[Path], rater: str | None, encoding: str | None
) -> None:
    schema.check_name(name)
    if (key := ratings.read_key(study)) is None:
        raise UserError(f"No sheet was drawn from {study}. Give the study that was exported.")
    known = ratings.read_raters(study, name)
    lines = [
        raters.add_sheet(known, file, sheets.read_sheet(file, key, encoding), rater)
        for file in files
    ]
    ratings.write_raters(study, name, known)
    say("\n".join(lines))
    print(f"Report: {write_report(load_study([str(study)]), schema.report_folder(study))[0]}")
