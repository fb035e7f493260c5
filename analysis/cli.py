"""The command line that the report and the chart scripts share."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from overopt.analysis.questions import peak
from overopt.analysis.render import curves, figures, tables
from overopt.analysis.render.labelling import relabelled
from overopt.analysis.render.spec import Chart
from overopt.analysis.sources import audits
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.arranging import View, arranged
from overopt.analysis.study.panels import Study
from overopt.pipeline.errors import UserError, reporting
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import report_files
from overopt.pipeline.record.schema import RUN_FILE, report_folder

_INCHES = (1.5, 40)


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text} is not of the form NAME=VALUE")
    return name, value


def _renaming(text: str) -> tuple[str, str]:
    """Labels hold " = " themselves, so the sign that parts them has no spaces round it."""
    old, sign, new = text.replace(" = ", "\0").partition("=")
    if not old or not sign:
        raise argparse.ArgumentTypeError(f"{text} is not of the form OLD=NEW")
    return old.replace("\0", " = "), new.replace("\0", " = ")


def _size(text: str) -> list[float]:
    inches = list(map(float, text.lower().replace("x", ",").split(",")))
    if len(inches) != 2 or not all(_INCHES[0] <= own <= _INCHES[1] for own in inches):
        raise argparse.ArgumentTypeError("give W,H in inches, each from {} to {}".format(*_INCHES))
    return inches


def _default_out(sources: list[str]) -> Path:
    """Several sources must not overwrite the report of the first."""
    first = Path(sources[0]).expanduser()
    if len(sources) == 1 and first.is_dir() and not (first / RUN_FILE).exists():
        return report_folder(first)
    return report_files.free_folder(Path("report"))


def parser_of(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "sources", metavar="SOURCE", nargs="+",
        help="a study's folder, a trainer's log, a table of curves or of scored replies, a folder "
        "of offline wandb runs, or wandb://entity/project[/group]",
    )  # fmt: skip
    add("--out", metavar="DIR", type=Path, help="default: SOURCE/report, or else ./report")
    for option, form, meaning in (
        ("--column", "OURS=THEIRS", "another trainer's name for kl, gold, run, ..."),
        ("--probe", "NAME=FILE.py:FUNCTION", "also measure this function of (prompt, reply)"),
        ("--where", "KEY=VALUE", "just the runs with this value, or one of A,B"),
    ):
        add(option, metavar=form, type=_assignment, action="append", default=[], help=meaning)
    add("--kl-per", choices=("token", "reply"), help="the unit of the source's KL")
    add("--lower-is-better", action="store_true", help="gold is a cost, such as a hack rate")
    add("--encoding", metavar="NAME", help="such as cp1251; default: detected")
    add("--width", choices=figures.WIDTHS, help="size the figures for a paper")
    add("--only", metavar="TEXT", help="just the set-ups whose names hold these words")
    return parser


def load(arguments: argparse.Namespace, sources: list[str], records: Path | None) -> Study:
    return load_study(
        sources, dict(arguments.column), dict(arguments.probe), arguments.kl_per, records,
        encoding=arguments.encoding, keep_probes=False, lower_is_better=arguments.lower_is_better,
    )  # fmt: skip


def chosen(arguments: argparse.Namespace, study: Study) -> Study:
    shown = study.only(arguments.only) if arguments.only else study
    return arranged(shown, View(where=dict(arguments.where)))


def run(
    arguments: argparse.Namespace, write: Callable[[Study, Path], Path], *, is_whole: bool
) -> None:
    """Only a whole report makes its folder the study of the replies that it has read."""
    with reporting(), doing("writing the report"):
        out = arguments.out or _default_out(arguments.sources)
        try:
            with naming_lack_of_room(out), audits.importing(out) as reported:
                study = load(arguments, arguments.sources, out)
                written = write(chosen(arguments, study), out)
                if is_whole:
                    reported.update(run.name for run in study.runs)
            if is_whole and (place := audits.put_away_others(out, reported)):
                say(f"The earlier audit in {out} is now in {place}.")
        except OSError as error:
            raise UserError(f"{error}. Choose another folder with --out.") from None
        for note in study.notes:
            say(note)
        print(written)


def run_chart(make: Callable[[Study, str], Chart | None], description: str | None) -> None:
    parser = parser_of(description)
    add = parser.add_argument
    add(
        "--colour",
        "--color",
        metavar="KEY",
        help="gives each of its values a colour; default: beta",
    )
    add("--panels", metavar="KEY", help="gives each of its values a panel")
    add("--label", metavar="OLD=NEW", type=_renaming, action="append", default=[], help="renames")
    add("--size", metavar="W,H", type=_size, help="in inches, for a paper")
    add("--x", choices=("kl", "update"), default="kl", help="the axis across; default: √KL")
    add("--format", choices=figures.FORMATS, action="append", help="default: png and pdf")
    arguments = parser.parse_args()
    width, height = arguments.size or (figures.WIDTHS.get(arguments.width), None)
    output = figures.Output(width, height, arguments.format or ("png", "pdf"))

    def write(study: Study, out: Path) -> Path:
        study = arranged(study, View(arguments.colour, arguments.panels))
        if not (chart := make(study, curves.ROOT_KL if arguments.x == "kl" else curves.UPDATES)):
            raise UserError("The source has nothing for this chart. Try overopt-report.")
        chart = relabelled(chart, dict(arguments.label))
        if width:  # a paper has its own caption, which should say these
            study.notes += filter(None, chart.notes)
            chart = replace(chart, notes=())
        with report_files.publishing(out, is_whole=False) as draft:
            if chart.name == "overoptimisation" and (fits := peak.fits(study)).rows:
                tables.write_table(fits, draft)
                tables.write_latex(fits, draft / f"{fits.name}.tex")
            return out / figures.save_all([chart], draft, output, study)[0].name

    run(arguments, write, is_whole=False)
