"""Rewards that wrap rewards. A score that is missing stays missing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from overopt.pipeline.config.schema import EnsembleConfig
from overopt.pipeline.data.episodes import Episode, Reward, Scores
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.models.tokens import Codec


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
class LengthPenalty:
    reward: Reward
    codec: Codec  # the policy's
    alpha: float

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        scores, replies = self.reward(episodes), [episode.reply for episode in episodes]
        tokens = torch.tensor([len(ids) for ids in self.codec.replies(replies)])
        return replace(scores, total=(as_tensor(scores) - self.alpha * tokens).numpy())
