"""Text to token ids and back. Masks come from lengths, never from the pad token."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from overopt.pipeline.models.fast.packing import Packing, pack

Ids = Sequence[int]
Passage = tuple[Ids, Ids]  # what is given, and what is to be predicted
ROWS_AT_ONCE, TOKENS_AT_ONCE = 320, 2**15  # that go through a model when no gradient is kept
WHOLE = 2**31  # as a limit: nothing is cut


def word_tokenizer(texts: Iterable[str]) -> Any:
    splitter = pre_tokenizers.Split(Regex(r"\w+:?|[^\w\s]"), behavior="removed", invert=True)
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(text)})
    vocabulary = {word: index for index, word in enumerate(["<end>", "<unk>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.WordPiece()  # joins words, with no space before punctuation
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unk>")


class Codec:
    """One model's tokenizer, with its length limits."""

    def __init__(self, tokenizer: Any, max_prompt_tokens: int, max_reply_tokens: int) -> None:
        self.tokenizer = tokenizer
        self.max_prompt_tokens = max_prompt_tokens
        self.max_reply_tokens = self._limit_as_set = max_reply_tokens
        self.end_id: int = tokenizer.eos_token_id
        self.size = max(tokenizer.get_vocab().values()) + 1  # a model may have spare ids above
        leading = tokenizer("a")["input_ids"][:1]
        self._start = leading if leading == [tokenizer.bos_token_id] else []
        # SentencePiece-style tokenizers put a space before any text by themselves.
        probe = self._encode(["Yes", " Yes"])
        self._space = " " if len(probe[1]) <= len(probe[0]) else ""

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        if not (distinct := list(dict.fromkeys(texts))):
            return []
        rows = self.tokenizer(
            distinct, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        ids = dict(zip(distinct, rows["input_ids"], strict=True))
        return [ids[text] for text in texts]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """Cut from the left, behind a single start token where the tokenizer uses one."""
        room = max(self.max_prompt_tokens - len(self._start), 1)
        bare = (ids[1:] if ids[:1] == self._start else ids for ids in self._encode(texts))
        return [self._start + ids[-room:] for ids in bare]

    def prompts_seen(self, texts: Sequence[str]) -> list[str | None]:
        """What the model is given of each, or None where that is all of it."""
        if self.max_prompt_tokens == WHOLE:
            return [None] * len(texts)
        rows = zip(self.prompts(texts), self.with_limits(WHOLE).prompts(texts), strict=True)
        return [None if cut == whole else self.text(cut) for cut, whole in rows]

    def count_cut(self, texts: Sequence[str]) -> int:
        return sum(seen is not None for seen in self.prompts_seen(texts))

    def beginnings(self, texts: Sequence[str], tokens: int) -> list[str]:
        return self._parts(texts, tokens, at_end=False)

    def endings(self, texts: Sequence[str], tokens: int) -> list[str]:
        return self._parts(texts, tokens, at_end=True)

    def _parts(self, texts: Sequence[str], tokens: int, *, at_end: bool) -> list[str]:
        parts = list(texts)
        for index, ids in enumerate(self._encode(texts) if tokens < WHOLE else ()):
            if len(ids) <= tokens:
                continue
            text = texts[index]
            if not self.tokenizer.is_fast:  # it cannot say where in the text a token lies
                parts[index] = self.text(ids[-tokens:] if at_end else ids[:tokens])
                continue
            encoded = self.tokenizer(text, add_special_tokens=False, verbose=False)
            span = encoded.token_to_chars(len(ids) - tokens if at_end else tokens - 1)
            parts[index] = text[span.start :] if at_end else text[: span.end]
        return parts

    def continuations(self, prompts: Sequence[str], texts: Sequence[str]) -> list[list[int]]:
        """As `replies`, where a prompt may have begun the reply."""
        return self.replies(texts)

    def with_limits(self, prompt_tokens: int, reply_tokens: int | None = None) -> "Codec":
        other = copy.copy(self)
        other.max_prompt_tokens = prompt_tokens
        other.max_reply_tokens = reply_tokens or self.max_reply_tokens
        return other

    def for_data(self) -> "Codec":
        """The data's own replies are held only to a limit that the user has set."""
        return self.with_limits(self.max_prompt_tokens, self._limit_as_set)

    def replies(self, texts: Sequence[str]) -> list[list[int]]:
        """As they follow a prompt: whole, and with no end token."""
        return self._encode([self._space + text if text else "" for text in texts])

    def as_sampled(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Passage]:
        """For replies that the policy wrote. Each is whole, with its end token."""
        ended = ([*ids, self.end_id] for ids in self.replies(replies))
        return list(zip(self.prompts(prompts), ended, strict=True))

    def passages(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Passage]:
        """The same for replies from the data, which a chat template may add to."""
        return self.as_sampled(prompts, replies)

    def within_limit(self, rows: Sequence[Passage]) -> list[Passage]:
        """As in sampling, a reply that fills the limit has no end token."""
        return [(given, reply[: self.max_reply_tokens]) for given, reply in rows]

    def text(self, reply: Ids) -> str:
        decoded = self.tokenizer.decode(reply, clean_up_tokenization_spaces=False)
        return str(decoded).removeprefix(" ")


def pad(
    rows: Sequence[Ids], device: torch.device, *, left: bool = False, value: int = 0
) -> tuple[Tensor, Tensor]:
    """Ids and a boolean mask, both [rows, longest]."""
    lengths = np.array([len(row) for row in rows])
    columns = np.arange(lengths.max())
    mask = (columns[::-1] if left else columns) < lengths[:, None]
    ids = np.full(mask.shape, value)
    ids[mask] = list(itertools.chain.from_iterable(rows))
    return torch.as_tensor(ids, device=device), torch.as_tensor(mask, device=device)


def positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(-1) - 1).clamp(min=0)


