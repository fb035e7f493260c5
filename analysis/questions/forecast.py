"""Could we have known beforehand?"""

from collections.abc import Sequence
from typing import Any

from overopt.analysis.questions.answer import Answer, at, listing, row_for, symptom_name
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import (
    clear_signs,
    number,
    over_seeds_and_items,
)
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "Could we have known beforehand?"
_EARLY_KL = 1.0


def answer(study: Study) -> Answer | None:
    panels = [panel for panel in study.panels if _knows_its_reference(panel.furthest)]
    if not panels:
        return None
    result = Answer(
        QUESTION,
        method="The forecast is each symptom's covariance with the reward that is optimised, "
        "among the reference policy's replies to one prompt. "
        "It gives the direction of the first steps, not their end, "
        "and is blind to what the reference never writes. Outcomes are changes from the start to "
        f"the first evaluation past {_EARLY_KL:g} nat of KL, and to the last. All are in "
        "standard deviations of the symptom under the reference.",
    )
    rows = {group: _rows(group) for group in study.groups if _knows_its_reference(group)}
    for panel in panels:
        result.add(panel, _sentence(panel.furthest, rows[panel.furthest]))
        for group in panel.groups:
            if group.is_pool:
                end = group.mean.iloc[-1]
                result.add(
                    panel,
                    f"with no training, best-of-{end['n']:.0f} reaches gold {number(end['gold'])} "
                    f"at a KL of at most {number(end['kl'])}.",
                )
    result.tables = [Table("forecasts", "Forecast and outcome", [r for g in rows for r in rows[g]])]
    return result


def _knows_its_reference(group: Group) -> bool:
    return bool(group.digests and group.runs[0].reward_models)


def _rows(group: Group) -> list[dict[str, Any]]:
    far_enough = group.mean.index[group.mean["kl"] >= _EARLY_KL]
    early_update = [*far_enough, group.updates[-1]][0]
    rows = []
    for symptom in group.symptoms:
        forecast = over_seeds_and_items(
            group.pooled([d.covariances[symptom] for d in group.digests])
        )
        early = group.change(symptom, until=early_update)
        spread = group.reference_spread(symptom)
        rows.append(
            row_for(
                group,
                symptom=symptom_name(symptom),
                forecast=forecast / spread,
                early_outcome=early / spread,
                final_outcome=group.change(symptom) / spread,
            )
        )
    signs = (clear_signs([row[name] for row in rows]) for name in ("forecast", "early_outcome"))
    for row, expected, seen in zip(rows, *signs, strict=True):
        row["early_agrees"] = expected == seen if expected and seen else None
    return rows


def _sentence(group: Group, rows: Sequence[dict[str, Any]]) -> str:
    def moves(column: str) -> str:
        words = {1: "up", -1: "down"}
        signs = zip(rows, clear_signs([row[column] for row in rows]), strict=True)
        clear = [f"{row['symptom']} {words[sign]}" for row, sign in signs if sign]
        return listing(clear) if clear else "no clear drift"

    return (
        f"reference samples forecast {moves('forecast')}. The early outcome {at(group)}: "
        f"{moves('early_outcome')}. At the end: {moves('final_outcome')}."
    )
