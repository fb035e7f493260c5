"""Finds a trainer's log, and gives the steps that it holds as rows."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.text import stream_lines

Rows = list[tuple[Any, dict[str, Any]]]  # what was logged at once, with its place
STATE_FILE, EVENTS = "trainer_state.json", "*tfevents*"
_TABLES = {".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson"}
_NUMBER = r"(?:np\.\w+\()?(-?(?:[\d.]+(?:e[+-]?\d+)?|nan|inf))"
# verl prints `step:N - name:value - ...`, and transformers a dict between two progress bars.
_VERLS_LINE, _VERLS_VALUE = (
    re.compile(r"(?<![\w/])step:(\d+)( - .*)"),
    re.compile(rf" - (\S+):{_NUMBER}"),
)
_DICT, _DICTS_VALUE = (
    re.compile(r"\{'.*'epoch': "),
    re.compile(rf"'([^']+)': '?{_NUMBER}\)?'?[,}}]"),
)
_BAR = re.compile(r"\| *(\d+)/(\d+) \[")
_SETTING = re.compile(r"'(loss_agg_mode|use_kl_loss)': '?([\w-]+)")


def newest_state(folder: Path) -> Path | None:
    """Each checkpoint holds the whole log up to itself. ms-swift also keeps it in logging.jsonl."""
    saved = [f for f in folder.glob(f"checkpoint-*/{STATE_FILE}") if f.parent.name[11:].isdigit()]
    own = [file for file in (folder / STATE_FILE, folder / "logging.jsonl") if file.is_file()]
    return next(iter(own), max(saved, key=lambda f: int(f.parent.name[11:]), default=None))


def evaluated_steps(folder: Path) -> set[int]:
    """Of the run whose output folder this is."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if state := newest_state(folder):
            history = json.loads(state.read_bytes())["log_history"]
            return {row["step"] for row in history if "eval_runtime" in row}
    return set()


def settings_of(file: Path, encoding: str | None) -> dict[str, Any]:
    """ms-swift saves them beside its log, and verl prints them at its start."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((file.parent / "args.json").read_bytes()))
    return dict(found for line in _console(file, encoding) for found in _SETTING.findall(line))


def _console(file: Path, encoding: str | None) -> Iterator[str]:
    if not _TABLES & {suffix.lower() for suffix in file.suffixes}:
        yield from (line.rpartition("\0")[2] for line in stream_lines(file, encoding))


def on_console(file: Path, encoding: str | None = None) -> Rows:
    """Among whatever else the job says."""
    rows: Rows = []
    bars: dict[int, tuple[str, str]] = {}  # the first after each dict
    for number, line in enumerate(_console(file, encoding), start=1):
        if verls := _VERLS_LINE.search(line):
            rows.append((number, dict(_VERLS_VALUE.findall(verls[2]), step=verls[1])))
        elif printed := _DICT.search(line):
            line = line[printed.start() :]
            rows.append((number, dict(_DICTS_VALUE.findall(line))))
        if rows and "step" not in rows[-1][1] and (bar := _BAR.search(line)):
            bars.setdefault(len(rows) - 1, (bar[1], bar[2]))
    totals = Counter(total for _, total in bars.values()).most_common(1)
    steps = {at: step for at, (step, total) in bars.items() if total == totals[0][0]}
    if len(set(steps.values())) > len(rows) / 4:  # else the two streams were not written in turn
        return [(rows[at][0], rows[at][1] | {"step": step}) for at, step in steps.items()]
    return rows


def of_tensorboard(path: Path, run: str) -> Rows:
    try:
        from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise UserError(f"Reading {path} needs TensorBoard: pip install tensorboard.") from None
    events = EventAccumulator(str(path), {"tensors": 0}, purge_orphaned_data=False)  # 0: keep all
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    for tag in events.Reload().Tags()["tensors"]:
        if events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars":
            latest: dict[int, Any] = {}
            for event in events.Tensors(tag):
                while latest and next(reversed(latest)) >= event.step:  # the run was resumed
                    latest.popitem()
                latest[event.step] = event
            for step, event in latest.items():
                steps[step][tag] = make_ndarray(event.tensor_proto).item()
    return [(step, {**steps[step], "step": step, "run": run}) for step in sorted(steps)]
