"""Draws metrics along training: one row per set-up, one colour per β, a band over seeds."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from overopt.analysis.render import style
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, partition
from overopt.pipeline.errors import UserError

ROOT_KL, UPDATES = "√KL from the reference (√nats)", "updates"
_REWARDS = ("gold", "proxy", "shaped", "validation_gold")
DASHES = ("-", "--", "-.", ":")
_MOST_COLUMNS, _MOST_KEYS = 4, 8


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


def colours(study: Study) -> dict[str, Any]:
    trained = [group for group in study.groups if not group.is_pool]
    labels = dict.fromkeys(g.label for g in sorted(trained, key=lambda group: group.beta or 0.0))
    shades = dict(zip(labels, style.palette(len(labels)), strict=True))
    return shades | {group.label: "0.15" for group in study.groups if group not in trained}


def keys(colour: dict[str, Any], **marks: Any) -> list[Line2D]:
    """For a legend. Many β shade into each other in order, so a few stand for them all."""
    places = np.linspace(0, len(colour) - 1, min(len(colour), _MOST_KEYS)).round().astype(int)
    labels = [list(colour)[place] for place in places]
    return [Line2D([], [], color=colour[k], label=k, **(marks or {"lw": 3})) for k in labels]


def seeds_note(study: Study) -> str:
    fewest, most = (pick(len(group.replicates) for group in study.groups) for pick in (min, max))
    if most == 1:
        return "One seed, so there is no band and the luck of the run is unknown."
    count = str(most) if fewest == most else f"{fewest} to {most}"
    return f"Lines are means over {count} seeds; bands span the lowest and highest seed."


def reward_unit(study: Study) -> str:
    """Another trainer's rewards come in units that we do not know."""
    return " (reference SDs)" if all(run.reward_models for run in study.runs) else ""


def chart(
    study: Study,
    name: str,
    title: str,
    caption: str,
    columns: Sequence[Column],
    *,
    overlay: Callable[[Any, Group, Any], None] | None = None,
    note: str | None = None,
    footnotes: bool = True,
) -> style.Chart:
    if not study.has("kl"):
        columns = list({(c.y, *c.lines): replace(c, x=UPDATES) for c in columns}.values())
    columns = [c for c in columns if any(_lines(group, c) for group in study.groups)]
    if not columns:
        raise UserError(f"The source has nothing for the {name} chart. Try overopt-report.")
    colour = colours(study)
    figure, cells = _cells(len(study.drawn), len(columns))
    for panel, row in zip(study.drawn, cells, strict=True):
        for column, ax in zip(columns, row, strict=True):
            draw_panel(ax, panel, column, colour)
            if overlay:
                for group in panel.groups:
                    overlay(ax, group, colour[group.label])
            ax.set_title(style.wrap_title(panel.label))
            ax.xaxis.set_major_locator(
                MaxNLocator(6, integer=column.x == UPDATES, steps=[1, 2, 5, 10])
            )
            if column.linear_below:
                ax.set_yscale("symlog", linthresh=column.linear_below)
                ax.yaxis.set_major_formatter("{x:g}")
                ax.set_ylim(bottom=0, auto=True)
            else:
                ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))

    drawn = dict.fromkeys(g.label for g in study.groups if any(_lines(g, c) for c in columns))
    handles = keys({label: shade for label, shade in colour.items() if label in drawn})
    lines = {line.metric: line for c in columns for line in c.lines if study.has(line.metric)}
    handles += [
        Line2D([], [], color="0.2", ls=n.dashes, label=n.label) for n in lines.values() if n.label
    ]
    notes = [*filter(None, [note]), seeds_note(study), *caveats(study)]
    if logged := [group.unsmoothed for group in study.groups if group.unsmoothed is not group]:
        faint = any(group.has(metric) for group in logged for metric in lines)
        notes.append("Lines join means over windows of updates." + " Faint: as logged." * faint)
    style.finish(figure, title, handles, notes if footnotes else [])
    return style.Chart(name, title, caption, figure, numbers(study, list(lines)))


def in_one_unit(study: Study, lines: Sequence[Line]) -> list[list[Line]]:
    """The lines that may share an axis: calibrated rewards, or else only a metric with itself."""

    def unit(line: Line) -> str:
        is_reward = line.metric.startswith("second_gold") or line.metric in _REWARDS
        return "SDs" if is_reward and reward_unit(study) else line.metric

    return partition(lines, unit)


def draw_panel(ax: Any, panel: Panel, column: Column, colour: dict[str, Any]) -> None:
    for group in panel.groups:
        for line in _lines(group, column):
            draw(ax, group, column.x, line, colour[group.label])
    if column.baseline is not None:
        ax.axhline(column.baseline, color="0.4", lw=0.8)
    ax.set(xlabel=column.x, ylabel=style.wrap_label(column.y))


def _cells(panels: int, columns: int) -> tuple[Figure, list[list[Any]]]:
    """Axes by panel and column. Those of one column share their scales."""
    if columns == 1:
        width, stride = min(panels, 2 if panels <= 4 else _MOST_COLUMNS), 1
    else:
        width = min(columns, _MOST_COLUMNS)
        stride = math.ceil(columns / width) * width
    figure, axes = style.grid(math.ceil(panels * stride / width), width)
    cells = [list(axes.flat[panel * stride :][:columns]) for panel in range(panels)]
    for row in cells[1:]:
        for ax, first in zip(row, cells[0], strict=True):
            ax.sharex(first)
            ax.sharey(first)
    for unused in set(axes.flat) - {ax for row in cells for ax in row}:
        unused.remove()
    return figure, cells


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
            values = group.array(metric)
            table[metric] = values.mean(axis=0)
            table[f"{metric}_min"], table[f"{metric}_max"] = values.min(axis=0), values.max(axis=0)
        tables.append(pd.DataFrame(table))
    return pd.concat(tables)


def draw(ax: Any, group: Group, x_axis: str, line: Line, colour: Any) -> None:
    def across(own: Group) -> Any:
        return np.sqrt(own.mean["kl"].to_numpy()) if x_axis == ROOT_KL else own.updates

    if (logged := group.unsmoothed) is not group and logged.has(line.metric):
        marks = {"ls": "", "marker": ".", "ms": 2} if x_axis == ROOT_KL else {"lw": 0.6}
        ax.plot(across(logged), logged.mean[line.metric], color=colour, alpha=0.2, **marks)
    x, values = across(group), group.array(line.metric)
    marker = "o" if line.dashes == "-" and len(x) <= 30 else None
    ax.plot(
        x,
        values.mean(axis=0),
        ls=line.dashes,
        color=colour,
        lw=1.5,
        marker=marker,
        ms=2.5,
        label=f"{line.metric}, {group.label}",
    )
    if len(values) > 1:
        # KL may turn back, and one shape would have a hole where it overlaps itself.
        turns = np.flatnonzero(np.diff(np.diff(x) < 0)) + 1
        for first, last in itertools.pairwise([0, *turns, len(x)]):
            own = values[:, first : last + 1]
            ax.fill_between(
                x[first : last + 1],
                own.min(axis=0),
                own.max(axis=0),
                color=colour,
                alpha=0.13,
                lw=0,
            )
