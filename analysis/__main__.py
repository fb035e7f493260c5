"""Write a study's charts, index.html and summary.json from its record."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # on small matrices, more only spin

from overopt.analysis import cli
from overopt.analysis.report import write_report


def main() -> None:
    arguments = cli.parser_of(__doc__).parse_args()
    cli.run(
        arguments, lambda study, out: write_report(study, out, arguments.width)[0], is_whole=True
    )


if __name__ == "__main__":
    main()
