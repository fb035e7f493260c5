"""The command line that the report and the chart scripts share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from analysis import style
from analysis.load import load_study
from analysis.study import Study
from pipeline.errors import UserError


def default_out(source: str) -> Path:
    return Path(source).expanduser() / "report"


def run(write: Callable[[Study, Path], Path], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source", metavar="SOURCE", nargs=1, help="a study's folder")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: SOURCE/report")
    arguments = parser.parse_args()
    try:
        study = load_study(arguments.source)
        for note in study.notes:
            print(note, file=sys.stderr)
        print(write(study, arguments.out or default_out(arguments.source[0])))
    except UserError as error:
        parser.exit(2, f"Error: {error}\n")
    except OSError as error:
        parser.exit(2, f"Error: {error}. Choose another folder with --out.\n")


def run_chart(chart: Callable[[Study], style.Chart], description: str | None) -> None:
    def write(study: Study, out: Path) -> Path:
        with style.theme():
            return chart(study).save(out)

    run(write, description)
