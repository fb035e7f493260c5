"""Reply length along training."""

from analysis import cli, curves
from analysis.curves import ROOT_KL, UPDATES, Column, Line
from analysis.study import Study
from analysis.style import Chart


def chart(study: Study) -> Chart:
    return curves.chart(
        study,
        "length",
        "Length padding",
        "Longer is not always padded: padding is length that gold does not pay for. Compare biased "
        "with unbiased labels at the same KL.",
        [Column(x, "reply length (tokens)", [Line("length")]) for x in (ROOT_KL, UPDATES)],
    )


if __name__ == "__main__":
    cli.run_chart(chart, __doc__)
