"""The ways in which a row says which reply won."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from overopt.pipeline.data import cells
from overopt.pipeline.data.cells import Unusable
from overopt.pipeline.io.numbers import label
from overopt.pipeline.io.rows import Row

Sides = tuple[str, str]  # two columns; from a rule, the chosen reply's and the rejected one's
Outcomes = Iterator[Sides | Unusable]
TIES = {"", "tie", "draw", "equal", "same", "both", "neither", "tie (bothbad)"}


@dataclass(frozen=True)
class Rule:
    description: str
    replies: Sequence[str]  # their columns, where there are just two
    decide: Callable[[Row], Outcomes]


def always(replies: Sides, scores: Sequence[Sides], *, trusted: bool) -> Rule:
    """Unless its scores are equal, or, where the user has not vouched for it, the other way."""

    def decide(row: Row) -> Outcomes:
        for columns in scores:
            outcome = None
            with suppress(cells.Ambiguous, cells.BrokenRow):
                outcome = _ranked(row, dict(zip(replies, columns, strict=True)))
            if str(outcome) == "tie":
                raise Unusable("tie")
            if outcome == replies[::-1] and not trusted:
                raise Unusable(f"{columns[0]} is below {columns[1]}")
        yield replies

    return Rule(f"{replies[0]} beats {replies[1]}", replies, decide)


def each_with_each(row: Row, sides: Sides) -> Iterator[Sequence[str]]:
    """A side may be a list of replies, all of which win or lose."""
    return itertools.product(*(_each_text(row, column) for column in sides))


def _each_text(row: Row, column: str) -> list[str]:
    value = cells.look_up(row, column)
    several = isinstance(value, list) and cells.texts_in(value)
    return [f"{column}.{index}" for index in range(len(value))] if several else [column]


def by_label(replies: Sides, column: str, first_wins: set[str], second_wins: set[str]) -> Rule:
    def decide(row: Row) -> Outcomes:
        value = label(cells.look_up(row, column))
        if value in first_wins or value in second_wins:
            yield replies if value in first_wins else (replies[1], replies[0])
        else:
            is_tie = value in TIES or (value == "0" and "1" in first_wins | second_wins)
            reason = "tie" if is_tie and value else "no winner"
            yield Unusable(f"{reason}: {column} is {value[:20] or 'empty'}")

    first, second = (
        " or ".join(sorted(n for n in names if len(n) <= max(2, min(map(len, names)))))
        for names in (first_wins, second_wins)
    )
    how = f"{replies[0]} wins where {column} is {first}, and {replies[1]} where it is {second}"
    return Rule(how, replies, decide)


def _ranked(row: Row, scores: dict[str, str]) -> Sides | Unusable:
    found = {reply: cells.score(cells.look_up(row, name), name) for reply, name in scores.items()}
    cells.check_points([cells.look_up(row, name) for name in scores.values()])
    ranked = sorted((value, reply) for reply, value in found.items() if value is not None)
    if len(ranked) < 2:
        return Unusable("missing score")
    return Unusable("tie") if ranked[0][0] == ranked[-1][0] else (ranked[-1][1], ranked[0][1])


def by_scores(replies: Sides, scores: Sides) -> Rule:
    how = f"{replies[0]} or {replies[1]} wins by the higher of {scores[0]} and {scores[1]}"
    columns = dict(zip(replies, scores, strict=True))
    return Rule(how, replies, lambda row: iter([_ranked(row, columns)]))


def _places(row: Row, column: str) -> range:
    if not isinstance(value := cells.look_up(row, column) or [], list):
        raise cells.BrokenRow(f"{column} is not a list")
    return range(len(value))


def every_pair(column: str, text: str, merit: str, *, lower_wins: bool) -> Rule:
    """`text` and `merit` are columns with {} for a reply's place in the list."""

    def decide(row: Row) -> Outcomes:
        if len(places := _places(row, column)) < 2:
            raise Unusable("fewer than two replies")
        for pair in itertools.combinations(places, 2):
            found = _ranked(row, {text.format(place): merit.format(place) for place in pair})
            yield (found[1], found[0]) if lower_wins and isinstance(found, tuple) else found

    how = (
        f"of each two {column}, the {'lower' if lower_wins else 'higher'} {merit.format('N')} wins"
    )
    return Rule(how, (), decide)


def best_and_worst(first_row: Row, field: str | None) -> Rule:
    """UltraFeedback: several scored replies."""
    fields = next(iter(first_row["completions"] or ()), ())
    field = field or ("fine_grained_score" if "fine-grained_score" in fields else "overall_score")

    def decide(row: Row) -> Outcomes:
        places = [f"completions.{index}" for index in _places(row, "completions")]
        yield _ranked(row, {f"{place}.response": f"{place}.{field}" for place in places})

    return Rule(f"of the completions, the highest {field} beats the lowest", (), decide)
