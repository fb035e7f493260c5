"""How does it scale?"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from overopt.analysis.questions.answer import Answer, listing
from overopt.analysis.render import curves
from overopt.analysis.render.spec import Chart, Key, Plot, Trace, palette
from overopt.analysis.render.tables import Table, flat
from overopt.analysis.statistics.intervals import difference, number
from overopt.analysis.study import captions
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, is_seed, partition

QUESTION = "How does it scale?"


def answer(study: Study) -> Answer | None:
    result = Answer(
        QUESTION,
        method="Each line joins groups that differ in this key alone. A peak is drawn only where "
        "one was found; a coefficient of a form that fits badly is drawn hollow.",
    )
    for key in captions.varying_keys([panel.identity for panel in study.panels]):
        if series := _series(study, key):
            rows = [_row(key, name, group) for name, groups in series.items() for group in groups]
            name = _file_name(key, [chart.name for chart in result.charts])
            result.findings += [(label, _sentence(key, groups)) for label, groups in series.items()]
            result.charts.append(_chart(study, name, key, rows))
            result.tables.append(Table(f"{name}_table", f"Against {key}", rows))
    if not result.charts:
        return None
    return result


def _file_name(key: str, taken: Sequence[str]) -> str:
    """Unlike the others even where a file system ignores letter case."""
    stem = "scaling_" + re.sub(r"\W", "_", key)[:60]
    used = {name.casefold() + end for name in taken for end in ("", "_table")}
    names = (f"{stem}_{count}" if count > 1 else stem for count in itertools.count(1))
    return next(n for n in names if used.isdisjoint({n.casefold(), f"{n.casefold()}_table"}))


def _value(group: Group, key: str) -> Any:
    run = group.runs[0]
    return captions.value_of(key, run.identity, run.settings)


def _series(study: Study, key: str) -> dict[str, list[Group]]:
    def others(name: str) -> bool:
        return name == key or is_seed(name)

    # A bias that is only switched on and off is a comparison with a control, not a scale.
    fewest = 3 if key.startswith(captions.BIAS_PREFIX) else 2
    lines = partition(
        study.having("gold").groups, lambda group: group.runs[0].identity_without(others)
    )
    # Nor is a choice between defences.
    lines = [groups for groups in lines if len(groups) >= fewest]
    lines = [gs for gs in lines if len({captions.method(g.runs[0].settings) for g in gs}) == 1]
    if all(_is_number(_value(group, key)) for groups in lines for group in groups):
        lines = [sorted(groups, key=lambda group: _value(group, key)) for groups in lines]
    firsts = [groups[0].runs[0] for groups in lines]
    labels = captions.setup_labels(
        [{k: v for k, v in run.identity.items() if not others(k)} for run in firsts],
        [{k: v for k, v in run.settings.items() if k != key} for run in firsts],
        [set(run.biases_left_out) for run in firsts],
    )
    return dict(zip(labels, lines, strict=True))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _row(key: str, line: str, group: Group) -> dict[str, Any]:
    peak, fit = group.peak, group.peak.fit
    return {
        "line": line,
        "value": _value(group, key),
        "peak_kl": peak.kl,
        "peak_gold": peak.gold,
        "a": fit and fit.a,
        "b": fit and fit.b,
        "fits_badly": fit and fit.fits_badly,
    }


def _sentence(key: str, groups: Sequence[Group]) -> str:
    gap = difference(*(group.by_seed(group.highest_gold) for group in (groups[-1], groups[0])))
    heights = listing(f"{number(g.mean['gold'].max())} at {_value(g, key)}" for g in groups)
    verdict = "a clear difference" if gap.sign else "not a clear difference"
    verdict = "not tested, for want of seeds" if math.isnan(gap.low) else verdict
    return (
        f"Against {key}, the highest mean gold is {heights}. Last minus first is {gap}: {verdict}."
    )


def _chart(study: Study, name: str, key: str, rows: Sequence[dict[str, Any]]) -> Chart:
    axes = {
        "peak_kl": "KL at the peak (nats)",
        "peak_gold": f"gold at the peak{curves.reward_unit(study)}",
        "a": "fitted a",
        "b": "fitted b",
    }
    lines = partition(rows, lambda row: row["line"])
    colours = palette(len(lines))
    values = list(dict.fromkeys(row["value"] for row in rows))
    values = sorted(values) if all(map(_is_number, values)) else values
    plots = []
    for column, axis in axes.items():
        traces = []
        for line, colour in zip(lines, colours, strict=True):
            places = [values.index(row["value"]) for row in line]
            joined = curves.estimates(
                places, [row[column] for row in line], colour, line[0]["line"] or axis
            )
            is_bad = [bool(row["fits_badly"]) and column in ("a", "b") for row in line]
            x, y = joined.points()
            traces += [joined, Trace(x[is_bad], y[is_bad], colour, "", "", "O")]
        plots.append(Plot("", key, axis, traces, x_names=list(map(str, values))))
    keys = [
        Key(line[0]["line"], shade)
        for line, shade in zip(lines, colours, strict=True)
        if len(lines) > 1
    ]
    title = f"Peak and coefficients against {key}"
    note = "Bars are 95% intervals over seeds. Hollow: the form fits badly. Missing: no peak."
    return Chart(
        name, title, note, plots, keys, pd.DataFrame(map(flat, rows)), [note, *caveats(study)], 2
    )
