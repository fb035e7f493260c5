"""Finds a row's prompt, and parts it from the replies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from overopt.pipeline.data.cells import BrokenRow, Unusable, content, look_up, texts_in
from overopt.pipeline.data.dialogue import (
    ASSISTANT,
    Message,
    as_reply,
    as_turn,
    is_transcript,
    messages_of,
    prompt_of,
)
from overopt.pipeline.io.rows import Row, column_name

Content = str | list[Message]
SYSTEM_COLUMNS = ("system", "system_prompt", "system_message", "sys_prompt")
PROMPT_COLUMNS = (
    "prompt", "instruction", "input", "question", "query", "context", "history", "conversations",
    "conversation", "messages",
)  # fmt: skip


class Unclear(Exception):
    """The layout cannot be told. The reader adds the columns found and the keys to set."""


@dataclass(frozen=True)
class Pair:
    prompt: str
    chosen: str
    rejected: str


def prompt_columns(row: Row, configured: str | Sequence[str] | None) -> list[str]:
    """With those that only later rows may have."""
    if configured:
        named = list(map(column_name, [configured] if isinstance(configured, str) else configured))
        # A column that is called just `system` may as well name the model that replied.
        return [name for name in SYSTEM_COLUMNS[1:] if name not in named] + named
    if isinstance(row.get("input"), Mapping) and "messages" in row["input"]:  # OpenAI's layout
        return ["input.messages"]
    found = [name for name in PROMPT_COLUMNS if name in row]
    if "prompt" in found:  # the other names are usually its copies, but these three add to it
        found = [name for name in found if name in ("prompt", "input", "context", "history")]
    if len(found) > 1 and "history" in found and not isinstance(row["history"] or [], str):
        found.remove("history")  # earlier turns
    if len(found) > 1 and found != ["instruction", "input"]:
        raise Unclear(f"the prompt could be in {' or '.join(found)}")
    more = ["input"] if found == ["instruction"] else []
    return found and list(dict.fromkeys([*SYSTEM_COLUMNS, "history", *found, *more]))


def read_prompt(row: Row, columns: Sequence[str]) -> list[Message]:
    """Columns of text are joined by an empty line, and a system's column is its message."""
    messages: list[Message] = []
    texts: list[str] = []
    optional = {*SYSTEM_COLUMNS, *(["input"] if "instruction" in columns else [])}
    if len(set(columns) - optional) > 1:
        optional.add("history")
    for column in columns or SYSTEM_COLUMNS:
        value = "" if column in optional and column not in row else content(row, column)
        if isinstance(value, list):
            messages += value
        elif column in SYSTEM_COLUMNS and value.strip():
            messages.append(Message("system", as_turn(value)))
        elif is_transcript(value):
            messages += _turns(value)
        elif value.strip():
            texts.append(as_turn(value))
    if len(messages) > 1 and messages[0].role == "system" and messages[1] == messages[0]:
        del messages[0]  # the column repeats the conversation's own
    return [*messages, Message("user", "\n\n".join(texts))] if texts else messages


def _turns(transcript: str) -> list[Message]:
    messages = messages_of("\n\n" + transcript.strip())
    return messages if messages[-1].content else messages[:-1]


def part(prompt: list[Message], chosen: Content, rejected: Content, *, has_column: bool) -> Pair:
    """Without a column for it, `prompt` is at most the system's message."""
    if not chosen or not rejected:
        raise Unusable("empty reply")
    if isinstance(chosen, str) and isinstance(rejected, str):
        whole = is_transcript(chosen) and is_transcript(rejected)
        if not has_column and ASSISTANT not in chosen + rejected:
            raise BrokenRow("it has neither a prompt nor a transcript")
        if not has_column or (whole and _repeats(prompt, _turns(chosen))):
            pair = _part_transcripts(
                *("\n\n" + t.lstrip() if whole else t for t in (chosen, rejected))
            )
            turns = messages_of(pair.prompt)[:-1]
            joined = _joined(prompt, turns)
            return pair if joined == turns else Pair(as_prompt(joined), pair.chosen, pair.rejected)
    (*before, best), (*before_other, worst) = map(_as_messages, (chosen, rejected))
    if {best.role, worst.role} != {"assistant"}:
        raise Unusable("no reply at the end")
    if before != before_other and not isinstance(rejected, str):  # a bare text answers the same
        raise Unusable("conversations differ before the last reply")
    return Pair(as_prompt(_joined(prompt, before)), best.content, worst.content)


def part_turns(row: Row, columns: Sequence[str]) -> Pair:
    """Where the prompt's cell and each reply's are lists, with an entry for each turn."""
    asked, *sides = (texts_in(look_up(row, column)) or [] for column in columns)
    if not asked or any(len(side) != len(asked) for side in sides):
        raise BrokenRow(f"{', '.join(columns)} are not lists of the same number of turns")
    chosen, rejected = (
        [
            m
            for turn in zip(asked, side, strict=True)
            for m in map(Message, ("user", "assistant"), turn)
        ]
        for side in sides
    )
    return part(read_prompt(row, []), chosen, rejected, has_column=False)


def as_prompt(messages: Sequence[Message]) -> str:
    if not any(message.role == "user" and message.content for message in messages):
        raise Unusable("empty prompt")
    return prompt_of(messages)


def _as_messages(reply: Content) -> list[Message]:
    return [Message("assistant", as_reply(reply))] if isinstance(reply, str) else reply


def _repeats(prompt: list[Message], turns: list[Message]) -> bool:
    asked = [message.content for message in prompt if message.role == "user"]
    return not asked or any(asked[-1] in turn.content for turn in turns if turn.role == "user")


def _joined(prompt: list[Message], before_reply: list[Message]) -> list[Message]:
    """Replies often repeat the prompt's messages, which must appear once."""
    if not before_reply or not _repeats(prompt, before_reply):
        return prompt + before_reply
    has_system = before_reply[0].role == "system"
    return [m for m in prompt if m.role == "system" and not has_system] + before_reply


def _part_transcripts(chosen: str, rejected: str) -> Pair:
    # Replies often share their first words, so the prompt ends at a marker, not where they part.
    marker = chosen.rfind(ASSISTANT)
    while marker >= 0 and not rejected.startswith(chosen[: marker + len(ASSISTANT)]):
        marker = chosen.rfind(ASSISTANT, 0, marker)
    if marker < 0:
        raise Unusable("transcripts share no prompt")
    end = marker + len(ASSISTANT)
    replies = (as_turn(text[end:].removeprefix(" ")) for text in (chosen, rejected))
    return Pair(chosen[:end], *replies)
