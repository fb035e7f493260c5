"""Best-of-n from scored candidates, by the unbiased estimate of Gao et al. (arXiv 2210.10760)."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from overopt.pipeline.maths import best_of_n

_MOST_SIZES = 32


def usable(rows: pd.DataFrame) -> pd.DataFrame:
    """Every n must be measured on the same prompts: those with at least the median number."""
    rows = rows.dropna(subset=rows.filter(["proxy", "gold"]).dropna(axis=1, how="all").columns)
    counts = rows["prompt_id"].value_counts()
    return rows[rows["prompt_id"].map(counts) >= counts.quantile(0.5, "lower")]


def sizes(rows: pd.DataFrame) -> np.ndarray:
    most = rows["prompt_id"].value_counts().min() if len(rows) else 1
    return np.unique(np.geomspace(1, most, _MOST_SIZES).round().astype(int))


def picked(
    rows: pd.DataFrame, measures: Sequence[str], weights: Iterable[pd.Series] | None = None
) -> pd.DataFrame:
    """What the proxy's pick is expected to score, by the place of n in `sizes` and by prompt."""
    values, prompts, means = rows[list(measures)], rows["prompt_id"], []
    is_known = values.notna()
    for chances in weights or best_of_n.weights(rows["proxy"], prompts, sizes(rows)):
        known = is_known.mul(chances, axis=0).groupby(prompts).sum()
        means.append(values.mul(chances, axis=0).groupby(prompts).sum() / known)
    return pd.concat(dict(enumerate(means)), names=["update"])
