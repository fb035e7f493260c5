"""Rows of JSON Lines or of a JSON array. No value's type is guessed."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.text import StreamedLines
from overopt.pipeline.progress import say_once

_DEEPEST = 32
# A list of rows, bare or as the first value of an object.
_LIST_OF_ROWS = re.compile(r'\s*(\[|\{\s*"(data|train|rows|pairs|examples|items)"\s*:\s*\[)')
_LAST_COMMA = re.compile(r",(?=\s*\]\s*\}?\s*\Z)")
# An escaped backslash, a whole surrogate pair, or, as the group, half of one.
_ESCAPES = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][\da-f]{2}))", re.IGNORECASE)
_BETWEEN_ROWS = re.compile(r"[\s,\0]*")
_CUT_BY_A_CRASH = re.compile(r"[^\n\0]*(\0|\Z)")  # a crash may leave NUL bytes in a file


def _without_repeats(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(fields)
    if len(row) < len(fields):
        raise ValueError("a field is given twice")
    return row


class _Number(str):
    """A bare number stays the text that was written: 42, not 42.0."""


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, object_pairs_hook=_without_repeats, strict=False
)


def with_numbers(value: Any) -> Any:
    """As `json.loads` would have given it, which is what a user's function expects."""
    if isinstance(value, dict):
        return {name: with_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    if not isinstance(value, _Number):
        return value
    return int(value) if value.lstrip("-").isdigit() and len(value) < 4000 else float(value)


def json_rows(
    file: Path, lines: Iterable[str], *, is_log: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each with its place, for messages. A log gives its values whole, and may be cut short."""
    if isinstance(lines, StreamedLines) and file.suffix.lower() != ".json":
        numbered = enumerate(map(_mended, lines), start=1)
        rows = (row for at, line in numbered for row in _stream(file, line, at, is_log))
    else:
        text = _mended("".join(lines))
        is_list = text.lstrip().startswith("[") if is_log else _LIST_OF_ROWS.match(text)
        rows = (row for row in (_array(file, text) if is_list else _stream(file, text, 1, is_log)))
    for place, row in rows:
        if _deeper_than(row, _DEEPEST):
            raise UserError(f"{place} nests over {_DEEPEST} deep, the limit.")
        yield place, row


def _mended(text: str) -> str:
    """A text that was cut within an emoji ends in half of it, which cannot be stored or printed."""
    return _ESCAPES.sub(lambda escape: "?" if escape[1] else escape[0], text)


def _array(file: Path, text: str) -> Iterator[tuple[str, Any]]:
    try:
        rows = _DECODER.decode(_LAST_COMMA.sub("", text))
    except (ValueError, RecursionError) as error:
        raise _invalid(f"{file}, line {getattr(error, 'lineno', 1)}", error) from None
    if isinstance(rows, dict):
        rows, *others = rows.values()
        if others:
            raise UserError(f"{file} holds more than its list of rows. Save that list alone.")
    return ((f"{file}, row {number}", row) for number, row in enumerate(rows, start=1))


def _stream(file: Path, text: str, line: int, is_log: bool) -> Iterator[tuple[str, Any]]:
    """One value after another, whether or not each keeps to its line."""
    start, end = 0, 0
    while (gap := _BETWEEN_ROWS.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            row, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if not (is_log and line > 1 and (cut := _CUT_BY_A_CRASH.match(text, start))):
                raise _invalid(f"{file}, line {line}", error) from None
            say_once(f"{file}, line {line} was never finished, so it is left out.")
            end = cut.end()
        else:
            yield f"{file}, line {line}", row


def _invalid(place: str, error: Exception) -> UserError:
    reason = (
        "it nests too deep" if isinstance(error, RecursionError) else getattr(error, "msg", error)
    )
    return UserError(
        f"{place} is not valid JSON ({reason}). Correct it; the file may be cut short."
    )


def _deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper_than(item, depth - 1) for item in inside)
