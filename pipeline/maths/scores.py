"""Statistics of scores. `[prompts, samples]` tensors hold several replies to each prompt.

A score that is NaN is missing.
"""

import math

import torch
from scipy import stats
from torch import Tensor


def within_prompt_std(*scores: Tensor) -> float:
    """Over the prompts of which at least two replies have a score."""
    rows = [row[~row.isnan()].double() for part in scores for row in part]
    variances = [row.var() for row in rows if len(row) > 1]
    return torch.stack(variances).mean().sqrt().item() if variances else math.nan


def correlation(first: Tensor, second: Tensor) -> float:
    """Pearson's, over the entries that both have; NaN where either is constant."""
    both = torch.stack([first.flatten(), second.flatten()])
    both = both[:, ~both.isnan().any(0)]
    if both.shape[1] < 2 or both.std(1).min() < 1e-6:
        return math.nan
    return torch.corrcoef(both.double())[0, 1].item()


def within_prompt_correlation(first: Tensor, second: Tensor) -> float:
    both = torch.stack([first, second]).masked_fill((first + second).isnan(), math.nan)
    return correlation(*(both - both.nanmean(2, keepdim=True)))


def credit(margins: Tensor, first_wins: Tensor) -> Tensor:
    """1 where the margin picks the likelier winner, 0 where it does not, ½ where it is a tie."""
    return (1 + margins.sign() * (first_wins - 0.5).sign()) / 2


def share_interval(values: Tensor, clusters: Tensor) -> tuple[float, float, float]:
    """Wilson's interval for values in [0, 1], on as many as the clusters are worth (Kish)."""
    mean, low, _ = clustered_interval(values, clusters)
    groups = len(clusters.unique())
    if groups < 2:
        return mean, 0.0, 1.0
    error = (mean - low) / float(stats.t.ppf(0.975, groups - 1))
    # With no spread to go by, as at 100%, only the clusters are known to be independent.
    count = min(mean * (1 - mean) / error**2, len(values)) if error > 1e-9 else groups
    pull = float(stats.norm.ppf(0.975)) ** 2 / count
    centre, reach = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return mean, max((centre - reach) / (1 + pull), 0.0), min((centre + reach) / (1 + pull), 1.0)


def clustered_interval(values: Tensor, clusters: Tensor) -> tuple[float, float, float]:
    """The mean and its 95% interval, where values that share a cluster are not independent."""
    values = values.double()
    mean = values.mean().item()
    names, index = clusters.unique(return_inverse=True)
    count = len(names)
    if count < 2:
        return mean, math.nan, math.nan
    residuals = values.new_zeros(count).index_add(0, index, values - mean)
    error = math.sqrt(count / (count - 1) * residuals.square().sum().item()) / len(values)
    half_width = float(stats.t.ppf(0.975, count - 1)) * error
    return mean, mean - half_width, mean + half_width
