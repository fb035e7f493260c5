"""Reads another trainer's curves from a table or a log."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from overopt.analysis.sources import health, trainers
from overopt.analysis.sources.cleaning import at_golds_updates, clean, one_row_per_update
from overopt.analysis.sources.columns import CLOCKS, METRICS, NAMES, WIDE, Choices, listed, plain
from overopt.analysis.sources.curve_runs import first, run_names, settings_of, split_runs
from overopt.analysis.sources.replicates import Draft, runs_from
from overopt.analysis.sources.spreadsheet import (
    as_frame,
    is_broken,
    is_number,
    labels,
    numbers,
    seeds,
)
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.record.schema import SEED_KEYS

_MEASURED = ("update", *METRICS, "samples", "loss", "gradient")
_TWINS = ("__MIN", "__MAX")
_SUMMARY_ROWS = ("total", "sum", "mean", "average")


def read_curves(
    sheet: Sheet, title: str, choices: Choices, *, is_log: bool = False
) -> tuple[list[Run], list[str]]:
    tally, notes = Counter[str](), list[str]()
    drafts = drafts_in(sheet, title, choices, is_log, tally, notes)
    notes = list(dict.fromkeys(notes))
    return runs_from(drafts, tally, notes), notes


def drafts_in(
    sheet: Sheet, title: str, choices: Choices, is_log: bool, tally: Counter[str], notes: list[str]
) -> list[Draft]:
    """A table is a log too if it has a trainer's names. A log's rows are in the order of time."""
    cells, known = as_frame(sheet, notes), choices.known
    if any(_is_wide(name, known) for name in cells):
        cells = _from_wide(cells, notes)
    names = list(cells)
    is_table, is_log = not is_log, is_log or trainers.is_trainers(names)
    found = trainers.curve_columns(names, choices, is_log, notes)
    if cells.empty:
        raise UserError("There are no rows below the header. Add one for each evaluation.")
    cells = _without_summaries(cells, found, notes)
    rows = _typed(cells, found, sheet.delimiter, is_log)
    rows, extras = _with_others(rows, cells if is_table else cells[[]], found)

    drafts, pieces = [], split_runs(rows, extras)
    settings = settings_of(pieces, extras, notes)
    for piece, own, name in zip(pieces, settings, run_names(pieces, settings, title), strict=True):
        steps = one_row_per_update(piece.filter(_MEASURED), is_log, tally)
        draft = Draft(name, steps, first(piece, "beta"), first(piece, "seed"), own)
        draft.title = str(first(piece, "run") or "")
        if "update" in steps:
            draft.breakdown = health.breakdown(steps)
            draft.last_update = steps.dropna(
                subset=steps.filter(["gold", "proxy"]).columns, how="all"
            )["update"].max()
        curve = steps.drop(columns=["loss", "gradient"], errors="ignore")
        if "kl" in curve and (is_log or "update" in curve):
            curve = health.with_sound_kl(curve, found["kl"], notes)
        curve = at_golds_updates(
            trainers.converted(curve, found, names, choices, notes), is_log, notes
        )
        draft.curve = clean(curve, None if is_log else rows.get("kl"), tally)
        if draft.curve.empty:
            notes.append(f"Run {name} has no row with both kl and gold, so it is left out.")
        else:
            drafts.append(draft)
    if not drafts:
        raise UserError(
            f"No row has both {found.get('kl', 'an update')} and {found.get('gold', 'a score')}. "
            "Put the two on one row, or choose other columns with --column."
        )
    return drafts


def _metric(name: str) -> str:
    return name.rpartition(WIDE)[2]


def _is_wide(name: str, known: set[str]) -> bool:
    if WIDE not in name or plain(name) in known:
        return False
    return name.upper().endswith(_TWINS) or plain(_metric(name)) in known


def _from_wide(cells: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """wandb's chart export: the x-axis, then "RUN - METRIC" and its twins for each line drawn."""
    names = [name for name in cells if name]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"Two columns are called {repeated[0]!r}. Give each run its own name.")
    shared = [name for name in names if WIDE not in name]
    metrics, averaged = defaultdict(list), []
    for name in names:
        run = name.rpartition(WIDE)[0]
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


def _without_summaries(
    cells: pd.DataFrame, found: Mapping[str, str], notes: list[str]
) -> pd.DataFrame:
    if "run" not in found:
        return cells
    summary = cells[found["run"]].map(plain).isin(_SUMMARY_ROWS)
    for label in cells.loc[summary, found["run"]].unique():
        notes.append(f"Rows of the run {label!r} look like a summary, so they are left out.")
    return cells[~summary]


def _typed(
    cells: pd.DataFrame, found: Mapping[str, str], delimiter: str, is_log: bool
) -> pd.DataFrame:
    """Our columns under our names. Empty cells become NaN, and a vital's broken ones infinite."""
    clocks = [found["update"]] if "update" in found else []
    if clocks and is_log and plain(clocks[0]) in CLOCKS:
        clocks += [name for clock in CLOCKS for name in cells if plain(name) == clock]
    clocks = list(dict.fromkeys(clocks))
    numeric = {ours: found[ours] for ours in ("beta", *METRICS, "samples") if ours in found}
    vitals = health.vital_columns([name for name in cells if name not in found.values()])
    numeric |= vitals
    vitals |= {"kl": found["kl"]} if is_log and "kl" in found else {}
    texts = cells[list(dict.fromkeys([*clocks, *numeric.values()]))].copy()
    for ours in numeric.keys() & {*vitals, "samples"}:  # no file is refused for these
        own = texts[numeric[ours]]
        texts[numeric[ours]] = own.mask(
            own.map(is_broken) if ours == "kl" else ~own.map(is_number), ""
        )
    values = numbers(texts, delimiter, [*clocks, found.get("samples", "")])
    rows = {"update": _joined(values[clocks])} if clocks else {}
    for ours, theirs in numeric.items():
        overflowed = ours in vitals and cells[theirs].map(is_broken).to_numpy(dtype=bool)
        rows[ours] = np.where(overflowed, np.inf, values[theirs])
    if "run" in found:
        rows["run"] = np.array([text or None for text in cells[found["run"]]], dtype=object)
    if "seed" in found:
        rows["seed"] = seeds(cells, found)
    return pd.DataFrame(rows, index=cells.index)


def _joined(clocks: pd.DataFrame) -> np.ndarray:
    """Training and evaluation may each log a clock. A logger's own count of rows disagrees."""
    joined, *others = clocks.to_numpy().T
    for clock in others:
        if not (np.abs(joined - clock) > 0).any():
            joined = np.where(np.isnan(joined), clock, joined)
    # What is logged with no clock at all is of the update that was last seen.
    return pd.Series(joined).ffill().to_numpy() if others else joined


def _with_others(
    rows: pd.DataFrame, cells: pd.DataFrame, found: Mapping[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """With the columns that may be settings, and their names."""
    taken = {theirs for ours, theirs in found.items() if ours != "samples"}
    extras: dict[str, np.ndarray] = {}
    for place, name in enumerate(cells):
        if name not in taken:
            free = name and name not in (*NAMES, *_MEASURED, *SEED_KEYS, *extras)
            extras[name if free else f"column {place + 1}"] = labels(cells.iloc[:, place])
    table = pd.DataFrame({name: rows[name].to_numpy() for name in rows} | extras, index=rows.index)
    empty = [
        name for name in table if name not in ("kl", "gold", "proxy") and table[name].isna().all()
    ]
    return table.drop(columns=empty), [name for name in extras if name not in empty]
