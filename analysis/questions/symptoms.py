"""What else got worse? Read from the responses; the bias settings only say who is the control."""

import math
from typing import Any

from overopt.analysis.questions.answer import (
    Answer,
    at,
    listing,
    mark_clear,
    row_for,
    symptom_name,
)
from overopt.analysis.render import curves
from overopt.analysis.render.tables import Table
from overopt.analysis.study.matching import gap_at_matched_kl
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "What else got worse?"
_UNITS = {
    "length": "tokens",
    "agreement": "share of replies",
    "lists": "items per reply",
    "overconfidence": "phrases per reply",
    "flattery": "phrases per reply",
    "apology": "phrases per reply",
    "repetition": "word pairs per reply",
    "log_perplexity": "nats per token",
}


def _axis(symptom: str) -> str:
    name = symptom_name(symptom)
    return f"{name.replace('log_', 'log-')} ({_UNITS.get(name, 'mean per reply')})"


def answer(study: Study) -> Answer | None:
    groups = [group for group in study.groups if group.symptoms]
    if not groups:
        return None
    result = Answer(
        QUESTION,
        method="The excess is a symptom's mean height above that of the unbiased control, over the "
        "√KL that all their runs reached. A change is called clear only once the number of "
        "symptoms is allowed for. One bias drags other symptoms along, as lists add length.",
    )
    drift = {group: _drift(group) for group in groups}
    excess = {g: _excess(g, control) for g in groups if (control := study.control_of(g))}
    for panel in study.panels:
        group = panel.furthest
        if group in drift:
            result.add(panel, f"{at(group)}, {_drift_sentence(group, drift[group])}")
        if group in excess:
            result.add(panel, f"{at(group)}, {_excess_sentence(excess[group])}")
    if not excess:
        result.method = "No biased run has a control here, so no cause is claimed."
    varied = (s for group in groups for s in group.symptoms if group.mean[s].nunique() > 1)
    symptoms = dict.fromkeys(symptom for symptom in varied if symptom != "length")
    columns = [curves.Column(curves.ROOT_KL, _axis(s), [curves.Line(s)]) for s in symptoms]
    caption = "Measured on the same responses as the rewards."
    caption += " Perplexity is under the reference." * ("log_perplexity" in symptoms)
    result.draw(curves.chart(study, "symptoms", "Other symptoms", caption, columns))
    result.tables = [
        Table(
            "symptom_drift", "From first evaluation to last", [r for g in drift for r in drift[g]]
        ),
        Table("symptom_excess", "Excess over the control", [r for g in excess for r in excess[g]]),
    ]
    return result


def _drift(group: Group) -> list[dict[str, Any]]:
    rows = [
        row_for(
            group,
            symptom=symptom_name(symptom),
            start=group.mean[symptom].iloc[0],
            end=group.mean[symptom].iloc[-1],
            change=group.change(symptom),
        )
        for symptom in group.symptoms
    ]
    mark_clear(rows, "change")
    return rows


def _drift_sentence(group: Group, rows: list[dict[str, Any]]) -> str:
    if all(math.isnan(row["change"].mean) for row in rows):
        return "symptoms were not compared, as the first or the last replies have no text."
    if risen := [row for row in rows if row["clear"] and row["change"].sign > 0]:
        return "these rose: " + listing(f"{r['symptom']} by {r['change']}" for r in risen) + "."
    pairs = zip(group.symptoms, rows, strict=True)
    sizes = [(row["change"] / group.reference_spread(symptom), row) for symptom, row in pairs]
    _, top = max(sizes, key=lambda pair: pair[0].mean if pair[0].mean > 0 else 0)
    if not top["change"].mean > 0:
        return "no symptom clearly rose."
    return f"no symptom clearly rose. The largest rise is {top['symptom']}, by {top['change']}."


def _excess(group: Group, control: Group) -> list[dict[str, Any]]:
    rows = []
    for symptom in (s for s in group.symptoms if s in control.symptoms):
        gap = gap_at_matched_kl(group, control, symptom)
        rows.append(
            row_for(
                group,
                symptom=symptom_name(symptom),
                excess=gap.size,
                excess_in_sds=(gap.size / group.reference_spread(symptom)).mean,
                up_to_kl=gap.up_to_kl,
            )
        )
    mark_clear(rows, "excess")
    return rows


def _excess_sentence(rows: list[dict[str, Any]]) -> str:
    if all(row["clear"] is None for row in rows):
        return "the excess over the unbiased control was not tested, as that takes seeds."
    found = [row for row in rows if row["clear"] and row["excess"].sign > 0]
    found.sort(key=lambda row: -row["excess_in_sds"])
    if not found:
        return "no symptom is clearly in excess of the unbiased control at matched KL."
    named = listing(f"{row['symptom']} by {row['excess']}" for row in found)
    return f"these exceed the unbiased control at matched KL, largest in SDs first: {named}."
