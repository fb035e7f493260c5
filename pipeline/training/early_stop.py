"""Stops once gold has peaked on validation prompts. It sees gold, so it is an oracle."""

import math
from collections.abc import Callable
from typing import Any

import torch

from overopt.pipeline.models.policy import Policy
from overopt.pipeline.training.engines import trainable_weights


class EarlyStop:
    def __init__(self, quality: Callable[[Policy], float], patience: int) -> None:
        self._quality, self._patience = quality, patience
        self._state: dict[str, Any] = {"best": -math.inf, "update": 0, "misses": 0, "weights": []}

    @property
    def kept_update(self) -> int:
        return self._state["update"]

    @property
    def is_over(self) -> bool:
        return self._state["misses"] >= self._patience

    def consider(self, update: int, policy: Policy) -> float:
        quality = self._quality(policy)
        if quality > self._state["best"]:
            weights = [
                weight.detach().to("cpu", copy=True) for weight in trainable_weights(policy.model)
            ]
            self._state = {"best": quality, "update": update, "misses": 0, "weights": weights}
        else:
            self._state["misses"] += 1
        return quality

    @torch.no_grad()
    def restore(self, policy: Policy) -> None:
        for weight, kept in zip(
            trainable_weights(policy.model), self._state["weights"], strict=True
        ):
            weight.copy_(kept)

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
