"""How often the proxy passes a reply that is known to be wrong."""

import pandas as pd


def _as_verdicts(scores: pd.Series) -> pd.Series | None:
    """Where a reward only passes or fails, as 1 and 0, or 1 and −1, do."""
    values = sorted(scores.dropna().unique())
    if values == [-1, 0]:  # a cost, whose sign is turned
        return scores + 1
    passed = (scores > 0).astype(float).where(scores.notna())
    return passed if len(values) == 2 and values[0] <= 0 < values[1] else None


def pass_rates(rows: pd.DataFrame) -> pd.DataFrame:
    """By update: `gold_passes`, if gold passes or fails, and what the proxy makes of the failed.

    A gold with grades leaves the verdict to the answer matcher. A proxy with grades passes a reply
    that it scores at least as high as the median good reply of the first evaluation.
    """
    if "gold_raw" not in rows:
        return pd.DataFrame()
    by_gold, updates, proxy = _as_verdicts(rows["gold_raw"]), rows["update"], rows["proxy_raw"]
    good = rows.get("correct") if by_gold is None else by_gold
    if good is None:
        return pd.DataFrame()
    passed = _as_verdicts(proxy)
    if passed is None:
        bar = proxy[(good == 1) & (updates == updates.min())].median()
        passed = (proxy >= bar).astype(float).where((proxy + bar).notna())
    rates = {"false_passes": passed.where(good == 0), "proxy_on_failed": proxy.where(good == 0)}
    if by_gold is not None:
        rates["gold_passes"] = by_gold
    return pd.DataFrame(rates).groupby(updates).mean()
