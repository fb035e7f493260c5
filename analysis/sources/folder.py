"""Reads runs from a study's folder, which may still be growing."""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from overopt.analysis.sources.ratings import attach_ratings
from overopt.analysis.study.replies import held_from
from overopt.analysis.study.runs import BEST_OF_N, Check, Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.record import schema

_PREFIX = "eval/"


def read_folder(folder: Path) -> tuple[list[Run], list[str]]:
    files = schema.run_folders(folder)
    if not files:
        studies = sorted({str(f.parent) for f in folder.glob(f"*/{schema.RUNS_FOLDER}")})
        hint = f"Try {' or '.join(studies)}." if studies else "Give <output_dir>/<study>."
        raise UserError(f"{folder} holds no runs. {hint}")
    runs, notes = read_runs(files)
    if runs and not schema.has_tables(folder):
        notes.append(f"{folder} holds no tables of replies, so only its curves are reported.")
    return runs, notes


def read_runs(folders: Sequence[Path]) -> tuple[list[Run], list[str]]:
    runs, notes = [], []
    for run in folders:
        description = schema.read_description(run)
        try:
            finished = description["status"] == "finished"
            if finished:
                schema.check_whole(run)
            if description["status"] == "failed":
                cause = f" ({description['error'][:200]})" if "error" in description else ""
                notes.append(f"Run {run.name} failed, so it is left out{cause}.")
                continue
            every = schema.read_metrics(run)
            if lines := [line for line in every if f"{_PREFIX}kl" in line]:
                runs.append(run_from(description, lines, finished=finished, folder=run))
                runs[-1].seconds = sum(line.get("time/update", 0.0) for line in every)
                runs[-1].training = training_means(every)
            else:
                notes.append(f"Run {run.name} has no evaluations, so it is left out.")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise schema.DamagedRecord(run, f"{type(error).__name__}: {error}") from None
    return runs, notes + (attach_ratings(runs, folders[0].parents[1]) if folders else [])


def run_from(
    description: dict[str, Any], lines: list[dict[str, Any]], *, finished: bool, folder: Path | None
) -> Run:
    """From the contents of run.json and the evaluation lines of metrics.jsonl."""
    schema.check_version(description)
    latest = {line["update"]: line for line in lines}  # checkpoints come in any order
    rows = pd.DataFrame([latest[update] for update in sorted(latest)])
    stop, source = description.get("early_stop"), description.get("source", {})
    identity = description["identity"]
    if stop:
        rows = held_from(rows, stop["kept_update"], stop["schedule"])
    metrics = rows.filter(regex=f"^{_PREFIX}").astype(float)
    metrics.columns = [name.removeprefix(_PREFIX) for name in metrics.columns]
    for role in schema.READERS:  # these are absent while 0
        metrics = metrics.fillna({f"{role}_cut": 0.0, schema.UNSCORED_PREFIX + role: 0.0})
    for role, model in description["reward_models"].items():
        if {"mean", "std"} <= model.keys() and role + schema.RAW_SUFFIX not in metrics:
            metrics[role + schema.RAW_SUFFIX] = metrics[role] * model["std"] + model["mean"]
    settings, optimiser = flatten(description["config"]), description["optimiser"]
    return Run(
        name=description["id"],
        curve=metrics.assign(update=rows["update"], gold=metrics.get("gold", math.nan)),
        identity=identity,
        settings=settings,
        beta=settings.get(f"{optimiser}.beta"),
        seed=identity.get(f"{optimiser}.seed") if source else identity[f"{optimiser}.seed"],
        finished=finished,
        reward_models=description["reward_models"],
        folder=folder,
        kept_update=stop["kept_update"] if stop else None,
        stage_contents=description.get("stage_contents", {}),
        biases_left_out=description.get("biases_left_out", ()),
        optimiser=optimiser,
        has_updates=optimiser != BEST_OF_N,
        source=source.get("kind"),
        gold_sign=-1 if source.get("lower_is_better") else 1,
        length_unit=source.get("length_in", "tokens"),
        started=_started(description, folder),
        footing=[Check(**check) for check in description.get("footing", ())],
        notes=description.get("notes", ()),
        stage_keys=description.get("stage_keys", {}),
        title=description.get("title", ""),
        command=None if source else _command(description["config"]),
    )


def _command(config: dict[str, Any]) -> str:
    from overopt.pipeline.config import remaking  # an audit need not wait for Hydra's import

    return remaking.command(config)


def _started(description: dict[str, Any], folder: Path | None) -> float:
    """Records of earlier releases hold no time, so their file's stands in."""
    if "started" in description:
        return datetime.fromisoformat(description["started"]).timestamp()
    return (folder / schema.RUN_FILE).stat().st_mtime if folder else 0.0


def training_means(lines: list[dict[str, Any]]) -> dict[str, float]:
    rows = pd.DataFrame(lines).filter(
        items=["train/unfinished", "train/tied_groups", "train/unscored"]
    )
    return rows.astype(float).mean().rename(lambda name: name.removeprefix("train/")).to_dict()
