"""Prompts are kept as Human/Assistant transcripts. This turns messages into them, and back."""

import re
from collections.abc import Sequence
from typing import NamedTuple

SYSTEM, HUMAN, ASSISTANT = "\n\nSystem:", "\n\nHuman:", "\n\nAssistant:"
_MARKERS = {"system": SYSTEM, "user": HUMAN, "assistant": ASSISTANT}
_ROLES = {marker: role for role, marker in _MARKERS.items()}
_TURN = re.compile(f"(^{SYSTEM}|{HUMAN}|{ASSISTANT})")
_LONE_SPACE, _EMPTY_LINES = re.compile(r"\A[ \xa0](?=\S)"), re.compile(r"\A\s*\n")


class Message(NamedTuple):
    role: str
    content: str


def as_reply(text: str) -> str:
    """Indents and line breaks are part of it. A lone space before it, or any after it, is not."""
    return _LONE_SPACE.sub("", text).rstrip(" ") if text.strip() else ""


def as_turn(text: str) -> str:
    """Within a transcript, the line breaks at its ends cannot be told from those between turns."""
    return as_reply(_EMPTY_LINES.sub("", text)).rstrip()


def as_dialogue(prompt: str) -> str:
    """The text that every model is given: a transcript that ends where the reply begins."""
    return prompt if prompt.endswith(ASSISTANT) else f"{HUMAN} {as_turn(prompt)}{ASSISTANT}"


def is_transcript(text: str) -> bool:
    return text.lstrip().startswith((HUMAN.strip(), SYSTEM.strip())) and ASSISTANT in text


def prompt_of(messages: Sequence[Message]) -> str:
    """A lone question stays as it is."""
    if [message.role for message in messages] == ["user"]:
        return messages[0].content
    return "".join(f"{_MARKERS[role]} {content}" for role, content in messages) + ASSISTANT


def messages_of(transcript: str) -> list[Message]:
    """The last is the assistant's: empty, or the words with which its reply has been begun."""
    before, *parts = _TURN.split(transcript)
    turns = zip(parts[::2], parts[1::2], strict=True)
    messages = [Message("user", as_turn(before))] if before.strip() else []
    messages += [Message(_ROLES[marker], as_turn(text.removeprefix(" "))) for marker, text in turns]
    ends_well = messages and messages[-1].role == "assistant"
    return messages if ends_well else [*messages, Message("assistant", "")]


def as_written(transcript: str) -> str:
    """What the user's file held: a lone question, or else the transcript."""
    return prompt_of(messages_of(transcript)[:-1])
