"""Reads runs from a study's folder, which may still be growing."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.study import BEST_OF_N, BETA_KEY, Run
from pipeline import record
from pipeline.errors import UserError

_PREFIX = "eval/"


def read_folder(folder: Path) -> tuple[list[Run], list[str]]:
    files = sorted(folder.glob(f"{record.RUNS_FOLDER}/*/{record.RUN_FILE}"))
    if not files:
        studies = sorted({str(f.parent) for f in folder.glob(f"*/{record.RUNS_FOLDER}")})
        hint = f"Try {' or '.join(studies)}." if studies else "Give <output_dir>/<study>."
        raise UserError(f"{folder} holds no runs. {hint}")
    runs, notes = [], []
    for file in files:
        try:
            description = record.read_json(file)
            _check_version(description)
            finished = description["status"] == "finished"
            if description["status"] == "failed":
                notes.append(f"Run {file.parent.name} failed, so it is left out.")
            elif lines := _evaluation_lines(file.parent, finished):
                runs.append(run_from(description, lines, finished=finished, folder=file.parent))
            else:
                notes.append(f"Run {file.parent.name} has no evaluations, so it is left out.")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The record in {file.parent} is damaged ({type(error).__name__}: {error}). "
                "Move that folder away; running the study again makes it anew."
            ) from None
    return runs, notes


def _check_version(description: dict[str, Any]) -> None:
    if description["format_version"] > record.FORMAT_VERSION:
        raise UserError(
            f"Run {description.get('id')} has format_version {description['format_version']}, but "
            f"this release reads up to {record.FORMAT_VERSION}. Upgrade overopt."
        )


def _evaluation_lines(folder: Path, finished: bool) -> list[dict[str, Any]]:
    file = folder / record.METRICS_FILE
    if not finished and not file.exists():
        return []
    lines = file.read_text(encoding="utf-8").split("\n")
    if not finished:
        lines.pop()  # it may be half written
    rows = (json.loads(line) for line in lines if line)
    return [row for row in rows if f"{_PREFIX}kl" in row]


def run_from(
    description: dict[str, Any], lines: list[dict[str, Any]], *, finished: bool, folder: Path | None
) -> Run:
    """From the contents of run.json and the evaluation lines of metrics.jsonl."""
    _check_version(description)
    rows = pd.DataFrame(lines)
    metrics = rows.filter(regex=f"^{_PREFIX}").astype(float)
    metrics.columns = [name.removeprefix(_PREFIX) for name in metrics.columns]
    settings, optimiser = record.flatten(description["config"]), description["optimiser"]
    return Run(
        name=description["id"],
        curve=metrics.assign(update=rows["update"]),
        identity=description["identity"],
        settings=settings,
        beta=settings[BETA_KEY] if optimiser == "ppo" else None,
        seed=description["identity"][f"{optimiser}.seed"],
        finished=finished,
        reward_models=description["reward_models"],
        folder=folder,
        optimiser=optimiser,
        has_updates=optimiser != BEST_OF_N,
    )
