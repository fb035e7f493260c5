"""Finds a trainer's log, and makes a curve of the steps that it holds."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from overopt.analysis.sources import trainers
from overopt.analysis.sources.cleaning import clean
from overopt.analysis.sources.columns import METRICS, Choices
from overopt.analysis.sources.replicates import Draft, runs_from
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.io.text import stream_lines

History = list[dict[str, Any]]  # what was logged at once, with the logger's own `_step`
STATE_FILE, EVENTS = "trainer_state.json", "*tfevents*"
_TABLES = {".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson"}
_CONSOLE_LINE = re.compile(r"(?<![\w/])step:(\d+)( - .*)")
_CONSOLE_VALUE = re.compile(r" - (\S+):(?:np\.\w+\()?(-?(?:[\d.]+(?:e[+-]?\d+)?|nan|inf))")


def newest_state(folder: Path) -> Path | None:
    """Each checkpoint holds the whole log up to itself."""
    saved = [f for f in folder.glob(f"checkpoint-*/{STATE_FILE}") if f.parent.name[11:].isdigit()]
    own = [folder / STATE_FILE] if (folder / STATE_FILE).is_file() else []
    return next(iter(own), max(saved, key=lambda f: int(f.parent.name[11:]), default=None))


def in_sheet(sheet: Sheet) -> History | None:
    """The log of transformers' Trainer, or of verl's file logger."""
    rows = (dict(zip(sheet.header, cells, strict=False)) for _, cells in sheet.rows)
    try:
        if "log_history" in sheet.header:
            return [{**row, "_step": row["step"]} for row in next(rows)["log_history"]]
        if set(sheet.header) == {"step", "data"}:
            return [{**row["data"], "_step": row["step"]} for row in rows]
    except (KeyError, TypeError) as error:
        raise UserError(
            f"It looks like a trainer's log, but a step is damaged ({error})."
        ) from None
    return None


def on_console(file: Path, encoding: str | None = None) -> History | None:
    """verl prints `step:N - name:value - ...` among whatever else the job says."""
    if _TABLES & {suffix.lower() for suffix in file.suffixes}:
        return None
    found = filter(None, map(_CONSOLE_LINE.search, stream_lines(file, encoding)))
    return [dict(_CONSOLE_VALUE.findall(line[2]), _step=line[1]) for line in found] or None


def of_tensorboard(path: Path) -> History:
    try:
        from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise UserError(f"Reading {path} needs TensorBoard: pip install tensorboard.") from None
    events = EventAccumulator(str(path), {"tensors": 0}, purge_orphaned_data=False)  # 0: keep all
    steps: dict[int, dict[str, Any]] = defaultdict(dict)
    for tag in events.Reload().Tags()["tensors"]:
        if events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars":
            for event in events.Tensors(tag):
                steps[event.step][tag] = make_ndarray(event.tensor_proto).item()
    return [{**steps[step], "_step": step} for step in sorted(steps)]


def read_logs(logs: Mapping[str, History], choices: Choices) -> tuple[list[Run], list[str]]:
    """Each is one run, by its name."""
    tally, notes, drafts = Counter[str](), list[str](), []
    for name, history in logs.items():
        seed = name if choices.columns.get("seed") == "run" else None
        drafts.append(Draft(name, curve_of(history, choices, tally, notes), None, seed))
    notes = list(dict.fromkeys(notes))
    return runs_from(drafts, tally, notes), notes


def curve_of(
    history: Sequence[Mapping[str, Any]], choices: Choices, tally: Counter[str], notes: list[str]
) -> pd.DataFrame:
    if not history:
        raise UserError("Nothing has been logged.")
    names, logged = sorted({name for row in history for name in row}), ("update", *METRICS)
    mapped = {ours: theirs for ours, theirs in choices.columns.items() if ours in logged}
    found = trainers.curve_columns(names, Choices(mapped), notes)
    steps = [int(number(row["_step"], "A step")) for row in history]
    rows = pd.DataFrame(
        {
            ours: [number(row.get(name), f"Step {row['_step']}: {name}") for row in history]
            for ours, name in found.items()
            if ours in logged
        },
        index=steps,
    )
    evaluated = rows.filter(["kl", "gold"]).notna().all(axis=1)
    is_trainers = trainers.is_trainers(names)
    evaluated |= is_trainers and rows.drop(columns="update").notna().any(axis=1)
    if "update" not in mapped and rows["update"][evaluated].isna().any():
        rows["update"] = rows.index.astype(float)  # the trainer's clock is not on these rows
    rows = rows.dropna(how="all", subset=rows.columns.drop("update"))
    # A resumed run logs again what followed its checkpoint.
    latest = rows.groupby("update", dropna=False).transform("last")
    replaced = (rows[latest.columns].notna() & (rows[latest.columns] != latest)).any(axis=1)
    replaced &= rows["update"].notna()
    rows[latest.columns] = rows[latest.columns].mask(replaced, latest)
    tally["Values logged again at one update give way to the later ones"] += int(replaced.sum())
    rows = trainers.converted(rows, found, names, choices, notes)
    if is_trainers:
        rows = trainers.at_golds_updates(rows, notes)
    curve = clean(rows, "Step", None if is_trainers else rows.get("kl"), tally)
    if curve.empty:
        raise UserError(
            f"{' and '.join(found[n] for n in ('kl', 'gold') if n in found)} are never logged at "
            f"the same {found['update']}. Name a counter that they share with --column update=NAME."
        )
    return curve


def number(value: Any, what: str) -> float:
    try:
        found = math.nan if value is None else float(value)  # wandb stores NaN as text
    except (TypeError, ValueError):
        found = math.inf
    if math.isinf(found):
        raise UserError(f"{what} is {value!r}, which is not a finite number.")
    return found
