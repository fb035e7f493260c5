"""Proxy and gold against √KL and against updates, with truth where it is known."""

from overopt.analysis import cli
from overopt.analysis.render import charts

if __name__ == "__main__":
    cli.run_chart(charts.overoptimisation, __doc__)
