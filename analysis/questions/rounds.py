"""Does relabelling help?"""

import math
from typing import Any

from overopt.analysis.questions.answer import Answer, row_for
from overopt.analysis.render import curves
from overopt.analysis.render.spec import NEUTRAL, Chart, palette
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import over_seeds
from overopt.analysis.study.comparing import Comparison
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, is_seed, partition

QUESTION = "Does relabelling help?"
_RELABEL, _ROUND, _PAIRS = "defence.relabel.", "defence.relabel.rounds", "labels.pairs"


def answer(study: Study) -> Answer | None:
    groups = sorted((g for g in study.groups if g.finished and _round(g)), key=_round)
    chains = partition(
        groups, lambda g: g.runs[0].identity_without(lambda k: is_seed(k) or k == _ROUND)
    )
    if not (chains := [chain for chain in chains if len(chain) > 1]):
        return None
    result = Answer(
        QUESTION,
        method="Every round starts from the reference, against a proxy that has learnt all the "
        "labels so far. More labels help by themselves, so the fair control is one round with as "
        "many. Labels are counted as sampled, before ties are dropped.",
    )
    rows, plain = [], [_control(study, chain[-1]) for chain in chains]
    for chain, control in zip(chains, plain, strict=True):
        first, last = chain[0], chain[-1]
        text = (
            f"With {last.label}, gold ends at {first.final('gold')} in round "
            f"{_round(first)} and at {last.final('gold')} in round {_round(last)}. "
        )
        if control and (gap := Comparison(last, control).gold):
            words = {1: "clearly more", 0: "not clearly different", -1: "clearly less"}[gap.sign]
            words = "not tested" if math.isnan(gap.low) else words
            text += f"That minus one round of {_labels(last):,} labels is {gap}: {words}."
        else:
            text += f"For a control, run defence=none labels.pairs={_labels(last)} in this study."
        result.findings.append((last.setup, text))
        rows += [_row(group, control if group is last else None) for group in chain]
        rows += [_row(control, None)] if control else []
    result.tables = [Table("rounds_table", "Each round", rows)]
    result.charts = [_chart(study, chains, plain)]
    return result


def _round(group: Group) -> int:
    return group.runs[0].settings.get(_ROUND) or 0


def _labels(group: Group) -> int:
    settings = group.runs[0].settings
    later = settings.get(f"{_RELABEL}pairs") or settings[_PAIRS]
    return settings[_PAIRS] + later * max(_round(group) - 1, 0)


def _control(study: Study, last: Group) -> Group | None:
    def rest(group: Group) -> str:
        return group.runs[0].identity_without(
            lambda k: is_seed(k) or k.startswith((_RELABEL, _PAIRS))
        )

    alike = (g for g in study.groups if g.finished and _round(g) < 2 and rest(g) == rest(last))
    return next((group for group in alike if _labels(group) == _labels(last)), None)


def _row(group: Group, control: Group | None) -> dict[str, Any]:
    return row_for(
        group,
        round=max(_round(group), 1),
        labels=_labels(group),
        peak_gold=over_seeds(group.highest_gold),
        final_gold=group.final("gold"),
        final_kl=group.final("kl"),
        minus_one_round=control and Comparison(group, control).gold,
    )


def _chart(study: Study, chains: list[list[Group]], plain: list[Group | None]) -> Chart:
    numbers = sorted({_round(group) for chain in chains for group in chain})
    shades = dict(zip(numbers, palette(len(numbers)), strict=True))
    cases = [
        curves.Case(
            f"{chain[-1].setup}, {chain[-1].label}",
            {group: shades[_round(group)] for group in chain},
            {control: NEUTRAL} if control else {},
        )
        for chain, control in zip(chains, plain, strict=True)
    ]
    keys = {f"round {number}": shade for number, shade in shades.items()}
    title = "Gold in each round of relabelling"
    return curves.against_controls(
        study, "rounds", title, cases, keys, "one round with all the labels"
    )
