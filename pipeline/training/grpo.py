"""GRPO (Shao et al., arXiv 2402.03300): standardised advantages, and the KL penalty in the loss."""

from functools import partial

from overopt.pipeline.config.schema import GrpoConfig
from overopt.pipeline.maths.advantages import group_advantages
from overopt.pipeline.maths.losses import grpo_loss
from overopt.pipeline.training.groups import train_on_groups
from overopt.pipeline.training.run import Run


def train(run: Run, config: GrpoConfig) -> None:
    loss = partial(grpo_loss, clip=config.clip, beta=config.beta)
    train_on_groups(run, config, lambda scores, _kl: group_advantages(scores), loss)
