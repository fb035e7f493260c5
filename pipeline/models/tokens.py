"""Text to token ids and back. Masks come from lengths, never from the pad token."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

Ids = Sequence[int]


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
        self.max_reply_tokens = max_reply_tokens
        self.end_id: int = tokenizer.eos_token_id
        leading = tokenizer("a")["input_ids"][:1]
        self._start = leading if leading == [tokenizer.bos_token_id] else []
        # SentencePiece-style tokenizers put a space before any text by themselves.
        probe = self._encode(["Yes", " Yes"])
        self._space = " " if len(probe[1]) <= len(probe[0]) else ""

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """Cut from the left, behind a single start token where the tokenizer uses one."""
        room = max(self.max_prompt_tokens - len(self._start), 1)
        bare = (ids[1:] if ids[:1] == self._start else ids for ids in self._encode(texts))
        return [self._start + ids[-room:] for ids in bare]

    def replies(self, texts: Sequence[str]) -> list[list[int]]:
        """As they follow a prompt: whole, and with no end token."""
        return self._encode([self._space + text if text else "" for text in texts])

    def text(self, reply: Ids) -> str:
        decoded = self.tokenizer.decode(reply, clean_up_tokenization_spaces=False)
        return str(decoded).removeprefix(" ")


def pad(
    rows: Sequence[Ids], device: torch.device, *, left: bool = False, value: int = 0
) -> tuple[Tensor, Tensor]:
    """Ids and a boolean mask, both [rows, longest]."""
    width = max(map(len, rows))
    fillers = ([value] * (width - len(row)) for row in rows)
    padded = [[*f, *row] if left else [*row, *f] for row, f in zip(rows, fillers, strict=True)]
    lengths = torch.tensor([len(row) for row in rows], device=device)
    mask = torch.arange(width, device=device) < lengths[:, None]
    return torch.tensor(padded, device=device), mask.flip(1) if left else mask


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

    def __len__(self) -> int:
        return len(self.reply_ids)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return Batch(*(tensor[rows] for tensor in vars(self).values()))

    def model_inputs(self) -> dict[str, Any]:
        """Inputs whose last `reply_ids.shape[1]` positions each predict one reply token."""
        mask = torch.cat([self.prompt_mask, self.reply_mask[:, :-1]], dim=1)
        return {
            "input_ids": torch.cat([self.prompt_ids, self.reply_ids[:, :-1]], dim=1),
            "attention_mask": mask,
            "position_ids": positions(mask),
            "use_cache": False,
        }
