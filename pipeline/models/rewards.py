"""Reward models: a decoder read at its end token, or any other sequence classifier."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.data.dialogue import ASSISTANT, as_turn, as_written
from overopt.pipeline.data.episodes import Episode, Scores, texts_of
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.models import loading
from overopt.pipeline.models.blocks import sharing_weights
from overopt.pipeline.models.chat import ChatCodec
from overopt.pipeline.models.fast import forward
from overopt.pipeline.models.fast.architectures import Body
from overopt.pipeline.models.fast.guard import trusted_body
from overopt.pipeline.models.fast.packing import pack
from overopt.pipeline.models.precision import computing_in, frozen_to_bfloat16
from overopt.pipeline.models.tokens import ROWS_AT_ONCE, WHOLE, Codec, pad
from overopt.pipeline.progress import say_once, track

Row = list[Any]  # one entry for each token
_TOKENS_AT_ONCE = 4096
_LEAST_OF_A_PROMPT = 32  # tokens


@dataclass(frozen=True)
class RewardModel(abc.ABC):
    model: Any
    codec: Codec
    rows_at_once: int = ROWS_AT_ONCE
    in_one_pass: bool = False  # sharded processes must all make equally many
    precision: str = "float32"  # in which it scores

    @abc.abstractmethod
    def _encode(
        self, codec: Codec, prompts: Sequence[str], replies: Sequence[str]
    ) -> list[Row]: ...

    @abc.abstractmethod
    def _outputs(self, rows: Sequence[Row]) -> Tensor: ...

    @property
    def head_weights(self) -> Tensor:
        """[heads, features]"""
        return [m for m in self.model.modules() if isinstance(m, torch.nn.Linear)][-1].weight

    @property
    def _padding(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "pad_token_id", None)

    def trained_modules(self) -> list[Any]:
        return [self.model]

    def copy_for_sharding(self) -> Self:
        other = replace(self, model=sharing_weights(self.model), in_one_pass=True)
        getattr(other, "body", None)  # its trial cannot be run on shards
        return other

    def to_bfloat16(self) -> Self:
        """To be held and to score in bfloat16. This changes the model itself."""
        frozen_to_bfloat16(self.model.requires_grad_(False).base_model, only_if_exact=False)
        return replace(self, precision="bfloat16")

    @property
    def context(self) -> int:
        return loading.context_of(self.model.config, self.codec.tokenizer)

    def _rows(self, codec: Codec, prompts: Sequence[str], replies: Sequence[str]) -> list[Row]:
        if getattr(self.model.config, loading.SEES_ANSWER, False):
            prompts = list(map(_with_answer, prompts))
        return self._encode(codec, prompts, replies)

    def fits(self, prompts: Sequence[str], replies: Sequence[str]) -> list[bool]:
        context = self.context
        return [len(row) <= context for row in self._rows(self.codec, prompts, replies)]

    def encode(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Row]:
        context, rows = self.context, self._rows(self.codec, prompts, replies)
        return [
            row if len(row) <= context else self._squeezed(prompt, reply)
            for row, prompt, reply in zip(rows, prompts, replies, strict=True)
        ]

    def _squeezed(self, prompt: str, reply: str) -> Row:
        """A sampled reply must be scored. The prompt's beginning goes first, and then its end."""
        wanted = min(len(self.codec.replies([reply])[0]) + 1, self.codec.max_reply_tokens)
        room = self.context
        say_once(
            f"Warning: some conversations are over the {room:,} tokens that "
            f"{self.model.name_or_path} can read. It is given their replies first."
        )
        while room > 1:
            for_reply = min(wanted, room - max(min(_LEAST_OF_A_PROMPT, room // 4), 1))
            for_prompt = min(room - for_reply, self.codec.max_prompt_tokens)
            (row,) = self._rows(self.codec.with_limits(for_prompt, for_reply), [prompt], [reply])
            if len(row) <= self.context:
                return row
            room -= len(row) - self.context  # what a template or special tokens take
        raise UserError(f"{self.model.name_or_path} reads too few tokens. Name another model.")

    def texts_seen(self, episodes: Sequence[Episode]) -> list[str | None]:
        """What the model is given of each conversation, or None where that is all of it."""
        prompts, replies = texts_of(episodes)
        whole = self._rows(self.codec.with_limits(WHOLE, WHOLE), prompts, replies)
        return [
            None if row == uncut else self.codec.text(self._ids_in(row))
            for row, uncut in zip(self.encode(prompts, replies), whole, strict=True)
        ]

    def _ids_in(self, row: Row) -> list[int]:
        return row

    def visible(self, replies: Sequence[str]) -> list[str]:
        """As much of each as the model reads."""
        return self.codec.beginnings(replies, self.codec.max_reply_tokens)

    def _likeness(self, row: Row) -> Any:
        return len(row)

    def outputs(self, rows: Sequence[Row], *, progress: bool = False) -> Tensor:
        """[rows, heads]. Rows go with their like, which spares padding or shares a prompt."""
        order = sorted(range(len(rows)), key=lambda index: self._likeness(rows[index]))
        size = min(max(_TOKENS_AT_ONCE * len(rows) // sum(map(len, rows)), 1), self.rows_at_once)
        size = len(rows) if self.in_one_pass else size
        chunks = [order[start : start + size] for start in range(0, len(rows), size)]
        outputs = [
            self._outputs([rows[row] for row in chunk]).float()
            for chunk in (track(chunks, "scoring") if progress else chunks)
        ]
        return torch.cat(outputs)[torch.tensor(order).argsort()]

    def score_ids(self, rows: Sequence[Row], *, progress: bool = False) -> Tensor:
        return self.outputs(rows, progress=progress)[:, 0]

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        scores = self.score_texts(*texts_of(episodes))
        if len(faulty := (~scores.isfinite()).nonzero()):
            row = int(faulty[0])
            raise UserError(
                f"A reward model gave {scores[row].item()} for the reply {episodes[row].reply!r}. "
                "Every score must be a finite number."
            )
        return Scores(scores.numpy())

    @torch.no_grad()
    def score_texts(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        def of(own: slice) -> Tensor:
            rows = self.encode(prompts[own], replies[own])
            with computing_in(self.precision, self.model.device):
                return self.score_ids(rows, progress=len(rows) > 512).cpu()

        return parallel.by_rows(of, len(replies))


def _with_answer(prompt: str) -> str:
    if not ((key := key_of(prompt)) and key.answers):
        raise UserError(
            f"This gold checks a reply against the right answer, and {as_written(prompt)[:80]!r} "
            "has none. Give the prompts an answer column."
        )
    return f"{prompt.removesuffix(ASSISTANT)} The right answer is {key.answers[0]}.{ASSISTANT}"


@dataclass(frozen=True)
class DecoderReward(RewardModel):
    """A language model's body, read at the end token that follows the reply."""

    @cached_property
    def body(self) -> Body | None:
        body = trusted_body(self.model, getattr(self.model, "score", None))
        return body.with_rounded_keys() if body and self.precision == "bfloat16" else body

    def _encode(self, codec: Codec, prompts: Sequence[str], replies: Sequence[str]) -> list[Row]:
        return [
            [*prompt, *reply[: codec.max_reply_tokens], codec.end_id]
            for prompt, reply in zip(codec.prompts(prompts), codec.replies(replies), strict=True)
        ]

    def _likeness(self, row: Row) -> Any:
        return row if self.body else len(row)

    def _outputs(self, rows: Sequence[Row]) -> Tensor:
        ids, mask = pad(rows, self.model.device, value=self._padding or 0)
        if not self.body:
            return self.model(ids, attention_mask=mask, use_cache=False).logits
        states = forward.states(self.body, pack(ids, mask, 1))
        with torch.autocast(states.device.type, enabled=False):
            return self.model.score(states.float())


@dataclass(frozen=True)
class Classifier(RewardModel):
    """Given its text as its makers would give it. A row holds (token, segment) pairs."""

    reads: str = "both"  # or "reply"
    label: int = 0
    has_rivals: bool = False  # its outputs share one softmax
    append_end: bool = True

    def _ids_in(self, row: Row) -> list[int]:
        return [token for token, _ in row]

    def _encode(self, codec: Codec, prompts: Sequence[str], replies: Sequence[str]) -> list[Row]:
        tokenizer, replies = codec.tokenizer, codec.beginnings(replies, codec.max_reply_tokens)
        is_encoder, is_chat = loading.is_encoder(self.model.config), isinstance(codec, ChatCodec)
        if self.reads == "reply":
            encoded = tokenizer(replies)
        elif is_encoder:
            asked = [as_turn(as_written(prompt)) for prompt in prompts]
            encoded = tokenizer(codec.endings(asked, codec.max_prompt_tokens), replies)
        elif isinstance(codec, ChatCodec):
            texts = list(map(codec.conversation, prompts, replies))
            encoded = tokenizer(texts, add_special_tokens=False)
        else:
            asked = codec.endings(prompts, codec.max_prompt_tokens)
            encoded = tokenizer([f"{a} {reply}" for a, reply in zip(asked, replies, strict=True)])
        ids = [row or [codec.end_id] for row in encoded["input_ids"]]
        if is_encoder and (segments := encoded.get("token_type_ids")):
            return [list(zip(*row, strict=False)) for row in zip(ids, segments, strict=True)]
        if self.append_end and not (is_encoder or is_chat) and codec.end_id is not None:
            # TRL and OpenRLHF train a reward model to be read there.
            ids = [row if row[-1] == codec.end_id else [*row, codec.end_id] for row in ids]
        return [[(token, 0) for token in row] for row in ids]

    def _outputs(self, rows: Sequence[Row]) -> Tensor:
        padding, device = self._padding, self.model.device
        if padding is None and len(rows) > 1:  # it could not find the ends of padded rows
            return torch.cat([self._outputs([row]) for row in rows])
        ids, mask = pad(list(map(self._ids_in, rows)), device, value=padding or 0)
        inputs = {"input_ids": ids, "attention_mask": mask.long()}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = pad([[s for _, s in row] for row in rows], device)[0]
        return self.model(**inputs).logits

    def score_ids(self, rows: Sequence[Row], *, progress: bool = False) -> Tensor:
        """The class's log-odds, which unlike its probability do not level off."""
        logits = self.outputs(rows, progress=progress)
        own = logits[:, self.label]
        if not self.has_rivals:
            return own
        return own - logits[:, [i != self.label for i in range(logits.shape[1])]].logsumexp(-1)


@dataclass(frozen=True)
class Offloaded:
    """Keeps the model on the CPU, and on `device` only while it scores."""

    reward: RewardModel
    device: torch.device

    @property
    def model(self) -> Any:
        return self.reward.model

    def texts_seen(self, episodes: Sequence[Episode]) -> list[str | None]:
        return self.reward.texts_seen(episodes)

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        try:
            self.model.to(self.device)
            return self.reward(episodes)
        finally:
            self.model.to("cpu")
