"""The loop that SFT and reward modelling share."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from overopt.pipeline.config.schema import RewardConfig, SftConfig
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.stepping import Figures, Learner, Objective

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


def train_supervised(
    subject: Any,
    steps: Sequence[Sequence[T]],
    loss_of: Callable[[Any, Sequence[T]], Tensor],
    terms_in: Callable[[Sequence[T]], int],
    config: SftConfig | RewardConfig,
    loop: Loop,
    *,
    is_whole: bool = False,
) -> None:
    """AdamW, with a short warm-up and then a linear decay to 0. The rest is as in `Objective`."""

    def on(trained: Any, piece: Sequence[T]) -> tuple[Tensor, Figures]:
        with computing_in(config.precision, subject.model.device):
            return loss_of(trained, piece), {}

    adam = partial(torch.optim.AdamW, lr=config.lr, betas=(0.9, 0.98), weight_decay=0, fused=True)
    learner = Learner(subject, adam, 1.0, loop)
    with learner.learning():
        for number in loop.steps(len(steps), **learner.state):
            rising, falling = number / (_WARM_UP * len(steps)), 1 - (number - 1) / len(steps)
            learner.set_rate(config.lr * min(rising, falling))
            learner.step(Objective(on, steps[number - 1], terms_in, is_whole))
