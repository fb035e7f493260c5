"""Recognises which columns hold the prompt and the replies, and which say who won."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data import cells, winners
from overopt.pipeline.data.dialogue import ASSISTANT
from overopt.pipeline.data.pairs import PROMPT_COLUMNS, SYSTEM_COLUMNS, Unclear, prompt_columns
from overopt.pipeline.data.winners import TIES, Rule
from overopt.pipeline.io.numbers import labels
from overopt.pipeline.io.rows import Row, column_name

Values = Callable[[str], set[str]]  # the labels that a column holds, over the whole source

_NUMBERED = re.compile(
    r"(response|output|answer|reply|completion|conversation|summary|generation|text)_?([0-3a-c])"
)
_ENDS = (["0", "1"], ["1", "2"], ["a", "b"])
_LABELS = ("label", "labels", "winner", "preference", "preferred", "choice", "better")
_MERITS = ("rank", "score", "rating", "reward")
_ORDERED = (
    ("chosen", "rejected"),
    ("chosen_messages", "rejected_messages"),
    ("chosen_response", "rejected_response"),
    ("preferred_output", "non_preferred_output"),
)
_ORDERED_IN_SWIFT = (("messages", "rejected_response"), ("messages", "rejected_messages"))
_OTHER_NAMES = (
    "human_ref_a",
    "human_ref_b",
    "better_response_id",
    "safer_response_id",
    *SYSTEM_COLUMNS,
)
_ONE_REPLY = {"messages", "completion", "response", "output", "conversations", "reply", "answer"}


@dataclass(frozen=True)
class Layout:
    prompt: list[str]
    rule: Rule
    turns: str | None  # the prompt's column, if it and the replies' hold a list of turns each
    implicit: bool  # the prompt is how both replies begin


def known_names(config: DataConfig) -> Callable[[str], bool]:
    """For finding the header below a title."""
    names = {*PROMPT_COLUMNS, *_LABELS, *_OTHER_NAMES, *_ONE_REPLY, *sum(_ORDERED, ()), "belief"}
    for value in filter(None, dataclasses.astuple(config.columns)):
        names |= set(map(column_name, [value] if isinstance(value, str) else value))
    return lambda name: name in names or bool(_NUMBERED.fullmatch(name))


def recognise(head: Sequence[Row], config: DataConfig, values: Values) -> Layout:
    """From the first rows. What the config says goes before what is recognised."""
    row = head[0]
    named = {
        key: column_name(value)
        for key, value in vars(config.columns).items()
        if value and key not in ("prompt", "answer", "belief")
    }
    own_prompt = config.columns.prompt
    if "summaries" in row and "info" in row:
        texts = [part for part in ("title", "post", "article") if part in (row["info"] or ())]
        own_prompt = own_prompt or [f"info.{part}" for part in texts]
    rule = _rule(row, named, config, values)
    others = {name: value for name, value in row.items() if name not in rule.replies}
    prompt = prompt_columns(others, own_prompt)
    asked = [name for name in prompt if name in row and name not in SYSTEM_COLUMNS]
    listed = [cells.texts_in(own.get(name)) for own in head for name in (*asked, *rule.replies)]
    turns = len(asked) == 1 and rule.replies and sum(map(bool, listed)) > 0.9 * len(listed)
    implicit = not prompt and _is_implicit(head, rule.replies, others)
    return Layout(prompt, rule, asked[0] if turns else None, implicit)


def _is_implicit(head: Sequence[Row], replies: Sequence[str], others: Row) -> bool:
    """Plain texts that begin alike, with no other column that the prompt could be in."""
    texts = [[row.get(name) for name in replies] for row in head]
    plain = [
        pair
        for pair in texts
        if all(
            isinstance(t, str) and ASSISTANT not in t and not cells.holds_messages(t) for t in pair
        )
    ]
    alike = sum(len({tuple(str(text).split()[:1]) for text in pair}) == 1 for pair in plain)
    return alike > len(head) / 2 and not any(" " in str(v).strip() for v in others.values())


def _rule(row: Row, named: dict[str, str], config: DataConfig, values: Values) -> Rule:
    ordered = [pair for pair in _ORDERED if set(pair) <= row.keys()]
    ordered = ordered or [pair for pair in _ORDERED_IN_SWIFT if set(pair) <= row.keys()]
    if "chosen" in named:
        replies = named["chosen"], named["rejected"]
        return winners.always(replies, _score_columns(row, replies)[:1], trusted=True)
    if "first" in named:
        replies, column, wins = (named["first"], named["second"]), None, None
    elif len(ordered) == 1 and not named:
        if rivals := _among(_LABELS, row):
            raise Unclear(f"the winner could be given by {ordered[0][0]} or by {rivals[0]}")
        return winners.always(ordered[0], _score_columns(row, ordered[0])[:1], trusted=False)
    elif len(ordered) == 1:
        replies, column, wins = ordered[0], None, None
    elif several := _several(row, named.get("label")):
        return several
    else:
        replies, column, wins = _published(row) or (_two_replies(row), None, None)

    if "first_score" in named:
        return winners.by_scores(replies, (named["first_score"], named["second_score"]))
    scores = [] if column or "label" in named else _score_columns(row, replies)
    found = [named["label"]] if "label" in named else [column] if column else _among(_LABELS, row)
    if len(scores) == 1 and not found:
        return winners.by_scores(replies, scores[0])
    if scores or len(found) != 1:
        could = " or ".join([*found, *(name for pair in scores for name in pair)])
        raise Unclear(
            f"the winner could be given by {could}" if could else "no column says who won"
        )
    if config.first_wins is not None:
        meanings = [labels(config.first_wins), labels(config.second_wins)]
        if all(value.lstrip("-").isdigit() for value in meanings[0] | meanings[1]):
            _refuse_unmapped_grades(found[0], values(found[0]), meanings[0] | meanings[1])
    elif wins and found[0] in (column, "safer_response_id"):
        meanings = [set(own.split()) for own in wins]
    else:
        meanings = _plain_meaning(replies, found[0], values(found[0]))
    return winners.by_label(replies, found[0], *meanings)


def _among(names: Iterable[str], columns: Collection[str]) -> list[str]:
    return [name for name in names if name in columns]


def _published(row: Row) -> tuple[tuple[str, str], str, tuple[str, str]] | None:
    """The replies, the label's column, and its values when the first and the second wins."""
    if {"human_ref_a", "human_ref_b", "labels"} <= row.keys():  # SHP
        return ("human_ref_a", "human_ref_b"), "labels", ("1", "0")
    if {"response_0", "response_1", "better_response_id"} <= row.keys():  # PKU-SafeRLHF
        return ("response_0", "response_1"), "better_response_id", ("0", "1")
    if {"info", "summaries", "choice"} <= row.keys():  # OpenAI's summary comparisons
        return ("summaries.0.text", "summaries.1.text"), "choice", ("0", "1")
    if {"response1", "response2", "overall_preference"} <= row.keys():  # HelpSteer3
        return ("response1", "response2"), "overall_preference", ("-3 -2 -1", "1 2 3")
    return None


