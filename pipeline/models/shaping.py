"""Scorers that wrap scorers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from overopt.pipeline.config.schema import EnsembleConfig
from overopt.pipeline.models.scorers import Scorer
from overopt.pipeline.models.tokens import Codec


@dataclass(frozen=True)
class Ensemble:
    """Coste et al., arXiv 2310.02743. Each member is calibrated on its own."""

    members: Sequence[Scorer]
    config: EnsembleConfig

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        scores = torch.stack([member(prompts, replies) for member in self.members])
        if self.config.combine == "min":
            return scores.amin(0)
        if self.config.combine == "uncertainty":
            return scores.mean(0) - self.config.variance_weight * scores.var(0, correction=0)
        return scores.mean(0)


@dataclass(frozen=True)
class LengthPenalty:
    scorer: Scorer
    codec: Codec  # the policy's
    alpha: float

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        tokens = torch.tensor([len(ids) for ids in self.codec.replies(replies)])
        return self.scorer(prompts, replies) - self.alpha * tokens
