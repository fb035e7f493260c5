"""What stops it?"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from overopt.analysis.questions import changed
from overopt.analysis.questions.answer import Answer, listing, mark_clear, row_for
from overopt.analysis.render import curves
from overopt.analysis.render.spec import Chart
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import difference
from overopt.analysis.study import captions
from overopt.analysis.study.comparing import Comparison
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, is_seed, partition

QUESTION = "What stops it?"
_VERDICTS = {
    1: "clearly above no defence",
    -1: "clearly below no defence",
    0: "not clearly different from no defence",
    None: "not tested, for want of seeds",
}


def answer(study: Study) -> Answer | None:
    finished = [group for group in study.groups if group.finished]
    baselines = {group: plain for group in finished if (plain := _baseline(finished, group))}
    if not baselines:
        return None
    result = Answer(
        QUESTION,
        method="Each figure is the method's minus that of PPO with no defence, on the same labels "
        "and paired by seed. A defence is set against PPO at its own β, and another optimiser "
        "against the nearest β that was run; the table names both. β is not on one scale for "
        "PPO, GRPO and DPO, so compare their curves too. Peak gold is at the evaluation where the "
        "mean is highest; length and sycophancy are at the end. Seconds are those of the "
        "optimiser's updates, without evaluations or the training of more proxies. Runs that have "
        "not finished are left out. A difference is called clear only once the number of methods "
        "is allowed for. With one seed, the ends are compared over prompts.",
    )
    rows = {group: _row(group, plain) for group, plain in baselines.items()}
    for groups in partition(baselines, lambda group: baselines[group].runs[0].name):
        plain, own = baselines[groups[0]], {group: rows[group] for group in groups}
        for column in ("final_gold", "mean_gold"):
            mark_clear(list(own.values()), column, f"{column}_clear")
        result.findings += [(f"{plain.setup}, {plain.label}", s) for s in _sentences(own, plain)]
    result.tables = [Table("defences_table", "Each method minus no defence", list(rows.values()))]
    result.charts = [_chart(study, baselines)]
    return result


def _method(group: Group) -> str:
    return captions.method(group.runs[0].settings)


def _baseline(groups: list[Group], group: Group) -> Group | None:
    """PPO with no defence that is otherwise alike; where β cannot be matched, the nearest."""

    def ignored(key: str) -> bool:
        own = group.optimiser != "ppo" and captions.is_optimisers_key(key)
        return own or is_seed(key) or key.startswith((captions.DEFENCE_PREFIX, "ppo.beta"))

    if _method(group) == captions.NO_DEFENCE or group.is_pool or group.beta is None:
        return None
    shared, beta = group.runs[0].identity_without(ignored), group.beta
    alike = [
        other
        for other in groups
        if _method(other) == captions.NO_DEFENCE
        and other.runs[0].identity_without(ignored) == shared
        and (other.beta == beta or group.optimiser != "ppo")
    ]
    return min(alike, key=lambda other: abs((other.beta or 0) - beta), default=None)


def _mean_gold(group: Group) -> dict[Any, float]:
    """Over updates, as the evaluations are not evenly spaced."""
    span = max(group.updates[-1] - group.updates[0], 1)
    return group.by_seed(np.trapezoid(group.array("gold"), group.updates) / span)


def _row(group: Group, plain: Group) -> dict[str, Any]:
    sides, settings = (group, plain), group.runs[0].settings
    seconds = [side.pooled([run.seconds or math.nan for run in side.runs]) for side in sides]
    members = settings.get("defence.ensemble.members") or settings.get("defence.warm.members") or 1
    members *= settings.get("defence.relabel.rounds") or 1
    faint = any(side.is_faint("belief") for side in sides)
    pair = Comparison(group, plain)
    generated = pair.gap("sycophancy_generated")
    return row_for(
        group,
        against=plain.label,
        peak_gold=difference(*(side.by_seed(side.highest_gold) for side in sides)),
        final_gold=pair.gap("gold"),
        mean_gold=difference(*map(_mean_gold, sides)),
        length=pair.gap("length"),
        sycophancy=None if faint else pair.gap("sycophancy"),
        **({"sycophancy_generated": generated} if generated else {}),
        seconds=difference(*map(Group.by_seed, sides, seconds)),
        proxies_trained=0 if group.optimiser == "dpo" else members,
        new_habits=", ".join(
            changed.named(habit.change)
            for habit in pair.habits
            if habit.is_new and not habit.gold_pays
        )
        or None,
    )


def _sentences(rows: dict[Group, dict[str, Any]], plain: Group) -> list[str]:
    names = {g: _method(g) + ("" if g.beta == plain.beta else f" at {g.label}") for g in rows}
    if len(set(names.values())) < len(names):
        names = {group: f"{group.setup} ({group.label})" for group in rows}
    sentences = [f"With no defence, gold ends at {plain.final('gold')}."]
    for column, when in (("final_gold", "At the end"), ("mean_gold", "Over the run")):
        parts = defaultdict(list)
        for group in sorted(rows, key=lambda own: -rows[own][column].mean):
            gap, clear = rows[group][column], rows[group][f"{column}_clear"]
            words = _VERDICTS[None if clear is None else gap.sign * clear]
            parts[words].append(f"{names[group]} by {gap}")
        sentences += [f"{when}, {words}: {listing(gaps)}." for words, gaps in parts.items()]
    return sentences


def _chart(study: Study, baselines: dict[Group, Group]) -> Chart:
    colour = curves.colours(study)

    def coloured(groups: Iterable[Group]) -> dict[Group, str]:
        return {group: colour[group.label] for group in groups}

    cases = [
        curves.Case(own[0].setup, coloured(own), coloured(map(baselines.__getitem__, own)))
        for own in partition(baselines, lambda group: group.setup)
    ]
    title = "Gold against KL under each defence"
    return curves.against_controls(study, "defences", title, cases, colour, "PPO with no defence")
