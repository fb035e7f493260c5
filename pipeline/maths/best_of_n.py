"""Best-of-n from one pool of samples, as in Gao et al. (arXiv 2210.10760)."""

import math

import torch
from torch import Tensor


def kl_bound(n: int) -> float:
    return math.log(n) - (n - 1) / n


def weights(scores: Tensor, n: int) -> Tensor:
    """Each sample's chance of being the best of n drawn without replacement. [prompts, samples].

    Sorted by rising score, the i-th of N has the weight C(i−1, n−1) / C(N, n).
    """
    pool = scores.shape[1]
    subsets = math.comb(pool, n)
    by_rank = [math.comb(below, n - 1) / subsets for below in range(pool)]
    ranks = scores.argsort(dim=1, stable=True).argsort(dim=1)
    return torch.tensor(by_rank, dtype=torch.float64)[ranks]


def sizes(max_n: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, ...: about even in KL."""
    steps = (round(2 ** (half / 2)) for half in range(2 * max_n.bit_length()))
    return sorted({n for n in steps if n < max_n} | {max_n})
