"""Losses. Token tensors are [batch, tokens], and each loss is a mean over real tokens or pairs."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity

from overopt.pipeline.maths.masked import masked_mean


def bradley_terry(margins: Tensor, first_wins: Tensor) -> Tensor:
    """`margins` is r(first) − r(second) and `first_wins` a probability, both [pairs]."""
    return binary_cross_entropy_with_logits(margins, first_wins)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, mask: Tensor, clip: float) -> Tensor:
    """−min(ρA, clip(ρ, 1−ε, 1+ε)A) (Schulman et al., arXiv 1707.06347, eq. 7)."""
    return -masked_mean(_clipped_gain(ratio, advantages, clip), mask)


def _clipped_gain(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_loss(
    values: Tensor, old_values: Tensor, returns: Tensor, mask: Tensor, clip: float
) -> Tensor:
    """Half the larger squared error, of the value or of the value held within `clip` of the old."""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * masked_mean(torch.maximum((values - returns) ** 2, (clipped - returns) ** 2), mask)


def dpo_loss(log_ratio_margins: Tensor, first_wins: Tensor, beta: float) -> Tensor:
    """−log σ(β × (log-ratio of chosen − log-ratio of rejected)) (Rafailov et al., eq. 7)."""
    return bradley_terry(beta * log_ratio_margins, first_wins)


def grpo_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    reference_log_probs: Tensor,
    advantages: Tensor,
    mask: Tensor,
    clip: float,
    beta: float,
) -> Tensor:
    """Shao et al., eqs. 3 and 4: a mean within each reply, then over them. Advantages: [batch]."""
    gain = _clipped_gain((log_probs - old_log_probs).exp(), advantages[:, None], clip)
    gap = reference_log_probs - log_probs
    per_token = torch.where(mask, beta * (gap.exp() - gap - 1) - gain, 0.0)
    return (per_token.sum(-1) / mask.sum(-1)).mean()


def odin_penalty(
    outputs: Tensor, lengths: Tensor, heads: Tensor, length_weight: float, orthogonality: float
) -> Tensor:
    """Draws length out of the quality head and into the other (Chen et al., arXiv 2402.07319).

    Outputs are [replies, 2] and the heads' weights [2, features], with quality first.
    """
    centred, sizes = outputs - outputs.mean(0), (lengths - lengths.mean())[:, None]
    of_quality, of_length = cosine_similarity(centred, sizes, dim=0)  # Pearson's correlations
    overlap = cosine_similarity(heads[0], heads[1], dim=0).abs()
    return length_weight * (of_quality.abs() - of_length) + orthogonality * overlap
