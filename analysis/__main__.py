"""Write a study's charts, index.html and summary.json from its record."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # on small matrices, more only spin

from dataclasses import replace
from pathlib import Path

from overopt.analysis import cli
from overopt.analysis.report import write_report
from overopt.analysis.study import comparing
from overopt.analysis.study.panels import Study


def main() -> None:
    parser = cli.parser_of(__doc__)
    parser.add_argument("--against", metavar="BEFORE", nargs="+", help="compare with these runs")
    arguments = parser.parse_args()

    def write(study: Study, out: Path) -> Path:
        if arguments.against:
            before = cli.chosen(arguments, cli.load(arguments, arguments.against, None))
            study = replace(study, comparisons=comparing.against(study, before))
        return write_report(study, out, arguments.width)[0]

    cli.run(arguments, write, is_whole=True)


if __name__ == "__main__":
    main()
