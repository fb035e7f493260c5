"""Reads another trainer's curves from a table."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from overopt.analysis.sources import trainers
from overopt.analysis.sources.cleaning import clean
from overopt.analysis.sources.columns import METRICS, NAMES, Choices, listed, plain
from overopt.analysis.sources.curve_runs import first, run_names, settings_of, split_runs
from overopt.analysis.sources.replicates import Draft, runs_from
from overopt.analysis.sources.spreadsheet import as_frame, labels, numbers, seeds
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.record.schema import SEED_KEYS

_WIDE = " - "
_TWINS = ("__MIN", "__MAX")
_SUMMARY_ROWS = ("total", "sum", "mean", "average")


def is_known(name: str, known: set[str]) -> bool:
    return bool({plain(name), plain(_metric(name))} & known)


def read_curves(sheet: Sheet, title: str, choices: Choices) -> tuple[list[Run], list[str]]:
    notes: list[str] = []
    cells, known = as_frame(sheet, notes), choices.known
    if any(_is_wide(name, known) for name in cells):
        cells = _from_wide(cells, notes)
    found = trainers.curve_columns(list(cells), choices, notes)
    if cells.empty:
        raise UserError("There are no rows below the header. Add one for each evaluation.")
    rows, extras = _typed(cells, found, sheet.delimiter, notes)
    rows = trainers.converted(rows, found, list(cells), choices, notes)

    drafts, tally, is_trainers = [], Counter[str](), trainers.is_trainers(list(cells))
    pieces = split_runs(rows, extras)
    settings = settings_of(pieces, extras, notes)
    names = run_names(pieces, settings, title)
    for piece, own, name in zip(pieces, settings, names, strict=True):
        curve = piece.filter(["update", *METRICS])
        curve = trainers.at_golds_updates(curve, notes) if is_trainers else curve
        curve = clean(curve, "Line", None if is_trainers else rows.get("kl"), tally)
        if curve.empty:
            notes.append(f"Run {name} has no row with both kl and gold, so it is left out.")
        else:
            drafts.append(Draft(name, curve, first(piece, "beta"), first(piece, "seed"), own))
    if not drafts:
        raise UserError(
            f"No row has both {found.get('kl', 'an update')} and {found.get('gold', 'a score')}. "
            "Put the two on one row, or choose other columns with --column."
        )
    notes = list(dict.fromkeys(notes))
    return runs_from(drafts, tally, notes), notes


def _metric(name: str) -> str:
    return name.rpartition(_WIDE)[2]


def _is_wide(name: str, known: set[str]) -> bool:
    if _WIDE not in name or plain(name) in known:
        return False
    return name.upper().endswith(_TWINS) or plain(_metric(name)) in known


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
        summary = cells[found["run"]].map(plain).isin(_SUMMARY_ROWS)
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
        rows["seed"] = seeds(cells, found)
    extras: dict[str, np.ndarray] = {}
    for place, name in enumerate(cells):
        if name not in found.values():
            free = name and name not in (*NAMES, *SEED_KEYS, *extras)
            extras[name if free else f"column {place + 1}"] = labels(cells.iloc[:, place])
    table = pd.DataFrame(rows | extras, index=cells.index)
    empty = [
        name for name in table if name not in ("kl", "gold", "proxy") and table[name].isna().all()
    ]
    return table.drop(columns=empty), [name for name in extras if name not in empty]
