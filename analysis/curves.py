"""Draws metrics along training: one row per set-up, one colour per β, a band over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis import style
from analysis.caveats import caveats
from analysis.study import Group, Study

ROOT_KL, UPDATES = "√KL from the reference (√nats)", "PPO updates"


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


def colours(study: Study) -> dict[str, Any]:
    ordered = sorted(study.groups, key=lambda group: group.beta or 0.0)
    labels = list(dict.fromkeys(group.label for group in ordered))
    return dict(zip(labels, style.palette(len(labels)), strict=True))


def seeds_note(study: Study) -> str:
    fewest, most = (pick(len(group.runs) for group in study.groups) for pick in (min, max))
    if most == 1:
        return "One seed, so there is no band and the luck of the run is unknown."
    count = str(most) if fewest == most else f"{fewest} to {most}"
    return f"Lines are means over {count} seeds; bands span the lowest and highest seed."


def chart(
    study: Study, name: str, title: str, caption: str, columns: Sequence[Column]
) -> style.Chart:
    columns = [c for c in columns if any(study.has(line.metric) for line in c.lines)]
    figure, axes = style.grid(len(study.panels), len(columns), sharex="col", sharey="col")
    colour = colours(study)
    for panel, row in zip(study.panels, axes, strict=True):
        for column, ax in zip(columns, row, strict=True):
            for group in panel.groups:
                for line in column.lines:
                    if group.has(line.metric):
                        _draw(ax, group, column.x, line, colour[group.label])
            ax.set(xlabel=column.x, ylabel=column.y, title=style.wrap_title(panel.label))
            ax.tick_params(labelbottom=True)
            if column.x == UPDATES:
                ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))

    handles = [Line2D([], [], color=shade, lw=3, label=label) for label, shade in colour.items()]
    named = {line.label: line for c in columns for line in c.lines if study.has(line.metric)}
    handles += [Line2D([], [], color="0.2", ls=n.dashes, label=k) for k, n in named.items() if k]
    style.finish(figure, title, handles, [seeds_note(study), *caveats(study)])
    return style.Chart(name, title, caption, figure)


def _draw(ax: Any, group: Group, x_axis: str, line: Line, colour: Any) -> None:
    x = np.sqrt(group.mean["kl"]) if x_axis == ROOT_KL else group.mean.index
    marker = "o" if line.dashes == "-" and len(x) <= 30 else None
    ax.plot(x, group.mean[line.metric], ls=line.dashes, color=colour, lw=1.5, marker=marker, ms=2.5)
    if len(group.runs) > 1:
        spread = group.curves.groupby("update")[line.metric]
        ax.fill_between(x, spread.min(), spread.max(), color=colour, alpha=0.13, lw=0)
