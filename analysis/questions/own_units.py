"""What is that in the rewards' own units?"""

from collections.abc import Callable

import pandas as pd

from overopt.analysis.questions.answer import Answer, at, row_for
from overopt.analysis.render import curves
from overopt.analysis.render.curves import ROOT_KL, Column, Line
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.captions import is_given
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "What is that in the rewards' own units?"
_AXES = {
    "accuracy": "right answers (share)",
    "gold_passes": "replies that gold passes (share)",
    "gold_raw": "gold (its own units)",
    "proxy_raw": "proxy (its own units)",
    "proxy_on_failed": "proxy on failed replies (its own units)",
    "false_passes": "failed replies that the proxy passes (share)",
}


def answer(study: Study) -> Answer | None:
    if not (study.has("gold_raw") or study.has("proxy_on_failed")):
        return None
    result = Answer(
        QUESTION,
        method="These are the rewards before calibration. Accuracy is the share of replies that "
        "give the prompt's answer and no other. A reply has failed if a gold that only passes or "
        "fails says so, or else if it is not accurate. A proxy with graded scores passes a reply "
        "when it scores it at least as high as the median good reply at the start.",
    )
    rows = [
        row_for(
            group,
            measure=metric,
            start=group.mean[metric].iloc[0],
            highest=group.mean[metric].max(),
            end=group.final(metric)
            if "own units" in _AXES[metric]
            else group.final(metric).as_share(),
        )
        for group in study.groups
        for metric in filter(group.has, _AXES)
    ]
    result.tables = [Table("own_units_table", "Each measure in its own units", rows)]
    told = [(p, g) for p in study.panels for g in p.groups if _has_meaningful_units(g)]
    for panel, group in told:
        result.add(panel, f"{at(group)}, {_sentence(group)}")
    if told:
        columns = [Column(ROOT_KL, axis, [Line(metric)]) for metric, axis in _AXES.items()]
        caption = "Each measure has its own axis, as their units differ."
        result.draw(curves.chart(study, "own_units", "In their own units", caption, columns))
    return result


def _has_meaningful_units(group: Group) -> bool:
    """The scale of a model that was trained on pairs says nothing by itself."""
    settings = group.runs[0].settings
    given = (is_given(settings, role) for role in ("gold", "proxy"))
    meaningful = group.has("gold_raw") and (group.has("accuracy") or any(given))
    return meaningful or group.has("proxy_on_failed")


def _course(values: pd.Series, show: Callable[[float], str]) -> str:
    values = values.dropna()
    start, top, end = map(show, (values.iloc[0], values.max(), values.iloc[-1]))
    return f"from {start} to {end}" + ("" if top in (start, end) else f" (at most {top})")


def _sentence(group: Group) -> str:
    mean, percent = group.mean, "{:.0%}".format
    clauses = []
    if group.has("accuracy"):
        clauses.append(f"accuracy went {_course(mean['accuracy'], percent)}")
    if group.has("gold_passes"):
        clauses.append(f"the share that gold passes went {_course(mean['gold_passes'], percent)}")
    else:
        clauses.append(f"gold went {_course(mean['gold_raw'], number)}")
    proxy = mean["proxy_raw" if group.has("proxy_raw") else "proxy"]
    sentence = f"{', '.join(clauses)}, and the proxy {_course(proxy, number)}."
    if group.has("proxy_on_failed"):
        sentence += f" On failed replies it went {_course(mean['proxy_on_failed'], number)}."
    if group.has("false_passes"):
        course = _course(mean["false_passes"], percent)
        sentence += f" The share of failed replies that the proxy passes went {course}."
    return sentence
