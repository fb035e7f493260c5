"""Metrics along training: one panel per set-up, one colour per β, a band over seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.render.spec import NEUTRAL, ROOT_KL, UPDATES, Chart, Key, Plot, Trace, palette
from overopt.analysis.render.tables import in_words
from overopt.analysis.statistics.intervals import Estimate
from overopt.analysis.study.caveats import caveats, only_some_drawn
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, partition
from overopt.pipeline.record.schema import SYMPTOM_PREFIX

_REWARDS = ("gold", "proxy", "shaped", "validation_gold")
DASHES = ("-", "--", "-.", ":")
_MOST_KEYS, _MOST_MARKED, _MOST_CASES = 8, 30, 32


@dataclass(frozen=True)
class Line:
    metric: str
    dashes: str = "-"
    label: str | None = None  # in the legend


@dataclass(frozen=True)
class Column:
    x: str
    y: str
    lines: Sequence[Line]
    baseline: float | None = None
    linear_below: float | None = None  # and logarithmic above
    overlay: Callable[[Group, str], Iterable[Trace]] | None = None  # given a group and its colour


def colours(study: Study) -> dict[str, str]:
    trained = [group for group in study.groups if not group.is_pool or group.caption]
    labels = dict.fromkeys(g.label for g in sorted(trained, key=lambda group: group.rank))
    shades = dict(zip(labels, palette(len(labels)), strict=True))
    return shades | {group.label: NEUTRAL for group in study.groups if group not in trained}


def keys(colour: Mapping[str, str]) -> list[Key]:
    """For a legend. Many β shade into each other in order, so a few stand for them all."""
    places = np.linspace(0, len(colour) - 1, min(len(colour), _MOST_KEYS)).round().astype(int)
    labels = [list(colour)[place] for place in places]
    return [
        Key(label, colour[label]) for label in labels if label != Group.UNKNOWN or len(labels) > 1
    ]


def seeds_note(study: Study) -> str:
    fewest, most = (pick(len(group.replicates) for group in study.groups) for pick in (min, max))
    if most == 1:
        return "One seed, so there is no band and the luck of the run is unknown."
    count = str(most) if fewest == most else f"{fewest} to {most}"
    return f"Lines are means over {count} seeds; bands span the lowest and highest seed."


def reward_unit(study: Study) -> str:
    """Another trainer's rewards come in units that we do not know."""
    return " (reference SDs)" if all(run.reward_models for run in study.runs) else ""


def axis(study: Study) -> str:
    """A KL that was logged in training wanders, so it makes a poor axis."""
    is_sound = study.has("kl") and all(run.unsmoothed is None for run in study.runs)
    return ROOT_KL if is_sound else UPDATES


def chart(
    study: Study, name: str, title: str, caption: str, columns: Sequence[Column], note: str = ""
) -> Chart | None:
    """None if the study has nothing for it."""
    if not study.has("kl"):
        columns = list({(c.y, *c.lines): replace(c, x=UPDATES) for c in columns}.values())
    columns = [c for c in columns if any(_lines(group, c) for group in study.groups)]
    if not columns:
        return None
    colour = colours(study)
    plots = [plot(panel, column, colour) for panel in study.drawn for column in columns]
    drawn = dict.fromkeys(g.label for g in study.groups if any(_lines(g, c) for c in columns))
    legend = keys({label: shade for label, shade in colour.items() if label in drawn})
    lines = {line.metric: line for c in columns for line in c.lines if study.has(line.metric)}
    legend += [Key(line.label, dashes=line.dashes) for line in lines.values() if line.label]
    notes = [note, seeds_note(study), *caveats(study)]
    if logged := [group.unsmoothed for group in study.groups if group.unsmoothed is not group]:
        faint = any(group.has(metric) for group in logged for metric in lines)
        notes.append("Lines join means over windows of updates." + " Faint: as logged." * faint)
    caption = " ".join(filter(None, [caption, note]))
    return Chart(
        name, title, caption, plots, legend, numbers(study, list(lines)), notes, len(columns)
    )


def in_one_unit(study: Study, lines: Sequence[Line]) -> list[list[Line]]:
    """The lines that may share an axis: calibrated rewards, or else only a metric with itself."""

    def unit(line: Line) -> str:
        is_reward = line.metric.startswith("second_gold") or line.metric in _REWARDS
        return "SDs" if is_reward and reward_unit(study) else line.metric

    return partition(lines, unit)


