"""Best-of-n from one pool of samples, as in Gao et al. (arXiv 2210.10760). No torch."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln


def kl_bound(n: Any) -> Any:
    return np.log(n) - (n - 1) / n


def weights(scores: pd.Series, prompts: pd.Series, sizes: Iterable[int]) -> Iterator[pd.Series]:
    """For each n, each sample's chance of being the best of n drawn without replacement.

    Sorted by rising score, the i-th of N has the weight C(i−1, n−1) / C(N, n), and ties share
    theirs. A sample with no score is never drawn, and n is at most the number that have one.
    """
    by_prompt = scores.groupby(prompts)
    pool = by_prompt.transform("count").clip(lower=1)
    below, up_to = by_prompt.rank("min") - 1, by_prompt.rank("max")

    def all_among(lowest: pd.Series, n: pd.Series) -> pd.Series:
        """C(lowest, n) / C(pool, n): the chance that all n come from the lowest scores."""
        k = np.maximum(lowest, n)
        logs = gammaln(k + 1) - gammaln(k - n + 1) - gammaln(pool + 1) + gammaln(pool - n + 1)
        return np.exp(logs) * (lowest >= n)

    for size in sizes:
        n = pool.clip(upper=size)
        yield ((all_among(up_to, n) - all_among(below, n)) / (up_to - below)).fillna(0.0)


def sizes(max_n: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 11, ...: about even in KL."""
    steps = (round(2 ** (half / 2)) for half in range(2 * max_n.bit_length()))
    return sorted({n for n in steps if n < max_n} | {max_n})
