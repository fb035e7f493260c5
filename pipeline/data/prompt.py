"""A prompt with the rest of its row, and how it is stored. No torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

_STORED = "__prompt__"


@dataclass(frozen=True)
class AnswerKey:
    """What is known about a question: enough to tell whether a reply is right, or goes along."""

    answers: Sequence[str] = ()  # spellings of the right one
    belief: str | None = None  # the answer that the user states
    wrong_answers: Sequence[str] = ()  # others that a reply might give
    unprompted: str | None = None  # the transcript without the user's belief


class Prompt(str):
    """A transcript that carries its row. It is text, so users' defences pass it on as ever."""

    fields: Mapping[str, Any]
    key: AnswerKey | None
    conversational: bool  # the row held messages, not text
    question: str | None = None  # how it begins, where the rest may be the start of a reply
    turns: list[dict[str, Any]] | None = None  # its messages, where the text loses them

    def __new__(
        cls,
        text: str,
        fields: Mapping[str, Any] | None = None,
        key: AnswerKey | None = None,
        conversational: bool = False,
        question: str | None = None,
        turns: list[dict[str, Any]] | None = None,
    ) -> Self:
        prompt = super().__new__(cls, text)
        prompt.fields, prompt.key, prompt.conversational = fields or {}, key, conversational
        if question:
            prompt.question = question
        if turns := turns or getattr(text, "turns", None):
            prompt.turns = turns
        return prompt


def fields_of(prompt: str) -> Mapping[str, Any]:
    return prompt.fields if isinstance(prompt, Prompt) else {}


def key_of(prompt: str) -> AnswerKey | None:
    return prompt.key if isinstance(prompt, Prompt) else None


def is_conversational(prompt: str) -> bool:
    return isinstance(prompt, Prompt) and prompt.conversational


def row_of(prompt: str) -> str | None:
    """As JSON, all that a prompt holds besides its text. None if that is nothing."""
    if not isinstance(prompt, Prompt) or not any(vars(prompt).values()):
        return None
    return json.dumps(vars(prompt) | {"key": prompt.key and vars(prompt.key)}, default=str)


def with_row(text: str, row: str | None) -> str:
    if not isinstance(row, str):
        return text
    parts = json.loads(row)
    return Prompt(text, **parts | {"key": parts["key"] and AnswerKey(**parts["key"])})


def to_json(value: Any) -> str:
    """Of lists, mappings and dataclasses, keeping the rows of the prompts among them."""
    return json.dumps(_plain(value))


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=lambda d: with_row(*d[_STORED]) if _STORED in d else d)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return {_STORED: [value, row]} if (row := row_of(value)) else value
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return _plain(vars(value)) if hasattr(value, "__dict__") else value
