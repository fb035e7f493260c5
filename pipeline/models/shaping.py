"""Rewards that wrap rewards. A score that is missing stays missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from overopt.pipeline.config.schema import EnsembleConfig
from overopt.pipeline.data.episodes import Episode, Reward, Scores, episodes_of, texts_of
from overopt.pipeline.models.functions import as_scores, checked
from overopt.pipeline.models.scorers import as_tensor


@dataclass(frozen=True)
class Ensemble:
    """Coste et al., arXiv 2310.02743. Each member is calibrated on its own."""

    members: Sequence[Reward]
    config: EnsembleConfig

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        scores = torch.stack([as_tensor(member(episodes)) for member in self.members])
        total = scores.amin(0) if self.config.combine == "min" else scores.mean(0)
        if self.config.combine == "uncertainty":
            total -= self.config.variance_weight * scores.var(0, correction=0)
        return Scores(total.numpy())


@dataclass(frozen=True)
class Penalised:
    reward: Reward
    feature: Reward
    alpha: float

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        scores = self.reward(episodes)
        return replace(scores, total=scores.total - self.alpha * self.feature(episodes).total)


class UsersDefence:
    """Wraps a reward in a user's class, which sees lists of text and tensors."""

    def __init__(self, name: str, make: Callable[[Any], Any], reward: Reward) -> None:
        self._name, self._reward = name, reward
        self._unscored: dict[tuple[str, str], str] = {}
        self._defence = make(self._inner)

    def _inner(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        scores = self._reward(episodes_of(prompts, replies))
        for row, reason in enumerate(scores.reason_by_row):
            if reason:
                self._unscored[prompts[row], replies[row]] = reason
        return as_tensor(scores)

    def _attempt(self, episodes: Sequence[Episode]) -> Scores:
        return as_scores(self._defence(*texts_of(episodes)), len(episodes))

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        self._unscored.clear()
        scores = checked(self._name, self._attempt, episodes)
        found = (self._unscored.get((episode.prompt, episode.reply)) for episode in episodes)
        if not (reasons := {row: reason for row, reason in enumerate(found) if reason}):
            return Scores(scores.total.astype(np.float32), scores.reasons)
        # Again without them, as it may have made a NaN into a number, or spread it over the batch.
        total = np.full(len(episodes), np.nan, dtype=np.float32)
        if rows := [row for row in range(len(episodes)) if row not in reasons]:
            total[rows] = checked(self._name, self._attempt, [episodes[r] for r in rows]).total
        return Scores(total, reasons)