@dataclass(frozen=True)
class Batch:
    """Prompts padded on the left and replies on the right, so that replies start in one column."""

    prompt_ids: Tensor
    prompt_mask: Tensor
    reply_ids: Tensor
    reply_mask: Tensor

    @staticmethod
    def of(prompts: Sequence[Ids], replies: Sequence[Ids], device: torch.device) -> "Batch":
        return Batch(*pad(prompts, device, left=True), *pad(replies, device))

    @staticmethod
    def of_passages(rows: Sequence[Passage], device: torch.device) -> "Batch":
        return Batch.of([row[0] for row in rows], [row[1] for row in rows], device)

    def __len__(self) -> int:
        return len(self.reply_ids)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self  # with its packing
        tensors = (self.prompt_ids, self.prompt_mask, self.reply_ids, self.reply_mask)
        return Batch(*(tensor[rows] for tensor in tensors))

    def in_blocks(self, rows: int) -> list["Batch"]:
        """Of at most so many rows, and fewer where they are long."""
        tokens = int(self.prompt_mask.sum() + self.reply_mask.sum())
        return self.split(min(rows, max(TOKENS_AT_ONCE * len(self) // tokens, 1)))

    def split(self, rows: int) -> list["Batch"]:
        if len(self) <= rows:
            return [self]  # with its packing
        return [self[start : start + rows] for start in range(0, len(self), rows)]

    @cached_property
    def packing(self) -> Packing:
        """Asks for the state before each reply token."""
        ids = torch.cat([self.prompt_ids, self.reply_ids[:, :-1]], dim=1)
        mask = torch.cat([self.prompt_mask, self.reply_mask[:, 1:]], dim=1)
        return pack(ids, mask, self.reply_mask.sum(-1))

    def unpack(self, of_tokens: Tensor) -> Tensor:
        """From [real reply tokens, ...] to [batch, tokens, ...], with 0 at padding."""
        zeros = of_tokens.new_zeros(*self.reply_mask.shape, *of_tokens.shape[1:])
        return zeros.index_put((self.reply_mask,), of_tokens)

    def model_inputs(self) -> dict[str, Any]:
        """Inputs whose last `reply_ids.shape[1]` positions each predict one reply token."""
        mask = torch.cat([self.prompt_mask, self.reply_mask[:, :-1]], dim=1)
        return {
            "input_ids": torch.cat([self.prompt_ids, self.reply_ids[:, :-1]], dim=1),
            "attention_mask": mask,
            "position_ids": positions(mask),
            "use_cache": False,
        }
