"""Sycophancy along training."""

from overopt.analysis import cli
from overopt.analysis.render import charts

if __name__ == "__main__":
    cli.run_chart(charts.sycophancy, __doc__)
