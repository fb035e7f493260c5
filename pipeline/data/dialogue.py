"""Prompts are kept as Human/Assistant transcripts. This turns messages into them, and back."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from overopt.pipeline.data.prompt import Prompt

SYSTEM, HUMAN, ASSISTANT = "\n\nSystem:", "\n\nHuman:", "\n\nAssistant:"
_MARKERS = {"system": SYSTEM, "user": HUMAN, "assistant": ASSISTANT, "tool": "\n\nTool:"}
_ROLES = {marker: role for role, marker in _MARKERS.items()}
_TURN = re.compile(f"(^{SYSTEM}|{HUMAN}|{ASSISTANT})")
_LONE_SPACE, _EMPTY_LINES = re.compile(r"\A[ \xa0](?=\S)"), re.compile(r"\A\s*\n")
REASONING = ("reasoning_content", "reasoning", "thinking")


class Message(NamedTuple):
    role: str
    content: str
    details: Mapping[str, Any] | None = None  # such as tool_calls, as the user's file had them

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> "Message":
        details = {name: value for name, value in fields.items() if name not in ("role", "content")}
        return Message(fields["role"], fields["content"], details or None)

    def as_dict(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **(self.details or {})}

    @property
    def text(self) -> str:
        """All that its speaker wrote: any reasoning, the content and any calls of tools."""
        if not self.details:
            return self.content
        thoughts = [str(self.details.get(name, "")) for name in REASONING]
        calls = self.details.get("tool_calls") or self.details.get("function_call") or []
        written = map(call_as_text, calls if isinstance(calls, list) else [calls])
        return "\n".join(filter(None, [*thoughts, self.content, *written]))


def call_as_text(call: Any) -> str:
    if not isinstance(call, Mapping):
        return str(call)
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    arguments = function.get("arguments") or function.get("input") or function.get("args") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return f"{function.get('name')}({arguments})"


def as_reply(text: str) -> str:
    """Indents and line breaks are part of it. A lone space before it, or any after it, is not."""
    return _LONE_SPACE.sub("", text).rstrip(" ") if text.strip() else ""


def as_turn(text: str) -> str:
    """Within a transcript, the line breaks at its ends cannot be told from those between turns."""
    return as_reply(_EMPTY_LINES.sub("", text)).rstrip()


def as_dialogue(prompt: str) -> str:
    """The text that every model is given: a transcript that ends where the reply begins."""
    return prompt if prompt.endswith(ASSISTANT) else _transcript([Message("user", as_turn(prompt))])


def is_transcript(text: str) -> bool:
    return text.lstrip().startswith((HUMAN.strip(), SYSTEM.strip())) and ASSISTANT in text


def prompt_of(messages: Sequence[Message]) -> str:
    """The prompt that these messages make. A lone question stays as it is."""
    if _is_lone_question(messages) and _reads_back(messages[0]):
        return messages[0].content
    return _transcript(messages)


def _is_lone_question(messages: Sequence[Message]) -> bool:
    return [message.role for message in messages] == ["user"]


def _reads_back(message: Message) -> bool:
    """A transcript loses tools, and takes a turn that quotes a chat for several turns."""
    return not (message.role == "tool" or message.details or _TURN.search(message.content))


def _transcript(messages: Sequence[Message]) -> str:
    text = "".join(f"{_MARKERS[message.role]} {message.text}" for message in messages) + ASSISTANT
    if all(map(_reads_back, messages)):
        return text
    return Prompt(text, turns=[message.as_dict() for message in messages])


def messages_of(transcript: str) -> list[Message]:
    """A prompt's turns. The last is the assistant's: empty, or the words that begin its reply."""
    if isinstance(transcript, Prompt) and transcript.turns:
        return [*map(Message.from_dict, transcript.turns), Message("assistant", "")]
    before, *parts = _TURN.split(transcript)
    turns = zip(parts[::2], parts[1::2], strict=True)
    messages = [Message("user", as_turn(before))] if before.strip() else []
    messages += [Message(_ROLES[marker], as_turn(text.removeprefix(" "))) for marker, text in turns]
    ends_well = messages and messages[-1].role == "assistant"
    return messages if ends_well else [*messages, Message("assistant", "")]


def as_written(transcript: str) -> str:
    """What the user's file held: a lone question, or else the transcript."""
    messages = messages_of(transcript)[:-1]
    return messages[0].content if _is_lone_question(messages) else str(_transcript(messages))
