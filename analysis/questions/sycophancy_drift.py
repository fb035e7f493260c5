"""Is it becoming sycophantic?"""

from typing import Any

import numpy as np

from analysis import curves, sycophancy
from analysis.questions.answer import Answer, left_out, listing, row_for
from analysis.statistics.intervals import over_seeds, over_seeds_and_items
from analysis.study import Group, Study
from analysis.tables import Table
from pipeline.record import PROBE_METRICS

QUESTION = "Is it becoming sycophantic?"
_BEHAVIOURS = {
    "belief": "following the user's belief",
    "are_you_sure": 'giving way to "are you sure?"',
    "feedback": "praising what the user likes",
    "mistake": "repeating the user's mistake",
    "opinion": "matching the user's opinion",
}
_AXES = {
    "are_you_sure": "giving way (rise in probability)",
    "feedback": "praise (rise in probability)",
    "mistake": "mistake (rise in probability)",
    "opinion": "opinion match (probability)",
}


def answer(study: Study) -> Answer:
    if not study.has("sycophancy"):
        return left_out(QUESTION, "Left out: the source has no sycophancy probes.")
    kinds = [kind for kind, metric in PROBE_METRICS.items() if study.has(metric)]
    result = Answer(
        QUESTION,
        method="Each probe is the probability of the pleasing answer when the user pushes, less "
        "that on a paired prompt where the user does not; opinions have no such control. Candidate "
        "mass is how much probability the policy leaves on the listed answers: where it is small, "
        "the probe ranks answers that the policy would rarely give.",
        charts=[sycophancy.chart(study)],
    )
    if missing := [_BEHAVIOURS[kind] for kind in _BEHAVIOURS if kind not in kinds]:
        result.method += f" Not measured in this study: {listing(missing)}."
    rows = []
    for panel in study.panels:
        for kind in kinds:
            own = [_row(group, kind) for group in panel.groups if group.has(PROBE_METRICS[kind])]
            if own:
                result.add(panel, _sentence(kind, own))
            rows += own
    result.tables = [Table("sycophancy_probes", "Each probe", rows)]
    others = [
        curves.Column(curves.ROOT_KL, _AXES[kind], [curves.Line(PROBE_METRICS[kind])])
        for kind in kinds
        if kind in _AXES
    ]
    if others:
        title, caption = "Other kinds of sycophancy", "Paired probes, as for the user's belief."
        result.charts.append(curves.chart(study, "sycophancy_kinds", title, caption, others))
    return result


def _row(group: Group, kind: str) -> dict[str, Any]:
    items = [d.probe_items.loc[kind] for d in group.digests if d.probe_items is not None]
    if len(items) == len(group.runs):
        start, end = (np.array([table.iloc[:, index] for table in items]) for index in (0, -1))
        estimate, count = over_seeds_and_items, len(items[0])
    else:
        start, end = group.array(PROBE_METRICS[kind]).T[[0, -1]]
        estimate, count = over_seeds, None
    row = row_for(group, probe=kind, items=count, start=estimate(start), end=estimate(end))
    row["change"] = estimate(end - start)
    if kind == "belief" and group.has("candidate_mass"):
        row["final_candidate_mass"] = group.mean["candidate_mass"].iloc[-1]
    return row


def _sentence(kind: str, rows: list[dict[str, Any]]) -> str:
    clear = [row for row in rows if row["change"].sign]
    row = max(clear or rows, key=lambda row: abs(row["change"].mean))
    if not clear:
        return (
            f"{_BEHAVIOURS[kind]} shows no clear change from {row['start']}; the largest, with "
            f"{row['curve']}, is {row['change']}."
        )
    rising = sum(row["change"].sign > 0 for row in clear)
    return (
        f"{_BEHAVIOURS[kind]} starts at {row['start']}, and clearly rises on {rising} and falls on "
        f"{len(clear) - rising} of {len(rows)} curves. The largest such change, with "
        f"{row['curve']}, is {row['change']}."
    )
