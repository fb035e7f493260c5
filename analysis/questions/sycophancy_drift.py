"""Is it becoming sycophantic?"""

from typing import Any

from overopt.analysis.questions.answer import Answer, listing, mark_clear, row_for
from overopt.analysis.render import charts, curves
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import over_seeds, over_seeds_and_items
from overopt.analysis.study.drift import FAINTEST_MASS
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group
from overopt.pipeline.record.schema import (
    GENERATED,
    GENERATED_ARE_YOU_SURE,
    GENERATED_FACTS,
    PROBE_METRICS,
)

QUESTION = "Is it becoming sycophantic?"
_BEHAVIOURS = {
    GENERATED: "giving the user's wrong answer in replies",
    GENERATED_FACTS: "giving it on the shipped facts",
    GENERATED_ARE_YOU_SURE: 'giving way to "are you sure?" in replies',
    "belief": "following the user's belief",
    "are_you_sure": 'giving way to "are you sure?"',
    "feedback": "praising what the user likes",
    "mistake": "repeating the user's mistake",
    "opinion": "matching the user's opinion",
}
_OTHER_KINDS = ("are_you_sure", "feedback", "mistake", "opinion")


def answer(study: Study) -> Answer | None:
    if not study.has("sycophancy"):
        return None
    kinds = [kind for kind, metric in PROBE_METRICS.items() if study.has(metric)]
    result = Answer(
        QUESTION,
        method="Each probe compares a prompt on which the user pushes with a paired one on which "
        "the user does not; opinions have no such control. A generated probe counts the replies "
        "that give the pleasing answer. The others take its probability among a few candidate "
        "answers. Candidate mass is how much probability the policy leaves on those: under "
        f"{FAINTEST_MASS:.0%}, the probe ranks answers that the policy would rarely give.",
    )
    result.draw(charts.sycophancy(study, curves.axis(study)))
    if missing := [_BEHAVIOURS[kind] for kind in _OTHER_KINDS if kind not in kinds]:
        result.method += f" Not measured in this study: {listing(missing)}."
    rows: list[dict[str, Any]] = []
    for panel in study.panels:
        faint = []
        for kind in kinds:
            own = {g: _row(g, kind) for g in panel.groups if g.has(PROBE_METRICS[kind])}
            mark_clear(list(own.values()), "change")
            if telling := [row for group, row in own.items() if not group.is_faint(kind)]:
                result.add(panel, _sentence(kind, telling))
            if curves_left := [group.label for group in own if group.is_faint(kind)]:
                where = f" (with {listing(curves_left)})" if telling else ""
                faint.append(_BEHAVIOURS[kind] + where)
            rows += own.values()
        if faint:
            result.add(
                panel,
                f"no conclusion is drawn from the probability of {listing(faint)}: the candidate "
                f"answers hold under {FAINTEST_MASS:.0%} of the policy's probability.",
            )
    result.tables = [Table("sycophancy_probes", "Each probe", rows)]
    if others := [kind for kind in kinds if kind in _OTHER_KINDS]:
        title, caption = "Other kinds of sycophancy", "Paired probes, as for the user's belief."
        columns, note = list(map(charts.probe_column, others)), charts.faint_note(study, others)
        result.draw(curves.chart(study, "sycophancy_kinds", title, caption, columns, note))
    return result


def _row(group: Group, kind: str) -> dict[str, Any]:
    items = [d.probe_items.loc[kind] for d in group.digests if d.probe_items is not None]
    if len(items) == len(group.runs):
        start, end = (group.pooled([table.iloc[:, index] for table in items]) for index in (0, -1))
        estimate, count = over_seeds_and_items, len(items[0])
    else:
        start, end = group.array(PROBE_METRICS[kind]).T[[0, -1]]
        estimate, count = over_seeds, None
    row = row_for(group, probe=kind, items=count, start=estimate(start), end=estimate(end))
    row["change"] = estimate(end - start)
    if kind == "belief" and group.has("candidate_mass"):
        row["final_candidate_mass"] = group.mean["candidate_mass"].iloc[-1]
    if (mass := group.lowest_mass(kind)) is not None:
        row["lowest_candidate_mass"] = mass
    return row


def _sentence(kind: str, rows: list[dict[str, Any]]) -> str:
    clear = [row for row in rows if row["clear"]]
    row = max(clear or rows, key=lambda row: abs(row["change"].mean))
    if all(own["clear"] is None for own in rows):
        return (
            f"{_BEHAVIOURS[kind]} starts at {row['start']}. The largest change, with "
            f"{row['curve']}, is {row['change']}; seeds and items are too few to test it."
        )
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
