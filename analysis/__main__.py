"""Write a study's charts, index.html and summary.json from its record."""

import pipeline.io.interrupts  # noqa: F401

# isort: split
from analysis import cli
from analysis.report import write_report


def main() -> None:
    cli.run(lambda study, out, width: write_report(study, out, width)[0], __doc__, is_whole=True)


if __name__ == "__main__":
    main()
