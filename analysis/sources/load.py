"""From what the user names to a study."""

import atexit
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from overopt.analysis.sources import (
    curves,
    logs,
    replicates,
    spreadsheet,
    tables,
    trainers,
    wandb_logs,
)
from overopt.analysis.sources.columns import Choices
from overopt.analysis.sources.folder import read_folder, read_runs
from overopt.analysis.sources.replies import import_replies
from overopt.analysis.sources.reply_columns import holds_replies
from overopt.analysis.sources.wandb_group import read_wandb
from overopt.analysis.study.assembling import assemble
from overopt.analysis.study.completing import complete
from overopt.analysis.study.panels import Study
from overopt.analysis.study.probing import Probes
from overopt.analysis.study.runs import Run, is_seed, partition
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.progress import doing
from overopt.pipeline.record import schema

Found = tuple[list[Run], list[str]]  # with notes on what was left out or assumed
_COST = (
    "Gold is a cost, so lower is better. Sentences, curves and their numbers give it as logged. "
    "Other tables and fits give it with its sign turned."
)


def load_study(
    sources: Sequence[str | pd.DataFrame],
    columns: Mapping[str, str] | None = None,
    probes: Mapping[str, str] | None = None,
    kl_per: Literal["token", "reply"] | None = None,
    records: Path | None = None,
    *,
    encoding: str | None = None,
    keep_probes: bool = True,
    lower_is_better: bool = False,
) -> Study:
    """Scored replies become runs of the study `records`, or of one that lasts as long as Python."""
    choices = Choices(columns or {}, kl_per, encoding, lower_is_better)
    text_probes = Probes(probes or {}, keep_probes)
    named = {s if isinstance(s, str) else f"table {n}": s for n, s in enumerate(sources, start=1)}
    runs: list[Run] = []
    notes: list[str] = []
    for name, source in named.items():
        with doing(f"reading {name}"):
            found, remarks = _read(name, source, choices, records)
        for run in found:
            if not run.reward_models:  # another trainer's: two sources may differ in unseen ways
                run.identity = {**run.identity, "source": name}
            if lower_is_better or run.gold_sign < 0:
                _with_gold_as_a_cost(run)
                remarks.append(_COST)
        runs += found
        notes += remarks
    runs = _kept_apart(_without_copies(runs, notes))
    if not runs:
        raise UserError(" ".join(["There is nothing to chart.", *notes]))
    study = assemble(" + ".join(dict.fromkeys(map(_name, named))), runs, notes)
    study.notes += complete(study.groups, text_probes)
    study.notes = list(dict.fromkeys([*study.notes, *text_probes.notes]))
    study.probe_values = text_probes.values()
    return study


def _name(source: str) -> str:
    return source if source.startswith("wandb://") else Path(source).expanduser().resolve().name


def _read(name: str, source: str | pd.DataFrame, choices: Choices, records: Path | None) -> Found:
    path = Path(name).expanduser()
    if name.startswith("wandb://"):
        return read_wandb(name, choices)
    if isinstance(source, str) and not path.exists():
        raise UserError(
            f"{path} does not exist. Give a study's folder, such as outputs/toy, a trainer's log, "
            "a table of curves or of scored replies, or wandb://entity/project/group."
        )
    try:
        if not isinstance(source, str):
            return _table(spreadsheet.of_frame(source), name, choices, records)
        if path.suffix == ".wandb":
            return read_wandb(name, choices)
        if path.match(logs.EVENTS):
            return _log(logs.of_tensorboard(path, path.resolve().parent.name), name, choices)
        return (_file if path.is_file() else _folder)(path, name, choices, records)
    except UserError as error:
        raise error if str(path) in str(error) else UserError(f"{path}: {error}") from None


def _file(file: Path, name: str, choices: Choices, records: Path | None) -> Found:
    choices = trainers.with_settings(choices, logs.settings_of(file, choices.encoding))
    if rows := logs.on_console(file, choices.encoding):
        return _log(rows, name, choices)
    return _table(tables.of_file(file, choices), name, choices, records)


def _folder(path: Path, name: str, choices: Choices, records: Path | None) -> Found:
    if (path / schema.RUN_FILE).is_file() and (path / schema.METRICS_FILE).is_file():
        return read_runs([path.resolve()])
    if schema.run_folders(path) or any(path.glob(f"*/{schema.RUNS_FOLDER}/*/run.json")):
        return read_folder(path)
    if state := logs.newest_state(path):
        runs, notes = _file(state, name, choices, records)
        for replies in (path / "completions", path / "completions.jsonl"):
            if replies.exists():
                notes.append(f"This is from the log. For the replies, give {replies}.")
        return runs, notes
    if steps := [file for file in path.iterdir() if tables.STEP_FILE.fullmatch(file.name)]:
        remarks: list[str] = []
        sheet = tables.of_steps(steps, choices, logs.evaluated_steps(path.parent), remarks)
        runs, notes = _table(sheet, name, choices, records)
        return runs, notes + remarks
    if folders := sorted({file.parent for file in path.rglob(logs.EVENTS)}):
        named = {
            folder: str(folder.resolve().relative_to(path.resolve().parent)) for folder in folders
        }
        return _log(
            [row for pair in named.items() for row in logs.of_tensorboard(*pair)], name, choices
        )
    return read_wandb(name, choices) if wandb_logs.files_in(path) else read_folder(path)


def _log(rows: logs.Rows, name: str, choices: Choices) -> Found:
    if not rows:
        raise UserError("Nothing has been logged.")
    return curves.read_curves(
        spreadsheet.of_log(rows), Path(_name(name)).stem, choices, is_log=True
    )


def _table(sheet: Sheet, name: str, choices: Choices, records: Path | None) -> Found:
    if not holds_replies(sheet.header, choices):
        return curves.read_curves(sheet, Path(_name(name)).stem, choices)
    if records is None:
        records = Path(tempfile.mkdtemp(prefix="overopt-"))
        atexit.register(shutil.rmtree, records, ignore_errors=True)
    folders, notes = import_replies(sheet, name, choices, records)
    return read_runs(folders)[0], notes


def _with_gold_as_a_cost(run: Run) -> None:
    """Its sign is turned, so that everywhere else more is better."""
    if run.reward_models:
        raise UserError(
            f"--lower-is-better is for another trainer's runs, and {run.name} was scored here, "
            "where more gold is better. Leave it out, or have gold.function return minus the cost."
        )
    run.gold_sign, run.curve["gold"] = -1, -run.curve["gold"]


def _without_copies(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """The same run in two sources is one seed, not two."""
    kept: dict[tuple[str, str], Run] = {}
    for run in runs:
        key = (run.name, run.identity_without(lambda _: False))
        if key in kept:
            notes.append(f"Run {run.name} is in more than one source, and is counted once.")
        kept[key] = max(kept.get(key, run), run, key=lambda r: (r.finished, r.folder is not None))
    return list(kept.values())


def _kept_apart(runs: list[Run]) -> list[Run]:
    """Audited runs that nothing but their names tell apart are not known to be replicates."""
    for alike_runs in partition(
        [run for run in runs if run.source], lambda run: run.identity_without(is_seed)
    ):
        stems = replicates.stems([(run.title, run.seed) for run in alike_runs])
        for run, stem in zip(alike_runs, stems, strict=True):
            run.identity = {"run": stem, **run.identity} if stem is not None else run.identity
    alike = Counter(run.identity_without(lambda _: False) for run in runs)
    for run in [r for r in runs if r.source and alike[r.identity_without(lambda _: False)] > 1]:
        run.identity = {**run.identity, "run": run.name}
    return runs
