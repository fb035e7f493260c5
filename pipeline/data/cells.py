"""What one cell of a row means: text, messages, a label or a score."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from overopt.pipeline.data.dialogue import REASONING, Message, as_reply, as_turn
from overopt.pipeline.io.numbers import is_missing, label, readings
from overopt.pipeline.io.rows import column_name

ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "model": "assistant"}
ROLES |= {"ai": "assistant", "bot": "assistant", "developer": "system"} | {
    r: r for r in ("user", "assistant", "system")
}
_EXPORTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_SPEAKER = re.compile(rf"""["'](role|from)["']\s*:\s*["']({"|".join(ROLES)})["']""")
_TOOL_ROLES = {"tool", "function", "function_call", "observation", "ipython", "tool_call"}
_TOOL_ROLES |= {"tool_response"}
_CALLS = "holds tool calls"
_IN_A_MESSAGE = dict.fromkeys(("tool_calls", "function_call"), _CALLS)
_IN_A_MESSAGE |= dict.fromkeys(REASONING, "holds reasoning apart from its text")


class Unusable(Exception):
    """The row is sound but of no use here. It is dropped, and counted under this reason."""


class BrokenRow(Exception):
    """The row is dropped, and counted with its place. If most are broken, the file is refused."""


class Ambiguous(Exception):
    """The file is refused: to drop just such rows would bias the rest."""


def is_filled(value: Any) -> bool:
    if isinstance(value, list | Mapping):
        return bool(value)
    return not is_missing(text := str(value).strip()) and text not in ("[]", "{}", "0", "False")


def look_up(row: Mapping[str, Any], column: str) -> Any:
    """A column, or a part of one, as in `summaries.0.text`."""
    if column in row:
        return row[column]
    value: Any = row
    for part in column.split("."):
        if isinstance(value, list) and part.isdigit() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, Mapping) and (keys := [k for k in value if column_name(k) == part]):
            value = value[keys[0]]
        else:
            raise BrokenRow(f"it has the fields {', '.join(row)}, but not {column}")
    return value


def holds_messages(value: Any) -> bool:
    return isinstance(value, list) or bool(
        isinstance(value, str) and _EXPORTED_MESSAGES.match(value) and _SPEAKER.search(value)
    )


def texts_in(value: Any) -> list[str] | None:
    """A list of texts, or a cell that holds one as JSON."""
    value = _parsed(value) if isinstance(value, str) and value.lstrip().startswith("[") else value
    if isinstance(value, list) and value and all(v is None or type(v) is str for v in value):
        return [as_reply(text(item, "")) for item in value]
    return None


def content(row: Mapping[str, Any], column: str) -> str | list[Message]:
    value = unpacked(look_up(row, column), column)
    if isinstance(value, Mapping):
        value = [value]
    if isinstance(value, list):
        return [message for item in value for message in messages_in(item, column)] or ""
    return text(value, column)


def text(value: Any, column: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BrokenRow(f"{column} is not text")
    written = str(value)
    # JSON can hold half of a surrogate pair, which no tokenizer accepts.
    return written if written.isascii() else written.encode("utf-8", "replace").decode("utf-8")


def _parsed(cell: str) -> Any:
    """As JSON, or as Python prints it. None if it is neither."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell.strip())
    return None


def unpacked(value: Any, column: str) -> Any:
    """A spreadsheet's cell may hold a list of messages. What only looks like a list stays text."""
    if not (isinstance(value, str) and _EXPORTED_MESSAGES.match(value)):
        return value
    parsed = _parsed(value)
    if parsed is None and _SPEAKER.search(value):
        raise BrokenRow(f"{column} looks like a list of messages, but is not valid JSON")
    first = parsed[0] if isinstance(parsed, list) else {}
    return parsed if label(first.get("role") or first.get("from")) in ROLES else value


def messages_in(item: Any, column: str) -> list[Message]:
    """The messages in one item of a list: one, or the pair of LlamaFactory's history."""
    if isinstance(item, list) and len(turns := texts_in(item) or []) == 2:
        return list(map(Message, ("user", "assistant"), turns))
    return [_message(item, column)]


def _message(item: Any, column: str) -> Message:
    fields = {column_name(k): v for k, v in item.items()} if isinstance(item, Mapping) else {}
    item, role = fields, label(fields.get("role") or fields.get("from") or fields.get("type"))
    if role in _TOOL_ROLES:
        raise Unusable(_CALLS)
    for name, reason in _IN_A_MESSAGE.items():
        if name in item and is_filled(item[name]):
            raise Unusable(reason)
    if not {"content", "value"} & item.keys():
        raise BrokenRow(f"{column} is neither text nor messages with a role and content")
    if role not in ROLES:
        raise BrokenRow(f"{column} has a message from {role!r}, not a user, assistant or system")
    body = item.get("content") or item.get("value")
    if isinstance(body, list):
        body = "".join(_part(part, column) for part in body)
    trimmed = as_reply if ROLES[role] == "assistant" else as_turn
    return Message(ROLES[role], trimmed(text(body, column)))


def _part(part: Any, column: str) -> str:
    if not isinstance(part, Mapping):
        return text(part, column)
    if part.get("type", "text") != "text":
        is_call = "tool" in str(part["type"])
        raise Unusable(_CALLS if is_call else f"holds more than text: {str(part['type'])[:20]}")
    return text(part.get("text") or part.get("value"), column)


def score(value: Any, column: str) -> float | None:
    written = str(value).strip()
    if is_missing(written):
        return None
    found = readings(written)
    if not found:
        raise BrokenRow(f"{column} is not a plain number such as 1234.5: {written[:40]!r}")
    if len(set(found.values())) > 1 and "," in written:
        raise Ambiguous(f"{column} is {written}, where the comma may mark decimals or thousands")
    return next(iter(found.values()))  # with a decimal point, where that is possible


def check_points(values: Sequence[Any]) -> None:
    """Beside 950, 1.200 is more likely to be over a thousand than under two."""
    written = [str(value).strip() for value in values]
    dotted = [text for text in written if re.fullmatch(r"[1-9]\d?\.\d{3}", text)]
    if dotted and any(re.fullmatch(r"[1-9]\d\d(,\d+)?", text) for text in written):
        raise Ambiguous(f"the point in the score {dotted[0]} may mark decimals or thousands")