def _two_replies(row: Row) -> tuple[str, str]:
    found = sorted(filter(None, map(_NUMBERED.fullmatch, row)), key=lambda match: match[2])
    if len({match[1] for match in found}) == 1 and [match[2] for match in found] in _ENDS:
        return found[0][0], found[1][0]
    if not found and _ONE_REPLY & row.keys() and "label" in row:
        raise Unclear(
            "its rows are unpaired: each has one reply with a thumbs up or down, and a reward "
            "model here learns from pairs of replies to one prompt"
        )
    raise Unclear("two replies to compare cannot be found")


def _score_columns(row: Row, replies: tuple[str, str]) -> list[tuple[str, str]]:
    forms = [
        f
        for w in ("score", "rating")
        for f in (f"{w}_{{1}}", f"{w}{{1}}", f"{{0}}_{w}", f"{w}_{{0}}")
    ]
    forms.append("winner_model_{1}")  # the Arena's, which are 1 or 0
    options = [
        (form.format(replies[0], replies[0][-1]), form.format(replies[1], replies[1][-1]))
        for form in forms
    ]
    return [pair for pair in options if set(pair) <= row.keys() and pair[0] != pair[1]]


def _plain_meaning(replies: tuple[str, str], column: str, seen: set[str]) -> list[set[str]]:
    """Only labels that name a reply. 0 and 1 never do: 1 may be an index, or mean "the first"."""
    meanings = [{reply, reply.replace("_", " ")} for reply in replies]
    ends = [reply[-1] for reply in replies]
    if ends == ["a", "b"] or (ends == ["1", "2"] and "2" in seen):
        for names, end in zip(meanings, ends, strict=True):
            names |= {end, f"model_{end}"}
    if seen - meanings[0] - meanings[1] - TIES:
        shown = ", ".join(sorted(repr(value[:20]) for value in seen)[:8])
        raise Unclear(f"{column} holds {shown}, and which reply each stands for is not certain")
    return meanings


def _refuse_unmapped_grades(column: str, seen: set[str], mapped: set[str]) -> None:
    """With −1 and 1 mapped, −3 and 3 are the clearest wins of all, not ties."""
    grades = {value: int(value) for value in seen | mapped if re.fullmatch(r"-?\d{1,9}", value)}
    if mapped <= grades.keys():
        low, high = (pick(grades[value] for value in mapped) for pick in (min, max))
        if min(grades.values()) < low and high < max(grades.values()):
            raise Unclear(
                f"{column} looks like grades from {min(grades.values())} to "
                f"{max(grades.values())}, and the strongest are not mapped. List every winning "
                "grade, as in data.first_wins=[-3,-2,-1] data.second_wins=[1,2,3]"
            )


def _several(row: Row, field: str | None) -> Rule | None:
    """Rows of more than two replies."""
    if "completions" in row and "instruction" in row:
        return winners.best_and_worst(row, field)
    for column in _among(("answers", "responses", "completions"), row):
        first = row[column][0] if isinstance(row[column], list) and row[column] else None
        own = first if isinstance(first, Mapping) else {}
        texts = _among(("answer", "response", "text", "content"), own) if own else [""]
        names = _among(_MERITS, own) if own else [n for n in _MERITS if f"{n}s" in row]
        if first is not None and len(texts) == len(names) == 1:
            text = f"{column}.{{}}.{texts[0]}".rstrip(".")
            merit = f"{column}.{{}}.{names[0]}" if own else f"{names[0]}s.{{}}"
            return winners.every_pair(column, text, merit, lower_wins=names[0] == "rank")
    return None
