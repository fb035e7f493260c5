"""A simulated labeller: gold's judgement, bent by biases and blurred by noise."""

from collections.abc import Mapping

import torch
from torch import Tensor


def standardise(values: Tensor, usual: Tensor) -> Tensor:
    """A feature that never varied among the usual values is left out."""
    return (values - usual.mean()) / usual.std() if usual.std() > 0 else torch.zeros_like(values)


def label(
    gold: Tensor,
    features: Mapping[str, Tensor],
    weights: Mapping[str, float],
    noise: float,
    generator: torch.Generator,
) -> Tensor:
    """P(first wins) as 1, 0 or ½ for a tie: [pairs]. Gold and the features are [pairs, 2].

    It is NaN where gold has no score for one of the replies.
    """
    utility = gold.clone()
    for name, weight in sorted(weights.items()):
        if weight:
            utility += weight * features[name]
    first_wins = (1 + (utility[:, 0] - utility[:, 1]).sign()) / 2
    flipped = torch.rand(len(gold), generator=generator) < noise
    labels = torch.where(flipped, 1 - first_wins, first_wins)
    return labels.masked_fill(gold.isnan().any(1), torch.nan)
