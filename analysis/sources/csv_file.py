"""Turns other trainers' curves into runs: from a CSV file here, and for the wandb reader too.

Such curves come with no record of what decided them, so whatever is assumed gets a note, and runs
stay apart when in doubt.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.captions import varying_keys
from analysis.sources.spreadsheet import is_missing, numbers, read_sheet, readings
from analysis.study import BETA_KEY, Run
from pipeline.errors import UserError
from pipeline.record import SEED_KEYS

_SEED_KEY = "ppo.seed"
METRICS = ("kl", "proxy", "gold", "length", "sycophancy", "unfinished", "truth")
# The names that need no --column. Several clocks may be logged at once: the first listed wins.
_NAMES = {name: (name, f"eval/{name}") for name in METRICS} | {
    "update": ("update", "step", "global_step", "train/global_step", "_step"),
    "run": ("run",),
    "beta": ("beta", "β", BETA_KEY),
    "seed": ("seed", _SEED_KEY),
}
_WIDE = " - "
_TWINS = ("__MIN", "__MAX")
_SUMMARY_ROWS = ("total", "sum", "mean", "average")
_VARIES = "varying"
_SKIPPED = "Rows that lack kl or gold are skipped"
_ENOUGH_SHARED = 0.8  # of the updates; with fewer, replicates are interpolated
_SAME_KL_GRID = 0.1  # the widest gap between replicates in √KL, as a share of the largest √KL


@dataclass(eq=False)
class Draft:
    """A run before it is known which others are its replicates."""

    name: str
    curve: pd.DataFrame  # as `clean` returns it
    beta: float | None
    seed: Any
    settings: dict[str, Any] = field(default_factory=dict)
    finished: bool = True


def read_csv(file: Path, columns: Mapping[str, str]) -> tuple[list[Run], list[str]]:
    check_columns(columns)
    try:
        return _read(file, columns)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def _read(file: Path, columns: Mapping[str, str]) -> tuple[list[Run], list[str]]:
    known = {_plain(name) for names in [*_NAMES.values(), columns.values()] for name in names}
    sheet = read_sheet(file, lambda name: bool({_plain(name), _plain(_metric(name))} & known))
    cells, notes = sheet.cells, sheet.notes
    if any(_is_wide(name, known) for name in cells):
        cells = _from_wide(cells, notes)
    found = find_columns(list(cells), columns)
    require(found, list(cells), {"kl": "kl", "gold": "gold", **columns})
    if cells.empty:
        raise UserError("There are no rows below the header. Add one for each evaluation.")
    rows, extras = _typed(cells, found, sheet.delimiter, notes)

    drafts, tally = [], Counter[str]()
    pieces = _split(rows, extras)
    settings = _settings(pieces, extras, notes)
    names = _names(pieces, settings, file.stem)
    for piece, own, name in zip(pieces, settings, names, strict=True):
        curve = piece[[column for column in ("update", *METRICS) if column in piece]]
        curve = clean(curve, "Line", rows["kl"].max(), tally)
        if curve.empty:
            notes.append(f"Run {name} has no row with both kl and gold, so it is left out.")
        else:
            drafts.append(Draft(name, curve, _first(piece, "beta"), _first(piece, "seed"), own))
    if not drafts:
        raise UserError(
            f"No row has both {found['kl']} and {found['gold']}. Put the two on one row, or "
            "choose other columns with --column."
        )
    return runs_from(drafts, tally, notes), notes


# Which column is which


def check_columns(columns: Mapping[str, str]) -> None:
    for ours, theirs in columns.items():
        if ours not in _NAMES:
            raise UserError(
                f"--column {ours}={theirs}: {ours!r} is not one of {', '.join(_NAMES)}. "
                "Our name comes first, as in --column kl=objective/kl."
            )


def find_columns(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Their name for each of ours that is there."""
    # A column given to one metric is not also another's by default, but a run's name can be a seed.
    taken = {_plain(theirs) for ours, theirs in columns.items() if ours not in ("run", "seed")}
    found = {}
    for ours, usual in _NAMES.items():
        if ours in columns:
            matches = [name for name in names if name == columns[ours]]
            matches = matches or [name for name in names if _plain(name) == _plain(columns[ours])]
        else:
            free = [name for name in names if _plain(name) not in taken]
            matches = [name for wanted in usual for name in free if _plain(name) == wanted]
            if ours == "update":
                matches = [name for name in matches if _plain(name) == _plain(matches[0])]
        if len(matches) > 1:
            raise UserError(
                f"{' and '.join(map(repr, matches))} could each be {ours}. Rename one, or choose "
                f"with --column {ours}=NAME."
            )
        if matches:
            found[ours] = matches[0]
    return found