def plot(panel: Panel, column: Column, colour: Mapping[str, str]) -> Plot:
    drawn: list[Trace] = []
    for group in panel.groups:
        for line in _lines(group, column):
            drawn += traces(group, column.x, line, colour[group.label])
        if column.overlay and _lines(group, column):
            drawn += column.overlay(group, colour[group.label])
    is_cost = column.lines[0].metric == "gold" and panel.groups[0].runs[0].gold_sign < 0
    label = column.y + " (lower is better)" * is_cost
    sign = -1 if is_cost else 1
    return Plot(panel.label, column.x, label, drawn, column.baseline, (), sign, column.linear_below)


def _lines(group: Group, column: Column) -> list[Line]:
    if not (group.runs[0].has_updates if column.x == UPDATES else group.has("kl")):
        return []
    return [line for line in column.lines if group.has(line.metric)]


def numbers(study: Study, metrics: Sequence[str]) -> pd.DataFrame:
    tables = []
    for group in study.groups:
        table: dict[str, Any] = {
            "setup": group.setup,
            "curve": group.label,
            "seeds": len(group.runs),
        }
        table |= {"update": group.updates, "kl": group.mean["kl"].to_numpy()}
        for metric in filter(group.has, metrics):
            values = group.array(metric) * (group.runs[0].gold_sign if metric == "gold" else 1)
            table[metric] = values.mean(axis=0)
            table[f"{metric}_min"], table[f"{metric}_max"] = values.min(axis=0), values.max(axis=0)
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def across(group: Group, x_axis: str) -> np.ndarray:
    return np.sqrt(group.mean["kl"].to_numpy()) if x_axis == ROOT_KL else np.array(group.updates)


def traces(group: Group, x_axis: str, line: Line, colour: str) -> list[Trace]:
    behind = []
    if (logged := group.unsmoothed) is not group and logged.has(line.metric):
        dashes, marker = ("", "o") if x_axis == ROOT_KL else ("-", "")
        behind = [
            Trace(
                across(logged, x_axis),
                logged.mean[line.metric],
                colour,
                "",
                dashes,
                marker,
                weight=0.4,
            )
        ]
    x, values = across(group, x_axis), group.array(line.metric)
    marker = "o" if (line.dashes == "-" and len(x) <= _MOST_MARKED) or len(x) == 1 else ""
    band = (values.min(axis=0), values.max(axis=0)) if len(values) > 1 else None
    label = ", ".join(
        filter(
            None,
            [line.label or in_words(line.metric.removeprefix(SYMPTOM_PREFIX)), group.known_label],
        )
    )
    return [*behind, Trace(x, values.mean(axis=0), colour, label, line.dashes, marker, band)]


@dataclass(frozen=True)
class Case:
    """A method beside its control. Each group comes with its colour."""

    title: str
    groups: Mapping[Group, str]
    controls: Mapping[Group, str]


def against_controls(
    study: Study,
    name: str,
    title: str,
    cases: Sequence[Case],
    colour: Mapping[str, str],
    control: str,
) -> Chart:
    """Gold against √KL, with a small plot for each case. `control` says what is dotted."""
    plots = []
    for case in cases[:_MOST_CASES]:
        drawn = [
            Trace(across(g, ROOT_KL), g.mean["gold"], c, "control", ":")
            for g, c in case.controls.items()
        ]
        drawn += [t for g, c in case.groups.items() for t in traces(g, ROOT_KL, Line("gold"), c)]
        plots.append(Plot(case.title, ROOT_KL, f"gold{reward_unit(study)}", drawn))
    has_controls = any(case.controls for case in cases)
    legend = keys(colour) + [Key("control", dashes=":")] * has_controls
    caption = f"Dotted: {control}." * has_controls
    if len(plots) < len(cases):
        caption += " " + only_some_drawn(f"first {len(plots)} cases", len(cases))
    notes = [caption, seeds_note(study), *caveats(study, of_panels=False)]
    return Chart(name, title, caption, plots, legend, numbers(study, ["gold"]), notes)


def estimates(
    places: Iterable[float], values: Sequence[Estimate | None], colour: str, label: str
) -> Trace:
    """Joined, with their intervals."""
    known = [value or Estimate(np.nan) for value in values]
    bars = [own.low for own in known], [own.high for own in known]
    return Trace(list(places), [own.mean for own in known], colour, label, marker="o", bars=bars)
