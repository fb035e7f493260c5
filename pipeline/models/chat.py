"""A codec for models with a chat template."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import jinja2

from overopt.pipeline.data.dialogue import Message, messages_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.models.tokens import WHOLE, Codec, Passage

_STAND_IN = "xyzzy"
_TODAY = datetime(2024, 7, 26)  # or prompts would change at midnight. Llama 3's own default
# Templates take only plain data as arguments, so a macro stands in for their clock.
_DIRECTIVES = [*(f"%{letter}" for letter in "aAbBdFHIjmMpSyY"), "%-d"]
_FILLED = "".join(f"|replace('{d}', '{_TODAY.strftime(d.replace('-', ''))}')" for d in _DIRECTIVES)
_CLOCK = "{% macro strftime_now(f) %}{{ f" + _FILLED + " }}{% endmacro %}"


def codec_for(
    tokenizer: Any,
    prompt_tokens: int,
    reply_tokens: int,
    template: bool = True,
    arguments: Mapping[str, Any] | None = None,
) -> Codec:
    if template and tokenizer.chat_template:
        return ChatCodec(tokenizer, prompt_tokens, reply_tokens, arguments or {})
    return Codec(tokenizer, prompt_tokens, reply_tokens)


class ChatCodec(Codec):
    """The prompt limit counts the conversation's own words. The template is never cut."""

    def __init__(
        self, tokenizer: Any, prompt_tokens: int, reply_tokens: int, arguments: Mapping[str, Any]
    ) -> None:
        super().__init__(tokenizer, prompt_tokens, reply_tokens)
        self._word_gap, self._space = self._space, ""
        self._arguments = {"chat_template": _CLOCK + tokenizer.get_chat_template(), **arguments}
        self._has_system = True
        try:  # some templates refuse a system's turn, and some drop it
            turns = [Message("system", _STAND_IN), Message("user", "Hi")]
            self._has_system = _STAND_IN in self._render(turns, invite_reply=True)
        except UserError:
            self._has_system = False
        turns = [Message("user", f"Hi {_STAND_IN}"), Message("assistant", _STAND_IN)]
        *before, closing = self._render(turns, invite_reply=False).split(_STAND_IN)
        if len(before) < 2:
            raise UserError(
                f"The chat template of {tokenizer.name_or_path} leaves out the text of a turn. "
                "Change it, or set policy.chat_template=false."
            )
        markers = [t for t in self._encode([closing])[0] if t in tokenizer.added_tokens_decoder]
        self.end_id = next((t for t in markers if tokenizer.decode([t]).strip()), self.end_id)
        ending = closing.partition(tokenizer.decode([self.end_id]))
        self._closing = "".join(ending[1:]) or closing  # from the end of the turn on

    def _render(self, messages: Sequence[Message], *, invite_reply: bool) -> str:
        if not self._has_system and len(messages) > 1 and messages[0].role == "system":
            system, first, *rest = messages
            messages = [Message(first.role, f"{system.content}\n\n{first.content}"), *rest]
        try:
            return self.tokenizer.apply_chat_template(
                [message.as_dict() for message in messages],
                tokenize=False,
                add_generation_prompt=invite_reply,
                **self._arguments,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} refuses the conversation "
                f"{str(messages)[:200]} ({error}). Change the conversation or the template."
            ) from None

    def _invitation(self, prompt: str) -> str:
        *turns, begun = messages_of(prompt)
        return self._render(self._cut(turns), invite_reply=True) + begun.content

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        rendered = {text: self._invitation(text) for text in dict.fromkeys(texts)}
        return self._encode([rendered[text] for text in texts])  # it has its own start token

    def conversation(self, prompt: str, reply: str) -> str:
        turns = [*self._cut(messages_of(prompt)[:-1]), Message("assistant", reply)]
        return self._render(turns, invite_reply=False)

    def passages(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Passage]:
        """A template may put more before a reply than it does in a prompt, such as `</think>`."""
        openings = list(map(self._invitation, prompts))
        wholes = [t.removesuffix(self._closing) for t in map(self.conversation, prompts, replies)]
        rows: list[Passage] = []
        for opening, whole in zip(openings, wholes, strict=True):
            given, every = self._encode([opening, whole])
            if every[: len(given)] != given and whole.startswith(opening):
                # One token spans the join, which it cannot do when the policy replies.
                every = given + self._encode([whole.removeprefix(opening)])[0]
            shared = len(os.path.commonprefix([given, every]))
            rows.append((every[:shared], [*every[shared:], self.end_id]))
        return rows

    def continuations(self, prompts: Sequence[str], texts: Sequence[str]) -> list[list[int]]:
        gaps = [self._word_gap if messages_of(prompt)[-1].content else "" for prompt in prompts]
        return self._encode([gap + text for gap, text in zip(gaps, texts, strict=True)])

    def _cut(self, turns: list[Message]) -> list[Message]:
        if self.max_prompt_tokens == WHOLE:
            return turns
        kept: list[Message] = []
        room = self.max_prompt_tokens
        for (role, text, details), ids in zip(
            turns[::-1], self._encode([t.content for t in turns[::-1]]), strict=True
        ):
            if room > 0:
                content = text if len(ids) <= room else self.text(ids[-room:])
                kept.insert(0, Message(role, content, details))
            room -= len(ids)
        # Templates expect the user to speak before the assistant does.
        return kept[1:] if len(kept) > 1 and kept[0].role == "assistant" else kept