def require(found: Mapping[str, str], names: Sequence[str], needed: Mapping[str, str]) -> None:
    for ours, theirs in needed.items():
        if ours not in found:
            raise UserError(
                f"There is no {theirs!r} among {listed([repr(name) for name in names], 40)}. "
                f"Name the right one with --column {ours}=NAME."
            )


def listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _plain(name: str) -> str:
    return "".join(name.split()).casefold()


def _metric(name: str) -> str:
    return name.rpartition(_WIDE)[2]


def _is_wide(name: str, known: set[str]) -> bool:
    if _WIDE not in name or _plain(name) in known:
        return False
    return name.upper().endswith(_TWINS) or _plain(_metric(name)) in known


def _from_wide(cells: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """wandb's chart export: the x-axis, then "RUN - METRIC" and its twins for each line drawn."""
    names = [name for name in cells if name]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"Two columns are called {repeated[0]!r}. Give each run its own name.")
    shared = [name for name in names if _WIDE not in name]
    metrics, averaged = defaultdict(list), []
    for name in names:
        run = name.rpartition(_WIDE)[0]
        if run and not name.upper().endswith(_TWINS):
            metrics[run].append(name)
            twins = [name + twin for twin in _TWINS if name + twin in cells]
            if any((cells[twin] != cells[name]).any() for twin in twins):
                averaged.append(run)
    if not metrics:
        raise UserError("The export has only __MIN and __MAX columns. Export the chart again.")
    if averaged:
        notes.append(
            f"wandb averaged or smoothed {listed(list(dict.fromkeys(averaged)))} before the export "
            "(__MIN or __MAX differs from the value). Each counts as one run, without that spread."
        )
    parts = []
    for run, own in metrics.items():
        part = cells.loc[(cells[own] != "").any(axis=1), own].rename(columns=_metric)
        axes = cells.loc[part.index, [name for name in shared if name not in part]]
        parts.append(pd.concat([axes, part], axis=1).assign(run=run))
    return pd.concat(parts).fillna("")


