"""Losses. Token tensors are [batch, tokens], and each loss is a mean over real tokens or pairs."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeline.maths.masked import masked_mean


def bradley_terry(margins: Tensor, first_wins: Tensor) -> Tensor:
    """`margins` is r(first) − r(second) and `first_wins` a probability, both [pairs]."""
    return binary_cross_entropy_with_logits(margins, first_wins)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, mask: Tensor, clip: float) -> Tensor:
    """−min(ρA, clip(ρ, 1−ε, 1+ε)A) (Schulman et al., arXiv 1707.06347, eq. 7)."""
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -masked_mean(torch.minimum(ratio * advantages, clipped * advantages), mask)


def clipped_value_loss(
    values: Tensor, old_values: Tensor, returns: Tensor, mask: Tensor, clip: float
) -> Tensor:
    """Half the larger squared error, of the value or of the value held within `clip` of the old."""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * masked_mean(torch.maximum((values - returns) ** 2, (clipped - returns) ** 2), mask)
