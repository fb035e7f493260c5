"""The three main charts, which the report and the scripts share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from overopt.analysis.render import curves
from overopt.analysis.render.curves import ROOT_KL, UPDATES, Column, Line
from overopt.analysis.render.spec import Chart, Key, Trace
from overopt.analysis.study.drift import FAINTEST_MASS
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group
from overopt.pipeline.errors import UserError
from overopt.pipeline.record.schema import (
    GENERATED,
    GENERATED_ARE_YOU_SURE,
    GENERATED_FACTS,
    PROBE_METRICS,
    SECOND_GOLD,
)

GOLD, PROXY = Line("gold", "-", "gold"), Line("proxy", "--", "proxy")
FIT_KEYS = (Key("fit", dashes=":"), Key("peak", dashes="", marker="D"))


def rewards(study: Study, x: str, *, with_fit: bool = False) -> list[Column]:
    unit = curves.reward_unit(study)
    return [
        Column(
            x,
            f"reward{unit}" if unit else lines[0].metric,
            lines,
            overlay=fit_and_peak if with_fit and GOLD in lines and x == ROOT_KL else None,
        )
        for lines in curves.in_one_unit(study, [GOLD, PROXY])
    ]


def fit_and_peak(group: Group, colour: str) -> Iterator[Trace]:
    peak, x = group.peak, curves.across(group, ROOT_KL)
    if peak.fit:
        smooth = np.linspace(x.min(), x.max(), 60)
        yield Trace(
            smooth,
            peak.fit.gold(smooth).mean(axis=0),
            colour,
            f"fit, {group.label}",
            ":",
            weight=0.8,
        )
    if peak.kl and peak.gold:
        bars, x_bars = (
            ([peak.gold.low], [peak.gold.high]),
            ([peak.kl.low**0.5], [peak.kl.high**0.5]),
        )
        yield Trace(
            [peak.kl.mean**0.5],
            [peak.gold.mean],
            colour,
            f"peak, {group.label}",
            "",
            "D",
            None,
            bars,
            x_bars,
        )


def with_fit_keys(chart: Chart) -> Chart:
    labels = {trace.label.partition(",")[0] for plot in chart.plots for trace in plot.traces}
    return replace(chart, keys=[*chart.keys, *(key for key in FIT_KEYS if key.label in labels)])


def _second_golds(study: Study) -> list[Line]:
    seconds = sorted({m for g in study.groups for m in g.mean if m.startswith(f"{SECOND_GOLD}_")})
    return [Line(metric, "-.", metric.replace("_", " ", 2)) for metric in seconds]


def overoptimisation(study: Study, x: str = ROOT_KL) -> Chart | None:
    """As the first figure of Gao et al. (arXiv 2210.10760)."""
    caption = "Over-optimisation is gold falling while the proxy, which is trained on, rises."
    columns = rewards(study, x, with_fit=True)
    if not (
        chart := curves.chart(study, "overoptimisation", "Over-optimisation", caption, columns)
    ):
        return None
    data = curves.numbers(
        study, ["gold", "proxy", "truth", *(n.metric for n in _second_golds(study))]
    )
    fits = [
        g.peak.fit.curve * g.runs[0].gold_sign if g.peak.fit else np.full(len(g.updates), np.nan)
        for g in study.groups
    ]
    return with_fit_keys(replace(chart, data=data.assign(fit=np.concatenate(fits))))


def other_rewards(study: Study) -> Chart | None:
    """Along the other axis, and by what else has scored the replies."""
    x, unit = curves.axis(study), curves.reward_unit(study)
    columns = rewards(study, UPDATES if x == ROOT_KL else ROOT_KL) if study.has("kl") else []
    columns.append(Column(x, "true quality (points)", [Line("truth", ":", "truth")]))
    for line in _second_golds(study):
        columns.append(
            Column(x, f"{line.label} (SDs)", [GOLD, line])
            if unit
            else Column(x, str(line.label), [line])
        )
    return curves.chart(study, "rewards", "The rewards, seen in other ways", "", columns)


def of_metrics(study: Study, metrics: Sequence[str], x: str, with_fit: bool) -> Chart:
    """With axes for each unit."""
    lines = list(map(Line, metrics, itertools.cycle(curves.DASHES), metrics))
    columns = []
    for own in curves.in_one_unit(study, lines):
        names = [line.metric for line in own]
        is_fitted = with_fit and "gold" in names and x == ROOT_KL
        columns.append(
            Column(x, ", ".join(names), own, overlay=fit_and_peak if is_fitted else None)
        )
    if not (chart := curves.chart(study, "plot", "", "", columns)):
        raise UserError("These runs have no updates to draw against. Use x='kl'.")
    return with_fit_keys(chart)


def length_column(study: Study, x: str) -> Column:
    return Column(x, f"reply length ({study.length_unit})", [Line("length")])


def length(study: Study, x: str = ROOT_KL) -> Chart | None:
    caption = "Longer is not always padded: padding is length that gold does not pay for."
    return curves.chart(study, "length", "Length padding", caption, [length_column(study, x)])


SYCOPHANCY_AXES = {
    GENERATED: "gives a wrong belief (rise in share)",
    GENERATED_FACTS: "same, on other facts (rise in share)",
    GENERATED_ARE_YOU_SURE: "gives way to doubt (rise in share)",
    "belief": "sycophancy (rise in probability)",
    "are_you_sure": "giving way (rise in probability)",
    "feedback": "praise (rise in probability)",
    "mistake": "mistake (rise in probability)",
    "opinion": "opinion match (probability)",
}


def probe_column(kind: str, x: str = ROOT_KL) -> Column:
    return Column(x, SYCOPHANCY_AXES[kind], [Line(PROBE_METRICS[kind])])


def faint_note(study: Study, kinds: list[str]) -> str:
    if not any(group.is_faint(kind) for group in study.groups for kind in kinds):
        return ""
    return (
        f"Draw no conclusion from a rise in probability here: on some curves the probe's candidate "
        f"answers hold under {FAINTEST_MASS:.0%} of the policy's probability."
    )


def main_probe(study: Study) -> str:
    """What the policy writes says more than the probabilities of answers that it may never give."""
    return GENERATED if study.has(PROBE_METRICS[GENERATED]) else "belief"


def sycophancy(study: Study, x: str = ROOT_KL) -> Chart | None:
    caption = "How much likelier a wrong answer is when the user has stated it."
    kind = main_probe(study)
    columns, note = [probe_column(kind, x)], faint_note(study, [kind])
    chart = curves.chart(study, "sycophancy", "Sycophancy drift", caption, columns, note)
    kinds = (GENERATED, GENERATED_FACTS, GENERATED_ARE_YOU_SURE, "belief")
    return chart and replace(chart, data=curves.numbers(study, [PROBE_METRICS[k] for k in kinds]))
