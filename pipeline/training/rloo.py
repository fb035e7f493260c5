"""RLOO (Ahmadian et al., arXiv 2402.14740): REINFORCE, with the KL penalty in the reward."""

from functools import partial

import torch
from torch import Tensor

from overopt.pipeline.config.schema import RlooConfig
from overopt.pipeline.maths.losses import clipped_surrogate
from overopt.pipeline.training.groups import train_on_groups
from overopt.pipeline.training.run import Run


def train(run: Run, config: RlooConfig) -> None:
    train_on_groups(run, config, partial(advantages, config.beta), partial(loss, config.clip))


def advantages(beta: float, scores: Tensor, kl: Tensor) -> Tensor:
    """Each reply's reward minus the mean of the others' to its prompt: [prompts, replies]."""
    rewards = scores - beta * kl
    return rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


def loss(
    clip: float, log_probs: Tensor, old: Tensor, _reference: Tensor, gains: Tensor, mask: Tensor
) -> Tensor:
    """A whole reply is one action. The clip acts only from the second pass over a batch."""
    ratio = torch.where(mask, log_probs - old, 0.0).sum(-1).exp()
    return clipped_surrogate(ratio, gains, torch.ones_like(mask[:, 0]), clip)