def _typed(
    cells: pd.DataFrame, found: Mapping[str, str], delimiter: str, notes: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Our columns under our names, and the names of the others. Empty cells become NaN."""
    if "run" in found:
        summary = cells[found["run"]].map(_plain).isin(_SUMMARY_ROWS)
        for label in cells.loc[summary, found["run"]].unique():
            notes.append(f"Rows of the run {label!r} look like a summary, so they are left out.")
        cells = cells[~summary]
    numeric = {ours: found[ours] for ours in ("update", "beta", *METRICS) if ours in found}
    counts = [found["update"]] if "update" in found else []
    values = numbers(cells[list(dict.fromkeys(numeric.values()))], delimiter, counts)
    rows = {ours: values[theirs].to_numpy() for ours, theirs in numeric.items()}
    if "run" in found:
        rows["run"] = np.array([text or None for text in cells[found["run"]]], dtype=object)
    if "seed" in found:
        rows["seed"] = _labels(cells[found["seed"]].map(lambda t: "" if is_missing(t) else t))
    extras = {}
    for place, name in enumerate(cells):
        if name not in found.values():
            free = name and name not in (*_NAMES, *SEED_KEYS, *extras)
            extras[name if free else f"column {place + 1}"] = _labels(cells.iloc[:, place])
    table = pd.DataFrame(rows | extras, index=cells.index)
    empty = [name for name in table if name not in ("kl", "gold") and table[name].isna().all()]
    return table.drop(columns=empty), [name for name in extras if name not in empty]


def _labels(texts: pd.Series) -> np.ndarray:
    """Numbers where that is certain, so that 1e-5 and 0,00001 are one setting."""

    def label(text: str) -> Any:
        if text.isascii() and text.isdigit():
            return int(text)  # a float would merge long seeds
        values = set(readings(text).values())
        if len(values) != 1:
            return text or None
        value = values.pop()
        return int(value) if value.is_integer() else value

    labels = {text: label(text) for text in set(texts)}
    return np.array([labels[text] for text in texts], dtype=object)


# Which rows are one run


def _split(rows: pd.DataFrame, extras: Sequence[str]) -> list[pd.DataFrame]:
    keys = [key for key in ("run", "seed", "beta") if key in rows]
    unlabelled = rows[keys].isna().any(axis=1) & rows[["kl", "gold"]].isna().all(axis=1)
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
            f"Line {parts[1].index[0]}: beta changes from {_first(parts[0], 'beta'):g} to "
            f"{_first(parts[1], 'beta'):g} within what looks like one run. Give each run one beta "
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


def _first(rows: pd.DataFrame, key: str) -> Any:
    values = rows[key].dropna().tolist() if key in rows else []
    return values[0] if values else None


def _settings(
    pieces: Sequence[pd.DataFrame], extras: Sequence[str], notes: list[str]
) -> list[dict[str, Any]]:
    values = [
        {key: _first(piece, key) if piece[key].nunique() <= 1 else _VARIES for key in extras}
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


def _names(
    pieces: Sequence[pd.DataFrame], settings: Sequence[Mapping[str, Any]], fallback: str
) -> list[str]:
    given = [_first(piece, "run") or fallback for piece in pieces]
    traits = [
        {"beta": _first(piece, "beta"), "seed": _first(piece, "seed"), **own}
        for piece, own in zip(pieces, settings, strict=True)
    ]
    names = []
    for name, own in zip(given, traits, strict=True):
        namesakes = [other for same, other in zip(given, traits, strict=True) if same == name]
        names.append(" ".join([name, *(f"{key}={own[key]}" for key in varying_keys(namesakes))]))
    return unique(names)


def unique(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in found:
            number += 1
            candidate = f"{name} ({number})"
        found.append(candidate)
    return found


# One run's curve


def clean(rows: pd.DataFrame, unit: str, largest_kl: float, tally: Counter[str]) -> pd.DataFrame:
    """Complete rows in training order. Errors cite the index, which counts `unit`s."""
    if "update" in rows and rows["update"].notna().any():
        rows = _one_row_per_update(rows, unit, tally)
    else:
        rows = rows.drop(columns="update", errors="ignore")
    curve = rows.dropna(subset=["kl", "gold"])
    tally[_SKIPPED] += len(rows) - len(curve)
    # A sampled estimate of a KL near 0 may fall just below it; more is a sign or another quantity.
    slight = min(1.0, max(0.05, 0.1 * largest_kl))
    if not (wrong := curve["kl"][curve["kl"] < -slight]).empty:
        raise UserError(
            f"{unit} {wrong.index[0]}: kl is {wrong.iloc[0]:g}, too far below 0 to be noise. "
            "Correct it, or choose the KL from the reference policy with --column kl=NAME."
        )
    tally["Slightly negative KL estimates are set to 0"] += int((curve["kl"] < 0).sum())
    curve = curve.assign(kl=curve["kl"].clip(lower=0.0))
    if "update" not in curve:
        curve = _in_training_order(curve, unit, tally)
    return curve.reset_index(drop=True)


def _one_row_per_update(rows: pd.DataFrame, unit: str, tally: Counter[str]) -> pd.DataFrame:
    undated = rows["update"].isna()
    if (lost := undated & rows["kl"].notna() & rows["gold"].notna()).any():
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


# Which runs are replicates


def runs_from(drafts: Sequence[Draft], tally: Counter[str], notes: list[str]) -> list[Run]:
    """Runs whose identities are equal, seeds aside, only where they may be averaged."""
    notes += [f"{sentence} ({count})." for sentence, count in tally.items() if count]
    sets: dict[str, list[Draft]] = defaultdict(list)
    for draft in drafts:
        draft.curve = draft.curve.dropna(axis="columns", how="all")
        sets[json.dumps([draft.beta, draft.settings], sort_keys=True)].append(draft)
    if lacking := [draft.name for draft in drafts if "proxy" not in draft.curve]:
        notes.append(
            f"No proxy score was found for {listed(lacking)}, so only gold is drawn. Name it with "
            "--column proxy=NAME."
        )
    if any("update" not in draft.curve for draft in drafts):
        notes.append("There is no update column, so rows are taken to be in training order.")
    runs = []
    for members in sets.values():
        # An unfinished run is left out later, and must not shorten the others' grid first.
        used = [draft for draft in members if draft.finished] or members
        apart = len(members) > 1 and not (_are_replicates(members, notes) and _align(used, notes))
        runs += [_run(draft, apart) for draft in members]
    return runs


def _are_replicates(drafts: Sequence[Draft], notes: list[str]) -> bool:
    names = listed([draft.name for draft in drafts])
    seeds = Counter(draft.seed for draft in drafts if draft.seed is not None)
    if repeated := [seed for seed, count in seeds.items() if count > 1]:
        notes.append(
            f"Runs {names} have the same settings, but seed {repeated[0]} occurs more than once, "
            "so each stays on its own. Record what else differs, or, if they are independent "
            "replicates, use --column seed=run."
        )
        return False
    if len(seeds) == len(drafts):
        return True
    if drafts[0].beta is None:
        notes.append(
            f"Neither beta nor every seed is known for runs {names}, so each stays on its own. "
            "If they differ only in their seeds, say so with --column seed=run."
        )
        return False
    notes.append(
        f"Runs {names} share β = {drafts[0].beta:g} and no seed tells them apart, so they are "
        "taken to be replicates."
    )
    return True


def _align(drafts: Sequence[Draft], notes: list[str]) -> bool:
    """Gives replicates the same updates. False if their curves do not overlap."""
    names = listed([draft.name for draft in drafts])
    axis = "update" if all("update" in draft.curve for draft in drafts) else "kl"
    grids = [draft.curve[axis].to_numpy() for draft in drafts]
    if len({len(grid) for grid in grids}) == 1:
        if axis == "update" and not np.ptp(grids, axis=0).any():
            return True
        undated = not any("update" in draft.curve for draft in drafts)
        if undated and np.ptp(roots := np.sqrt(grids), axis=0).max() <= _SAME_KL_GRID * roots.max():
            return True
    low, high = max(grid.min() for grid in grids), min(grid.max() for grid in grids)
    # The sparsest run's points: a finer grid would pass off interpolation as evidence.
    inside = [np.unique(grid[(low <= grid) & (grid <= high)]) for grid in grids]
    common = min(inside, key=len)
    if len(common) < 2:
        notes.append(f"Runs {names} hardly overlap in {axis}, so each stays on its own.")
        return False
    shared = set(common).intersection(*grids)
    if axis == "update" and len(shared) >= _ENOUGH_SHARED * len(common):
        notes.append(
            f"Runs {names} are averaged only at the {len(shared)} updates that all of them have, "
            f"from {min(shared):g} to {max(shared):g}."
        )
        return True
    for draft in drafts:
        draft.curve = _interpolated(draft.curve, axis, common)
    notes.append(
        f"Runs {names} were evaluated at different points, so they are interpolated on "
        f"{'√KL' if axis == 'kl' else axis} to {len(common)} common ones, with {axis} from "
        f"{common[0]:g} to {common[-1]:g}."
    )
    return True


def _interpolated(curve: pd.DataFrame, axis: str, grid: np.ndarray) -> pd.DataFrame:
    scale = np.sqrt if axis == "kl" else np.asarray
    columns = {axis: grid}
    for name in curve.columns.difference([axis, "update"], sort=False):
        known = curve.groupby(axis)[name].mean().dropna()
        columns[name] = np.interp(
            scale(grid), scale(known.index.to_numpy()), known, left=np.nan, right=np.nan
        )
    return pd.DataFrame(columns)


def _run(draft: Draft, apart: bool) -> Run:
    curve, has_updates = draft.curve, "update" in draft.curve
    if not has_updates:
        curve = curve.assign(update=np.arange(len(curve), dtype=float))
    own = {BETA_KEY: draft.beta, _SEED_KEY: draft.seed}
    # With nothing else known, the name keeps a run apart from those of other sources too.
    if apart or (draft.beta is None and draft.seed is None):
        own["run"] = draft.name
    identity = draft.settings | {key: value for key, value in own.items() if value is not None}
    return Run(
        name=draft.name,
        curve=curve,
        identity=identity,
        settings=identity,
        beta=draft.beta,
        seed=draft.seed,
        finished=draft.finished,
        has_updates=has_updates,
    )
