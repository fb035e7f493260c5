"""Which rows of a table of curves are one run, and what tells it from the others."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import listed
from overopt.analysis.sources.replicates import unique
from overopt.analysis.study.captions import varying_keys
from overopt.pipeline.errors import UserError

_VARIES = "varying"


def split_runs(rows: pd.DataFrame, extras: Sequence[str]) -> list[pd.DataFrame]:
    keys = [key for key in ("run", "seed", "beta") if key in rows]
    unlabelled = rows[keys].isna().any(axis=1) & rows.filter(["kl", "gold"]).isna().all(axis=1)
    pieces = [rows[~unlabelled]]
    for key in keys:
        for piece in pieces:
            empty = piece[key].isna()
            # A named run may lack a β or a seed altogether, as a baseline does.
            if empty.any() and not (empty.all() and "run" in rows):
                raise UserError(
                    f"Line {piece.index[empty][0]} has no {key}, though other lines do. "
                    "Fill it in on every row."
                )
            if key == "beta":
                _check_beta_is_fixed(piece)
        pieces = [part for piece in pieces for part in _parts(piece, key)]
    for key in extras:
        pieces = [
            part
            for piece in pieces
            for part in (_parts(piece, key) if _separates_curves(piece, key) else [piece])
        ]
    return pieces


def _parts(rows: pd.DataFrame, key: str) -> list[pd.DataFrame]:
    return [part for _, part in rows.groupby(key, sort=False, dropna=False)]


def _check_beta_is_fixed(rows: pd.DataFrame) -> None:
    """An adaptive controller's β would cut one curve into many."""
    parts = _parts(rows, "beta")
    if len(parts) < 2:
        return
    adaptive = sum(len(part) == 1 for part in parts) > len(parts) / 2
    if "update" in rows:
        spans = sorted((part["update"].min(), part["update"].max()) for part in parts)
        adaptive |= all(end < start for (_, end), (start, _) in pairwise(spans))
    if adaptive:
        raise UserError(
            f"Line {parts[1].index[0]}: beta changes from {first(parts[0], 'beta'):g} to "
            f"{first(parts[1], 'beta'):g} within what looks like one run. Give each run one beta "
            "on all its rows, or remove the column."
        )


def _separates_curves(rows: pd.DataFrame, key: str) -> bool:
    """True of a setting such as lr, each value of which has a curve from the start.

    False of an epoch, whose values follow each other, and of a metric, whose values scatter.
    """
    codes = pd.factorize(rows[key])[0]
    if codes.size == 0 or codes.min() < 0 or codes.max() == 0:
        return False
    progress = rows["update" if "update" in rows else "kl"].groupby(codes)
    in_blocks = bool((np.diff(codes) >= 0).all())
    starts = progress.min()
    return bool(
        progress.size().min() > 1
        and starts.max() < progress.median().min()
        and (in_blocks or starts.nunique() == 1)
    )


def first(rows: pd.DataFrame, key: str) -> Any:
    values = rows[key].dropna().tolist() if key in rows else []
    return values[0] if values else None


def settings_of(
    pieces: Sequence[pd.DataFrame], extras: Sequence[str], notes: list[str]
) -> list[dict[str, Any]]:
    values = [
        {key: first(piece, key) if piece[key].nunique() <= 1 else _VARIES for key in extras}
        for piece in pieces
    ]
    # Two constant values make a setting, even if a third run has a schedule for it.
    keys = []
    for key in extras:
        seen = {own[key] for own in values}
        if len(seen - {_VARIES, None} if _VARIES in seen else seen) > 1:
            keys.append(key)
    if keys:
        notes.append(
            f"Runs that differ in {listed(keys)} are not averaged together. Remove any such column "
            "that is not a setting."
        )
    return [{key: own[key] for key in keys} for own in values]


def run_names(
    pieces: Sequence[pd.DataFrame], settings: Sequence[Mapping[str, Any]], fallback: str
) -> list[str]:
    given = [first(piece, "run") or fallback for piece in pieces]
    traits = [
        {"beta": first(piece, "beta"), "seed": first(piece, "seed"), **own}
        for piece, own in zip(pieces, settings, strict=True)
    ]
    names = []
    for name, own in zip(given, traits, strict=True):
        namesakes = [other for same, other in zip(given, traits, strict=True) if same == name]
        names.append(" ".join([name, *(f"{key}={own[key]}" for key in varying_keys(namesakes))]))
    return unique(names)
