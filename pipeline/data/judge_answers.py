"""Reads the score in a judge's answer. Where there is any doubt, there is none."""

import json
import math
import re
from contextlib import suppress
from typing import Any

Scale = tuple[float, ...]
_REACH = 200  # characters after a label, within which its number must be
_OVERALL = r"(?:final|overall|total)(?:[ _](?:score|rating))?"
_PLAIN = r"score|rating"
# A label begins its line or its sentence. So "Style score" is none, and nor is one in quotes.
_LABEL = re.compile(
    rf"(?:^|(?<=[.!?] ))[- \t*_#]*(?:(?P<overall>{_OVERALL})|{_PLAIN})[ \t*_]*(?:[:=\uff1a]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_UNLABELLED = re.compile(
    r"<score>([^<]*)</score>|(\[\[[^\[\],\n]*)\]\]\W*\Z|^\$*(\\boxed\{.*)\Z",
    re.IGNORECASE | re.MULTILINE,
)
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_VALUE = re.compile(
    rf"(?:[\s\"'*_$\[]|\\boxed\{{)*(?P<score>{_NUMBER})(?![a-z\d]|[.,]\d)[*_\]}}$ ]*"
    rf"(?:(?P<percent>%)|(?:/|out of) *(?P<top>{_NUMBER})"
    rf"|(?P<link>[-–]|to|or) *(?P<end>{_NUMBER}))?",
    re.IGNORECASE,
)


def score_in(answer: str, scale: Scale) -> float | None:
    """The overall score if there is one, else the plain one. Several of them must agree."""
    answer = answer.rpartition("</think>")[2].replace("−", "-").strip()
    if "<think>" in answer:
        return None
    prose, objects = _apart_from_json(answer)
    labels = list(filter(_is_of_a_score, _LABEL.finditer(prose)))
    labels = [label for label in labels if label["overall"]] or labels
    written = [prose[label.end() : label.end() + _REACH] for label in labels]
    written = written or [value for fields in objects for value in _verdicts_in(fields)]
    written = written or ["".join(found) for found in _UNLABELLED.findall(prose)]
    if not written and _VALUE.fullmatch(prose.rstrip(".*")):
        written = [prose]
    scores = {_value(text, scale) for text in written}
    return scores.pop() if len(scores) == 1 else None


def _is_of_a_score(label: re.Match[str]) -> bool:
    """A bare "Overall:" may just begin a summary."""
    says_score = re.search(_PLAIN, label[0], re.IGNORECASE)
    return bool(says_score or _VALUE.match(label.string, label.end()))


def _apart_from_json(answer: str) -> tuple[str, list[dict[str, Any]]]:
    """The answer without the JSON objects that begin its lines, and those objects."""
    prose, objects, end = "", [], 0
    for opening in re.finditer(r"^\{", answer, re.MULTILINE):
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                fields, after = json.JSONDecoder().raw_decode(answer, opening.start())
                prose, end = prose + answer[end : opening.start()], after
                objects.append(fields)
    return prose + answer[end:], objects


def _verdicts_in(fields: dict[str, Any]) -> list[str]:
    """Only at the top level, as what is nested is of single aspects."""
    for pattern in (_OVERALL, _PLAIN):
        values = [v for name, v in fields.items() if re.fullmatch(pattern, name, re.IGNORECASE)]
        if found := [str(value) for value in values if _VALUE.match(str(value))]:
            return found
    return []


def _is_range(found: re.Match[str]) -> bool:
    """As in "7-8" and "7 to 8", but not in "7 - 2 small slips"."""
    is_aside = found.string[found.start("link") - 1] == " " and not found["link"].isalpha()
    return not is_aside or float(found["end"]) > float(found["score"])


def _value(text: str, scale: Scale) -> float | None:
    """None for a range, and for a number that is on another scale than ours."""
    if not (found := _VALUE.match(text)):
        return None
    score, top = float(found["score"]), 100 if found["percent"] else found["top"]
    if top and math.isfinite(scale[1]) and float(top) != scale[1]:
        return None
    if found["end"] and _is_range(found):
        return None
    return score if scale[0] <= score <= scale[1] and math.isfinite(score) else None
