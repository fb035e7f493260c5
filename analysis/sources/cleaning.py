"""From another trainer's rows to one run's curve."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd

from overopt.analysis.statistics.noise import needs_smoothing
from overopt.pipeline.errors import UserError

_SKIPPED = "Rows that lack kl or gold are skipped"
_STEPS_BETWEEN_RESUMES, _MUCH_DENSER, _ROUNDING = 5, 3, 1e-3


def one_row_per_update(rows: pd.DataFrame, is_log: bool, tally: Counter[str]) -> pd.DataFrame:
    """In order. The index counts lines, which errors cite."""
    if "update" not in rows or rows["update"].isna().all():
        return rows.drop(columns="update", errors="ignore")
    undated = rows["update"].isna()
    if not is_log and (lost := undated & rows[_needed(rows)].notna().all(axis=1)).any():
        raise UserError(
            f"Line {rows.index[lost][0]} has no update, though others do. Fill it in, or "
            "remove it if it is no evaluation."
        )
    tally[_SKIPPED] += int(undated.sum())
    rows = _without_abandoned(rows[~undated], is_log, tally)
    by_update = rows.groupby("update")
    earliest = by_update.transform("first")
    for name in earliest:
        if not (differs := rows[name].notna() & (rows[name] != earliest[name])).any():
            continue
        if is_log:
            tally["Values logged again at one update give way to the later ones"] += int(
                differs.sum()
            )
            continue
        row = rows[differs].iloc[0]
        raise UserError(
            f"Line {row.name}: update {row['update']:g} comes again in one run, with {name} "
            f"{row[name]:g} after {earliest[name][differs].iloc[0]:g}. Tell the runs apart "
            "with a run or seed column (--column run=NAME), or remove one of the rows."
        )
    # Some trainers log each metric of one evaluation on its own row.
    merged = by_update.last().reset_index()
    if not is_log:
        if not rows["update"].is_monotonic_increasing:
            tally["Runs whose rows are out of order are sorted by update"] += 1
        joined = len(rows) - len(merged)
        tally["Rows that repeat or complete another at the same update are joined to it"] += joined
        merged.index = rows.drop_duplicates("update").sort_values("update").index
    return merged


def _without_abandoned(rows: pd.DataFrame, is_log: bool, tally: Counter[str]) -> pd.DataFrame:
    """A run that is resumed from a checkpoint goes back, and what it had logged since is void."""
    updates, values = rows["update"].to_numpy(), rows.drop(columns="update").to_numpy(dtype=float)
    returns = np.flatnonzero(np.diff(updates) < 0) + 1
    if len(returns) > max(len(rows) // _STEPS_BETWEEN_RESUMES, is_log):
        return rows
    is_void = np.zeros(len(rows), dtype=bool)
    for at, end in itertools.pairwise([*returns, len(rows)]):
        # It must log again what it had logged, and not add other metrics or repeat the same rows.
        old, new = (
            pd.DataFrame(values[part]).groupby(updates[part]).last()
            for part in (slice(at), slice(at, end))
        )
        goes_on = is_log or (updates[at] > updates[:at].min() and end - at > 1)
        if goes_on and ((old - new) / new).abs().gt(_ROUNDING).any(axis=None):
            # Of the update that it resumes at, what it does not log again still holds.
            is_whole = not is_log or np.isnan(values[at]).sum() <= np.isnan(values[at - 1]).sum()
            is_void[:at] |= updates[:at] >= updates[at] if is_whole else updates[:at] > updates[at]
            tally[
                f"A run was resumed at update {updates[at]:g}, so what it had logged from there "
                "on is left out"
            ] += int((updates[:at] >= updates[at]).sum())
    return rows[~is_void]


def _needed(rows: pd.DataFrame) -> list[str]:
    has_kl = "kl" in rows and rows["kl"].notna().any()
    names = ["kl", "gold"] if has_kl or "update" not in rows else ["gold"]
    return list(rows.filter(names)) or ["proxy"]


def at_golds_updates(rows: pd.DataFrame, is_log: bool, notes: list[str]) -> pd.DataFrame:
    """Trainers validate now and then, and before the first step has logged anything."""
    score = "gold" if "gold" in rows else "proxy"
    if "update" not in rows or (updates := rows.loc[rows[score].notna(), "update"]).empty:
        return rows
    if is_log and "kl" in rows and rows["kl"].notna().any():
        rows = rows.assign(kl=rows["kl"].mask(rows["update"] == 0, 0.0))
    kept = rows[rows[score].notna()].copy() if is_log else rows.copy()
    for name in rows.columns.drop(["update", score]):
        known = rows.set_index("update")[name].dropna()
        if len(known) > _MUCH_DENSER * len(updates) > _MUCH_DENSER and needs_smoothing(
            known.to_numpy()
        ):
            around = np.abs(np.subtract.outer(updates.to_numpy(), known.index.to_numpy()))
            is_near = around <= updates.diff().median() / 2
            means = [known[near].mean() for near in is_near]
            kept.loc[updates.index, name] = means
            notes.append(
                f"The {name} is noisy, and logged more often than gold, so it is averaged round "
                "each of gold's updates."
            )
        if is_log and len(known) and kept[name].isna().any():
            kept[name] = kept[name].fillna(
                pd.Series(np.interp(updates, known.index, known), updates.index)
            )
            notes.append(
                f"Where {score} was logged without {name}, that is read off its neighbours."
            )
    return kept


def clean(rows: pd.DataFrame, every_kl: pd.Series | None, tally: Counter[str]) -> pd.DataFrame:
    """Complete rows in training order.

    `every_kl` is of all the source's runs. It is None in a log, whose KL is a sampled estimate.
    """
    has_kl = "kl" in rows and rows["kl"].notna().any()
    needed = _needed(
        rows if has_kl or every_kl is not None else rows.drop(columns="kl", errors="ignore")
    )
    curve = rows.dropna(subset=needed)
    tally[_SKIPPED] += len(rows) - len(curve)
    if has_kl and every_kl is not None:
        # An estimate of a KL near 0 may fall just below it; more is a sign or another quantity.
        slight = min(1.0, max(0.05, 0.1 * every_kl.max()))
        if not (wrong := curve["kl"][curve["kl"] < -slight]).empty:
            raise UserError(
                f"Line {wrong.index[0]}: kl is {wrong.iloc[0]:g}, too far below 0 to be noise. "
                "Correct it, or choose the KL from the reference policy with --column kl=NAME."
            )
    if has_kl:  # only after smoothing, which would otherwise be biased upwards
        tally["Slightly negative KL estimates are set to 0"] += int((curve["kl"] < 0).sum())
    if "update" not in rows and every_kl is not None:
        curve = _in_training_order(curve.assign(kl=curve["kl"].clip(lower=0.0)), tally)
    return curve.reset_index(drop=True)


def _in_training_order(curve: pd.DataFrame, tally: Counter[str]) -> pd.DataFrame:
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
            f"Line {kl.index[suspect][0]}: kl returns to {kl[suspect].iloc[0]:g}, as if another "
            "run began. Add a run column, or an update column if this is one run."
        )
    return curve
