"""Reductions that leave padding out."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values[mask].mean()


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """Mean 0 and variance 1 over the real tokens, and 0 at padding. All [batch, tokens]."""
    variance, mean = torch.var_mean(values[mask])
    return torch.where(mask, (values - mean) * torch.rsqrt(variance + 1e-8), 0.0)


def explained_variance(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    return 1 - (target - predicted)[mask].var() / target[mask].var()
