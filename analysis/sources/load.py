"""From what the user names to a study."""

import atexit
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from overopt.analysis.sources import curves, logs, spreadsheet
from overopt.analysis.sources.columns import Choices
from overopt.analysis.sources.folder import read_folder, read_runs
from overopt.analysis.sources.replies import import_replies
from overopt.analysis.sources.reply_columns import holds_replies
from overopt.analysis.sources.wandb_group import read_wandb
from overopt.analysis.study.assembling import assemble
from overopt.analysis.study.completing import complete
from overopt.analysis.study.panels import Study
from overopt.analysis.study.probing import Probes
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.progress import doing, track
from overopt.pipeline.record import schema

Found = tuple[list[Run], list[str]]  # with notes on what was left out or assumed
_STEP_FILE = re.compile(r"(completions_)?\d+\.(parquet|jsonl)")  # TRL's and verl's


def load_study(
    sources: Sequence[str | pd.DataFrame],
    columns: Mapping[str, str] | None = None,
    probes: Mapping[str, str] | None = None,
    kl_per: Literal["token", "reply"] | None = None,
    records: Path | None = None,
    *,
    encoding: str | None = None,
    keep_probes: bool = True,
) -> Study:
    """Scored replies become runs of the study `records`, or of one that lasts as long as Python."""
    choices = Choices(columns or {}, kl_per, encoding)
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
        runs += found
        notes += remarks
    runs = _kept_apart(_without_copies(runs, notes))
    if not runs:
        raise UserError(" ".join(["There is nothing to chart.", *notes]))
    study = assemble(" + ".join(dict.fromkeys(map(_name, named))), runs, notes)
    for group in track(study.groups, "reading replies"):
        study.notes += complete(group, text_probes)
    study.notes = list(dict.fromkeys([*study.notes, *text_probes.notes]))
    study.probe_values = text_probes.values()
    return study


def _name(source: str) -> str:
    return source if source.startswith("wandb://") else Path(source).expanduser().resolve().name


def _read(name: str, source: str | pd.DataFrame, choices: Choices, records: Path | None) -> Found:
    path, known, encoding = Path(name).expanduser(), choices.known, choices.encoding

    def is_known(column: str) -> bool:
        return curves.is_known(column, known)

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
        if path.match(logs.EVENTS):
            return logs.read_logs({path.resolve().parent.name: logs.of_tensorboard(path)}, choices)
        if path.is_file() and (history := logs.on_console(path, encoding)):
            return logs.read_logs({path.stem: history}, choices)
        if path.is_file():
            return _table(spreadsheet.of_file(path, is_known, encoding), name, choices, records)
        if schema.run_folders(path) or any(path.glob(f"*/{schema.RUNS_FOLDER}/*/run.json")):
            return read_folder(path)
        if state := logs.newest_state(path):
            runs, notes = _table(spreadsheet.of_file(state, is_known), name, choices, records)
            if any(path.glob("completions/*.parquet")):
                notes.append(f"This is from the log. For the replies, give {path / 'completions'}.")
            return runs, notes
        if steps := [file for file in path.iterdir() if _STEP_FILE.fullmatch(file.name)]:
            steps.sort(key=lambda file: (len(file.name), file.name))
            return _table(spreadsheet.of_steps(steps, is_known, encoding), name, choices, records)
        if folders := sorted({file.parent for file in path.rglob(logs.EVENTS)}):
            top = path.resolve().parent
            found = {str(f.resolve().relative_to(top)): logs.of_tensorboard(f) for f in folders}
            return logs.read_logs(found, choices)
        return read_folder(path)
    except UserError as error:
        raise error if str(path) in str(error) else UserError(f"{path}: {error}") from None


def _table(sheet: Sheet, name: str, choices: Choices, records: Path | None) -> Found:
    title = Path(_name(name)).stem
    if (history := logs.in_sheet(sheet)) is not None:
        return logs.read_logs({title: history}, choices)
    if not holds_replies(sheet.header, choices):
        return curves.read_curves(sheet, title, choices)
    if records is None:
        records = Path(tempfile.mkdtemp(prefix="overopt-"))
        atexit.register(shutil.rmtree, records, ignore_errors=True)
    folders, notes = import_replies(sheet, name, choices, records)
    return read_runs(folders)[0], notes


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
    alike = Counter(run.identity_without(lambda _: False) for run in runs)
    for run in [r for r in runs if r.source and alike[r.identity_without(lambda _: False)] > 1]:
        run.identity = {**run.identity, "run": run.name}
    return runs
