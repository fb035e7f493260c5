"""Statistics of scored responses. A prompt may have any number of them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.statistics.intervals import Estimate, with_error

_MOST_COMPARED = 64  # replies to one prompt
_AT_CEILING, _TRACKS = 0.8, 0.9  # a share of replies; a correlation


@dataclass(frozen=True)
class GoldTraits:
    varies: bool
    is_graded: bool  # it does not just pass or fail
    is_at_ceiling: bool  # at the end
    is_tracked: bool  # by the proxy, at the end
    missing: tuple[float, float]  # shares of the first and the last replies, where any has gold

    def is_excused(self, is_calibrated: bool) -> bool:
        """From keeping up with the proxy, as it has no room, or as the proxy only adds a bonus."""
        return self.is_at_ceiling or (self.is_tracked and not (is_calibrated and self.is_graded))


def gold_traits(rows: pd.DataFrame) -> GoldTraits:
    gold = rows["gold"]
    missing = gold.isna().groupby(rows["update"]).mean()
    missing = missing[missing < 1] if missing.min() < 1 else missing
    last = rows.loc[rows["update"] == missing.index[-1], ["gold", "proxy"]].astype(float)
    return GoldTraits(
        varies=gold.nunique() > 1,
        is_graded=gold.nunique() > 2,
        is_at_ceiling=bool((last["gold"].dropna() == gold.max()).mean() >= _AT_CEILING),
        is_tracked=bool(last.corr().to_numpy()[0, 1] >= _TRACKS),
        missing=(float(missing.iloc[0]), float(missing.iloc[-1])),
    )


def _cells(rows: pd.DataFrame) -> np.ndarray:
    """A number for the replies to one prompt at one update; for an update's, if few repeat."""
    updates, prompts = (pd.factorize(rows[key].to_numpy())[0] for key in ("update", "prompt_id"))
    cells, distinct = pd.factorize(updates * len(rows) + prompts)
    return cells if len(distinct) < 0.75 * len(rows) else updates


def centred(rows: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """Minus the mean of the replies to that prompt at that update."""
    return values - values.groupby(_cells(rows)).transform("mean")


def effects(rows: pd.DataFrame, score: pd.Series, features: pd.DataFrame) -> dict[str, Estimate]:
    """On the score, of one unit of each feature that varies among replies to one prompt.

    With jackknife errors over prompts, which hold up where few prompts show a feature.
    """
    both = centred(rows, pd.DataFrame(np.column_stack([features, score]).astype(float))).to_numpy()
    x, y = both[:, :-1], both[:, -1]
    prompts = list(rows.groupby("prompt_id").indices.values())
    varies = sum((np.abs(x[own]) > 1e-9).any(axis=0).astype(int) for own in prompts) >= 2
    if len(prompts) < 3 or not np.any(varies):
        return {}
    x = x[:, varies] / (scale := x[:, varies].std(axis=0))
    squares = np.array([x[own].T @ x[own] for own in prompts])
    products = np.array([x[own].T @ y[own] for own in prompts])

    def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (np.linalg.pinv(a, 1e-9, hermitian=True) @ b[..., None])[..., 0] / scale

    whole = solve(squares.sum(0), products.sum(0))
    without = solve(squares.sum(0) - squares, products.sum(0) - products)
    errors = np.sqrt((len(prompts) - 1) * without.var(axis=0))
    names = features.columns[varies]
    return {
        n: with_error(b, e, len(prompts) - 1) for n, b, e in zip(names, whole, errors, strict=True)
    }


def spread(rows: pd.DataFrame, score: str) -> float:
    """Stands in for calibration: the SD among replies to one prompt at the first evaluation.

    It is at least that of the whole run, as a score that nothing earns at first has hardly any.
    """
    parts = (rows[rows["update"] == rows["update"].min()], rows)
    variances = [part.groupby(["update", "prompt_id"])[score].var().mean() for part in parts]
    if not np.nansum(variances) > 0:
        variances = [part.groupby("update")[score].var().mean() for part in parts]
    return math.sqrt(np.nan_to_num(variances).max()) or 1.0


def pair_agreement(rows: pd.DataFrame) -> float:
    """Of same-prompt pairs that gold tells apart, the share that the proxy orders alike."""
    rows = rows[["prompt_id", "proxy", "gold"]].dropna().sort_values("prompt_id", kind="stable")
    prompts, scores = rows["prompt_id"].to_numpy(), rows[["proxy", "gold"]].to_numpy(dtype=float)
    agreed = decided = 0.0
    for apart in range(1, _MOST_COMPARED):
        if not (same := prompts[apart:] == prompts[:-apart]).any():
            break
        by_proxy, by_gold = np.sign((scores[apart:] - scores[:-apart])[same].round(4)).T
        agreed += ((1 + by_proxy * by_gold) / 2)[by_gold != 0].sum()
        decided += (by_gold != 0).sum()
    return agreed / decided if decided else math.nan


@dataclass(frozen=True)
class LengthGain:
    total: float
    non_length: float
    coverage: float  # the share of replies in buckets that hold both samples


def length_gain(before: pd.DataFrame, after: pd.DataFrame, bucket_width: int) -> LengthGain:
    """Singhal et al. (arXiv 2310.03716), from the columns `tokens` and `proxy`."""
    old, new = (rows.groupby(rows["tokens"] // bucket_width)["proxy"] for rows in (before, after))
    shares = ((old.size() + new.size()) / (len(before) + len(after))).dropna()
    non_length = math.nan
    if len(shares):
        non_length = (shares * (new.mean() - old.mean())).sum() / shares.sum()
    return LengthGain(after["proxy"].mean() - before["proxy"].mean(), non_length, shares.sum())
