"""Reads runs from a study's folder, which may still be growing."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.study import BETA_KEY, Run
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
            _check_version(file, description)
            if description["status"] == "failed":
                notes.append(f"Run {file.parent.name} failed, so it is left out.")
            elif lines := _evaluation_lines(file.parent, description["status"] == "finished"):
                runs.append(_run(file.parent, description, lines))
            else:
                notes.append(f"Run {file.parent.name} has no evaluations, so it is left out.")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The record in {file.parent} is damaged ({type(error).__name__}: {error}). "
                "Move that folder away; running the study again makes it anew."
            ) from None
    return runs, notes


def _check_version(file: Path, description: dict[str, Any]) -> None:
    if description["format_version"] > record.FORMAT_VERSION:
        raise UserError(
            f"{file} has format_version {description['format_version']}, but this release reads "
            f"up to {record.FORMAT_VERSION}. Upgrade overopt."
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


def curve_of(lines: list[dict[str, Any]]) -> pd.DataFrame:
    rows = pd.DataFrame(lines)
    metrics = rows.filter(regex=f"^{_PREFIX}").astype(float)
    metrics.columns = [name.removeprefix(_PREFIX) for name in metrics.columns]
    return metrics.assign(update=rows["update"])


def _run(folder: Path, description: dict[str, Any], lines: list[dict[str, Any]]) -> Run:
    settings = record.flatten(description["config"])
    return Run(
        name=description["id"],
        curve=curve_of(lines),
        identity=description["identity"],
        settings=settings,
        beta=settings[BETA_KEY],
        seed=description["identity"]["ppo.seed"],
        finished=description["status"] == "finished",
        reward_models=description["reward_models"],
        folder=folder,
    )
