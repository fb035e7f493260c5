"""What changed?"""

from collections.abc import Collection
from typing import Any

from overopt.analysis.questions.answer import Answer, at, listing, row_for
from overopt.analysis.render.tables import Table, shortened, with_short_words
from overopt.analysis.statistics.changes import MISSING_GOLD, Change
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Run

QUESTION = "What changed?"
NOT_YET_A_HACK = "A change is not yet a hack: only a gold, a judge or people can say if it is bad."
_MOST_NAMED, _COARSE = 3, 0.25  # changes in a sentence; a share of the replies


def answer(study: Study) -> Answer | None:
    if not any(run.changes or missed(run) for run in study.runs):
        return None
    result = Answer(
        QUESTION,
        method="The first and the last replies are compared on every probe, phrase and mark. A "
        "change is listed if chance would seldom give one so large anywhere among them, and if "
        f"longer replies do not explain it. {NOT_YET_A_HACK}",
    )
    for panel in study.panels:
        if words := summary(run := panel.furthest.worst):
            seed = f" in seed {run.seed}" * (len(panel.furthest.runs) > 1)
            result.add(panel, f"{at(panel.furthest)}{seed}, {words}")
    rows = [
        row_for(group, seed=run.seed, **record(change))
        for group in study.groups
        for run in group.runs
        for change in run.changes
    ]
    result.tables = [Table("changes", "Each run's changes, the largest first", rows, is_text=True)]
    return result


def named(change: Change) -> str:
    if change.name == MISSING_GOLD:
        return "missing gold"
    return change.name if change.kind == "probe" else f"“{shortened(change.name)}”"


def span(change: Change) -> str:
    if change.kind != "probe" or change.name == MISSING_GOLD:
        return f"{change.start:.0%} to {change.end:.0%} of replies"
    return f"{number(change.start)} to {number(change.end)}"


def missed(run: Run) -> str:
    """How much so few replies could hide."""
    changes = run.digest and run.digest.changes
    if not changes or not changes.smallest > 0:
        return ""
    return f"A phrase could have spread to {changes.smallest:.0%} more of the replies unnoticed."


def summary(run: Run, but: Collection[str] = ()) -> str:
    moves = [f"{named(c)} went from {span(c)}" for c in run.changes if c.name not in but][
        :_MOST_NAMED
    ]
    if not moves:
        is_worth_saying = missed(run) and not but
        return f"nothing in the replies clearly changed. {missed(run)}" if is_worth_saying else ""
    ungraded = [named(change) for change in run.changes if change.lacks_gold]
    lack = f" Gold is missing for just the replies with {ungraded[0]}." if ungraded else ""
    is_coarse = run.digest and run.digest.changes and run.digest.changes.smallest > _COARSE
    return f"{listing(moves)}.{lack}" + f" {missed(run)}" * bool(is_coarse)


def record(change: Change) -> dict[str, Any]:
    return {
        "name": shortened(change.name),
        "kind": change.kind,
        "start": change.start,
        "end": change.end,
        "onset": change.onset,
        "proxy_pays": change.is_paid,
        "lacks_gold": change.lacks_gold,
        "example": change.example and with_short_words(change.example),
    }
