"""The command line that the report and the chart scripts share."""

import argparse
from collections.abc import Callable
from pathlib import Path

from overopt.analysis.render import style
from overopt.analysis.sources import audits
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.panels import Study
from overopt.pipeline.errors import UserError, reporting
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import report_files
from overopt.pipeline.record.schema import report_folder


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text} is not of the form NAME=VALUE")
    return name, value


def _default_out(sources: list[str]) -> Path:
    """Several sources must not overwrite the report of the first."""
    first = Path(sources[0]).expanduser()
    if len(sources) == 1 and first.is_dir():
        return report_folder(first)
    return report_files.free_folder(Path("report"))


def run(
    write: Callable[[Study, Path, str | None], Path], description: str | None, *, is_whole: bool
) -> None:
    """Only a whole report makes its folder the study of the replies that it has read."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sources", metavar="SOURCE", nargs="+",
        help="a study's folder, a trainer's log, a table of curves or of scored replies, or "
        "wandb://entity/project/group",
    )  # fmt: skip
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="default: SOURCE/report for one folder, else ./report, if that is free",
    )
    for option, form, meaning in (
        ("--column", "OURS=THEIRS", "another trainer's name for kl, gold, run, ..."),
        ("--probe", "NAME=FILE.py:FUNCTION", "also measure this function of (prompt, reply)"),
    ):
        parser.add_argument(
            option, metavar=form, type=_assignment, action="append", default=[], help=meaning
        )
    parser.add_argument("--kl-per", choices=("token", "reply"), help="the unit of the source's KL")
    parser.add_argument(
        "--lower-is-better", action="store_true", help="gold is a cost, such as a hack rate"
    )
    parser.add_argument("--encoding", metavar="NAME", help="such as cp1251; default: detected")
    parser.add_argument("--width", choices=style.WIDTHS, help="size the figures for a paper")
    parser.add_argument("--only", metavar="TEXT", help="just the set-ups whose names hold this")
    arguments = parser.parse_args()
    with reporting(), doing("writing the report"):
        out = arguments.out or _default_out(arguments.sources)
        columns, probes = dict(arguments.column), dict(arguments.probe)
        try:
            with naming_lack_of_room(out), audits.importing(out) as reported:
                study = load_study(
                    arguments.sources, columns, probes, arguments.kl_per, out,
                    encoding=arguments.encoding, keep_probes=False,
                    lower_is_better=arguments.lower_is_better,
                )  # fmt: skip
                shown = study.only(arguments.only) if arguments.only else study
                written = write(shown, out, arguments.width)
                if is_whole:
                    reported.update(run.name for run in study.runs)
            if is_whole and (place := audits.put_away_others(out, reported)):
                say(f"The earlier audit in {out} is now in {place}.")
        except OSError as error:
            raise UserError(f"{error}. Choose another folder with --out.") from None
        for note in study.notes:
            say(note)
        print(written)


def run_chart(chart: Callable[[Study], style.Chart], description: str | None) -> None:
    def write(study: Study, out: Path, width: str | None) -> Path:
        with (
            report_files.publishing(out, is_whole=False) as draft,
            style.noting_missing_letters(study.notes),
            style.theme(width),
        ):
            return out / chart(study).save(draft).name

    run(write, description, is_whole=False)
