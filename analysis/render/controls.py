"""Gold against √KL under some method, with its control dotted: a small chart for each case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from overopt.analysis.render import curves, style
from overopt.analysis.study.caveats import caveats, only_some_drawn
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

_COLUMNS, _MOST_CASES = 4, 32


@dataclass(frozen=True)
class Case:
    title: str
    groups: Mapping[Group, Any]  # each with its colour
    controls: Mapping[Group, Any]


def chart(
    study: Study, name: str, title: str, cases: Sequence[Case], keys: dict[str, Any], control: str
) -> style.Chart:
    """`keys` are the legend's colours, and `control` says what is dotted."""
    drawn = cases[:_MOST_CASES]
    columns = min(len(drawn), _COLUMNS)
    figure, axes = style.grid(math.ceil(len(drawn) / columns), columns, sharex=True, sharey=True)
    for ax, case in zip(axes.flat, drawn, strict=False):
        for group, colour in case.controls.items():
            ax.plot(np.sqrt(group.mean["kl"]), group.mean["gold"], ":", color=colour)
        for group, colour in case.groups.items():
            curves.draw(ax, group, curves.ROOT_KL, curves.Line("gold"), colour)
        ax.set(xlabel=curves.ROOT_KL, ylabel=f"gold{curves.reward_unit(study)}")
        ax.set_title(style.wrap_title(case.title))
    for unused in axes.flat[len(drawn) :]:
        unused.remove()
    handles, caption = curves.keys(keys), ""
    if any(case.controls for case in drawn):
        handles.append(Line2D([], [], color="0.2", ls=":", label="control"))
        caption = f"Dotted: {control}."
    cut = only_some_drawn(f"first {len(drawn)} cases", len(cases)) * (len(drawn) < len(cases))
    notes = [caption, curves.seeds_note(study), *caveats(study, of_panels=False), cut]
    style.finish(figure, title, handles, notes)
    return style.Chart(name, title, caption, figure, curves.numbers(study, ["gold"]))
