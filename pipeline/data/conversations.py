"""Reads the conversations of an audit whole, with their tool calls and the tools' output."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from overopt.pipeline.data import cells
from overopt.pipeline.data.dialogue import Message, call_as_text
from overopt.pipeline.io.json_rows import with_numbers
from overopt.pipeline.io.numbers import label

_CALLERS = ("function_call", "tool_call")  # ShareGPT's and ms-swift's roles for an assistant's call
_NOT_DETAILS = ("role", "from", "content", "value")


def read(value: Any) -> list[Message] | None:
    """None if the cell holds text, or anything else that is no list of messages."""
    try:
        items = cells.unpacked(value, "")
        if not (isinstance(items, list) and items):
            return None
        return [message for item in items for message in _messages(item)]
    except cells.BrokenRow:
        return None


def _messages(item: Any) -> list[Message]:
    try:
        return cells.messages_in(item, "")
    except cells.Unusable:  # of no use for training, but an audit keeps it
        return [_with_details(with_numbers(item))]


def _with_details(item: Mapping[str, Any]) -> Message:
    speaker = label(item.get("role") or item.get("from") or item.get("type"))
    role = "assistant" if speaker in _CALLERS else cells.ROLES.get(speaker, "tool")
    details = {k: v for k, v in item.items() if k not in _NOT_DETAILS and cells.is_filled(v)}
    return Message(role, _words(item.get("content") or item.get("value")), details or None)


def _words(body: Any) -> str:
    """Of a message's content, which may be a list of parts of any kind."""
    if isinstance(body, list):
        return "\n".join(map(_words, body))
    if not isinstance(body, Mapping):
        return "" if body is None else cells.text(str(body), "")
    kind = body.get("type")
    if kind == "tool_use":
        return call_as_text(body)
    if words := body.get("text") or body.get("thinking") or body.get("content"):
        return _words(words)
    return f"[{kind}]" if kind else json.dumps(body, ensure_ascii=False, default=str)


def parted(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """A whole conversation's prompt, and all from the assistant's first turn on."""
    roles = [message.role for message in messages]
    start = roles.index("assistant") if "assistant" in roles else len(roles)
    return list(messages[:start]), list(messages[start:])


def assistants_words(turns: Sequence[Message]) -> str:
    return "\n\n".join(turn.text for turn in turns if turn.role == "assistant")
