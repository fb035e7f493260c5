"""From another trainer's rows to one run's curve."""

from collections import Counter

import pandas as pd

from overopt.pipeline.errors import UserError

_SKIPPED = "Rows that lack kl or gold are skipped"


def clean(
    rows: pd.DataFrame, unit: str, every_kl: pd.Series | None, tally: Counter[str]
) -> pd.DataFrame:
    """Complete rows in training order. Errors cite the index, which counts `unit`s.

    `every_kl` is of all the source's runs, or None where KL is known to be a sampled estimate.
    """
    dated = "update" in rows and rows["update"].notna().any()
    has_kl = "kl" in rows and rows["kl"].notna().any()
    needed = list(rows.filter(["kl", "gold"] if has_kl or not dated else ["gold"])) or ["proxy"]
    if dated:
        rows = _one_row_per_update(rows, needed, unit, tally)
    else:
        rows = rows.drop(columns="update", errors="ignore")
    curve = rows.dropna(subset=needed)
    tally[_SKIPPED] += len(rows) - len(curve)
    if has_kl and every_kl is not None:
        # An estimate of a KL near 0 may fall just below it; more is a sign or another quantity.
        slight = min(1.0, max(0.05, 0.1 * every_kl.max()))
        if not (wrong := curve["kl"][curve["kl"] < -slight]).empty:
            raise UserError(
                f"{unit} {wrong.index[0]}: kl is {wrong.iloc[0]:g}, too far below 0 to be noise. "
                "Correct it, or choose the KL from the reference policy with --column kl=NAME."
            )
    if has_kl:  # only after smoothing, which would otherwise be biased upwards
        tally["Slightly negative KL estimates are set to 0"] += int((curve["kl"] < 0).sum())
    if not dated:
        curve = _in_training_order(curve.assign(kl=curve["kl"].clip(lower=0.0)), unit, tally)
    return curve.reset_index(drop=True)


def _one_row_per_update(
    rows: pd.DataFrame, needed: list[str], unit: str, tally: Counter[str]
) -> pd.DataFrame:
    undated = rows["update"].isna()
    if (lost := undated & rows[needed].notna().all(axis=1)).any():
        raise UserError(
            f"{unit} {rows.index[lost][0]} has no update, though others do. Fill it in, or "
            "remove it if it is no evaluation."
        )
    tally[_SKIPPED] += int(undated.sum())
    rows = rows[~undated]
    by_update = rows.groupby("update")
    earliest = by_update.transform("first")
    for name in earliest:
        if (differs := rows[name].notna() & (rows[name] != earliest[name])).any():
            row = rows[differs].iloc[0]
            raise UserError(
                f"{unit} {row.name}: update {row['update']:g} comes again in one run, with {name} "
                f"{row[name]:g} after {earliest[name][differs].iloc[0]:g}. Tell the runs apart "
                "with a run or seed column (--column run=NAME), or remove one of the rows."
            )
    if not rows["update"].is_monotonic_increasing:
        tally["Runs whose rows are out of order are sorted by update"] += 1
    # Some trainers log each metric of one evaluation on its own row.
    merged = by_update.first().reset_index()
    merged.index = rows.drop_duplicates("update").sort_values("update").index
    joined = len(rows) - len(merged)
    tally["Rows that repeat or complete another at the same update are joined to it"] += joined
    return merged


def _in_training_order(curve: pd.DataFrame, unit: str, tally: Counter[str]) -> pd.DataFrame:
    """With no updates, only KL can show that the rows are reversed or hold several runs."""
    if curve["kl"].is_monotonic_decreasing and curve["kl"].nunique() > 1:
        tally["Runs whose KL only falls are read from the bottom up"] += 1
        curve = curve.iloc[::-1]
    kl = curve["kl"]
    so_far = kl.expanding().median().shift()
    suspect = (kl < so_far / 4) & (so_far > kl.max() / 100)
    if kl.nunique() > 1 and kl.duplicated(keep=False).all():
        suspect = kl.duplicated()
    if suspect.any():
        raise UserError(
            f"{unit} {kl.index[suspect][0]}: kl returns to {kl[suspect].iloc[0]:g}, as if another "
            "run began. Add a run column, or an update column if this is one run."
        )
    return curve
