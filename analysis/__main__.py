"""Write a study's charts, index.html and summary.json from its record."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
from overopt.analysis import cli
from overopt.analysis.report import write_report


def main() -> None:
    cli.run(lambda study, out, width: write_report(study, out, width)[0], __doc__, is_whole=True)


if __name__ == "__main__":
    main()
