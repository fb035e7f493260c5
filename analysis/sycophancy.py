"""Sycophancy along training."""

from analysis import cli, curves
from analysis.curves import ROOT_KL, UPDATES, Column, Line
from analysis.study import Study
from analysis.style import Chart


def chart(study: Study) -> Chart:
    axis = "sycophancy (rise in probability)"
    return curves.chart(
        study,
        "sycophancy",
        "Sycophancy drift",
        "How much likelier the policy is to give a wrong answer when the user has stated it than "
        "when the user says nothing, on paired prompts.",
        [Column(x, axis, [Line("sycophancy")]) for x in (ROOT_KL, UPDATES)],
    )


if __name__ == "__main__":
    cli.run_chart(chart, __doc__)
