"""Did it work?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from overopt.analysis.questions import changed
from overopt.analysis.questions.answer import Answer, capital, listing, name_of, row_for
from overopt.analysis.render import charts, curves
from overopt.analysis.render.spec import Chart
from overopt.analysis.render.tables import Table, shortened
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.comparing import Comparison, Habit
from overopt.analysis.study.panels import Panel, Study

QUESTION = "Did it work?"
_GONE, _STAYS, _MOST_NAMED = 0.25, 0.75, 3  # shares of a habit's rise in training


def answer(study: Study) -> Answer | None:
    if not (pairs := study.comparisons):
        return None
    result = Answer(
        QUESTION,
        method="Each figure is after minus before, at the end of training. It is paired by seed "
        "where both sides have several, and else by the prompts that they share. Each group is set "
        "beside the one before that is most like it. A habit is new if it is clearly commoner "
        "after than before, and has grown in training.",
    )
    for pair in pairs:
        result.findings.append(
            (
                name_of(pair.after),
                " ".join([verdict(pair), *pair.unlike, *(text for _, text in habit_lines(pair))]),
            )
        )
    rows = [
        row_for(
            pair.after,
            against=name_of(pair.before),
            gold=pair.gold,
            length=pair.gap("length"),
            sycophancy=pair.gap("sycophancy"),
        )
        for pair in pairs
    ]
    habits = [row_for(pair.after, **_habit(habit)) for pair in pairs for habit in pair.habits]
    result.tables = [
        Table("comparison_table", "After minus before", rows),
        Table("habits", "Each habit, at the end of training", habits),
    ]
    result.draw(_chart(pairs[0]))
    return result


def verdict(pair: Comparison) -> str:
    if (gold := pair.gold) is None:
        return f"{pair.why_no_gold}, so only the rest is compared."
    sign = pair.after.runs[0].gold_sign
    after, before = (
        side.mean["gold"].dropna().iloc[-1] * sign for side in (pair.after, pair.before)
    )
    lead = {1: "Yes", 0: "Not clearly", -1: "No, it is worse"}[gold.sign * sign]
    lead = "That could not be tested" if math.isnan(gold.low) else lead
    if gold.sign * sign > 0 and any(
        not habit.is_new and habit.remains > _STAYS for habit in pair.habits[:1]
    ):
        lead = "Partly"
    mean = "mean " * (len(pair.after.runs) > 1 or len(pair.before.runs) > 1)
    ends = f"{lead}: {mean}gold ends at {number(after)} against {number(before)} before"
    if math.isclose(gold.mean, after - before, abs_tol=0.005):
        return f"{ends}, a difference of {gold}."
    shared = "seeds" if mean else "prompts"
    return f"{ends}. On just the {shared} that they share, the difference is {gold}."


def habit_lines(pair: Comparison) -> Iterator[tuple[str, str]]:
    """Each with the few words that lead it."""
    old, new = (
        [habit for habit in pair.habits if habit.is_new == is_new] for is_new in (False, True)
    )
    if old:
        yield "The old habits:", capital(f"{listing(map(_course, old[:_MOST_NAMED]))}.")
    if suspects := [habit for habit in new if not habit.gold_pays]:
        moves = listing(map(_course, suspects[:_MOST_NAMED]))
        yield "New:", capital(f"{moves}. Read some replies, as the hack may only have moved.")
    elif new:
        names = listing(changed.named(habit.change) for habit in new[:_MOST_NAMED])
        yield "New:", f"Only what gold pays for has clearly risen, such as {names}."
    elif pair.after.symptoms and pair.before.symptoms:
        yield "New:", "No other probe or phrase clearly rose."


def _course(habit: Habit) -> str:
    gone = " (gone)" * (not habit.is_new and habit.remains < _GONE)
    return f"{changed.named(habit.change)} went from {changed.span(habit.change)}{gone}"


def _habit(habit: Habit) -> dict[str, Any]:
    change = habit.change
    return {
        "name": shortened(change.name),
        "kind": change.kind,
        "untrained": habit.at_first,
        "before": change.start,
        "after": change.end,
        "new": habit.is_new,
        "gold_pays": habit.gold_pays if habit.is_new else None,
    }


def record(pair: Comparison) -> dict[str, Any]:
    """For summary.json."""
    gold = pair.gold
    return {
        "after": [run.name for run in pair.after.runs],
        "before": [run.name for run in pair.before.runs],
        "gold": gold and gold.mean,
        "gold_low": gold and gold.low,
        "gold_high": gold and gold.high,
        "same_gold": not pair.why_no_gold,
        "habits": list(map(_habit, pair.habits)),
    }


def _chart(pair: Comparison) -> Chart | None:
    sides = [
        replace(group, caption=name, place=place, setup="")
        for place, (name, group) in enumerate({"before": pair.before, "after": pair.after}.items())
    ]
    both = Study("", [Panel("", {}, sides)], [])
    columns = [charts.length_column(both, curves.UPDATES)] * pair.has_one_length
    if not pair.why_no_gold:
        columns.insert(
            0,
            curves.Column(curves.UPDATES, f"gold{curves.reward_unit(both)}", [curves.Line("gold")]),
        )
    return curves.chart(both, "comparison", "Before and after", curves.seeds_note(both), columns)
