"""The loop that SFT and reward modelling share."""

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.progress import track

T = TypeVar("T")
_WARM_UP = 0.05


def batches(
    items: Sequence[T], epochs: int, size: int, rng: random.Random, *, shuffle_first: bool = True
) -> list[Sequence[T]]:
    result: list[Sequence[T]] = []
    for epoch in range(epochs):
        order = rng.sample(items, len(items)) if epoch or shuffle_first else items
        result += [order[start : start + size] for start in range(0, len(order), size)]
    return result


def fit(
    model: nn.Module, steps: Sequence[T], loss_of: Callable[[T], Tensor], lr: float, label: str
) -> None:
    """AdamW, with a short warm-up and then a linear decay to 0."""
    optimiser = torch.optim.AdamW(model.parameters(), lr, (0.9, 0.98), weight_decay=0, fused=True)
    for index, step in enumerate(track(steps, label)):
        rising, falling = (index + 1) / (_WARM_UP * len(steps)), 1 - index / len(steps)
        optimiser.param_groups[0]["lr"] = lr * min(rising, falling)
        optimiser.zero_grad()
        loss_of(step).backward()
        if not nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            raise UserError(f"{label}: training diverged at step {index}. Lower its learning rate.")
        optimiser.step()
