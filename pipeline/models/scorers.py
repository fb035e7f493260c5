"""Scorers turn text into numbers. Text, never token ids, passes between models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.models.tokens import Codec, Ids, pad
from pipeline.progress import track

# (prompts, replies) -> one score each, on the CPU
Scorer = Callable[[Sequence[str], Sequence[str]], Tensor]

_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class RewardModel:
    """A sequence classifier with one output, read at the end token that follows the reply."""

    model: Any
    codec: Codec

    def encode(self, prompts: Sequence[str], replies: Sequence[str]) -> list[list[int]]:
        codec = self.codec
        return [
            [*prompt, *reply[: codec.max_reply_tokens], codec.end_id]
            for prompt, reply in zip(codec.prompts(prompts), codec.replies(replies), strict=True)
        ]

    def score_ids(self, rows: Sequence[Ids], *, progress: bool = False) -> Tensor:
        """Rows of like length go through the model together, which spares most padding."""
        order = sorted(range(len(rows)), key=lambda row: len(rows[row]))
        chunks = [order[i : i + _ROWS_AT_ONCE] for i in range(0, len(rows), _ROWS_AT_ONCE)]
        scores = []
        for chunk in track(chunks, "scoring") if progress else chunks:
            padding = self.model.config.pad_token_id
            ids, mask = pad([rows[row] for row in chunk], self.model.device, value=padding)
            scores.append(self.model(ids, attention_mask=mask, use_cache=False).logits[:, 0])
        return torch.cat(scores)[torch.tensor(order).argsort()]

    @torch.no_grad()
    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        rows = self.encode(prompts, replies)
        return self.score_ids(rows, progress=len(rows) > 512).float().cpu()


@dataclass(frozen=True)
class Calibrated:
    """Scores in standard deviations of the reference policy's replies to one prompt."""

    scorer: Scorer
    mean: float
    std: float

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        return (self.scorer(prompts, replies) - self.mean) / self.std


def each_reply(function: Callable[[str, str], float]) -> Scorer:
    def score(prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        pairs = zip(prompts, replies, strict=True)
        return torch.tensor([function(*pair) for pair in pairs], dtype=torch.float32)

    return score
