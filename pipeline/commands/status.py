"""Lists each run's state, keys and verdict, the command that makes it again, and the disk used."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from overopt.analysis.summary import outcome
from overopt.pipeline.config import remaking
from overopt.pipeline.config.composing import refusing
from overopt.pipeline.config.schema import STORE_FOLDER
from overopt.pipeline.config.validation import parse
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.files import PARTIAL
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.progress import doing, track
from overopt.pipeline.record import naming, schema
from overopt.pipeline.redaction import MASK
from overopt.pipeline.store import storage
from overopt.pipeline.store.plan import describe, make_plan


def main() -> None:
    parser = argparse.ArgumentParser("overopt-status", description=__doc__)
    parser.add_argument("study", metavar="STUDY", type=Path, help="such as outputs/toy")
    study = parser.parse_args().study.expanduser()
    shared = study.resolve().parent / STORE_FOLDER
    making = [f.name[1:].removesuffix(PARTIAL) for f in shared.glob(f".*{PARTIAL}")]
    making = [name for name in making if storage.is_being_written(shared / name)]
    with refusing(), doing("reading the runs"):
        folders, runs = schema.run_folders(study), list(naming.stored(study))
        if not folders and not making:
            raise UserError(f"{study} holds no runs. Give <output_dir>/<study>.")
        keys = naming.differing(runs)
        columns = ["run", "state", "update", "disk", *keys, "verdict", ""]
        rows = [
            dict(zip(columns, columns, strict=True)),
            *(_row(f, keys) for f in track(folders, "judging")),
        ]
    widths = {column: max(len(row.get(column, "")) for row in rows) for column in columns}
    for row in rows:
        print(
            "  ".join(row.get(column, "").ljust(width) for column, width in widths.items()).rstrip()
        )
    for name in making:
        print(f"In the store, {name} is being made.")
    if ours := [run for run in runs if "source" not in run]:
        print("\nTo make a run again:")
        print(*(f"{run['id']}: {remaking.command(run['config'])}" for run in ours), "", sep="\n")
    print(f"Disk: {_size(study)} in the study; {_size(shared)} in the store, which studies share.")


def _row(folder: Path, keys: Sequence[str]) -> dict[str, str]:
    live = storage.is_being_written(folder)  # first, as a live run may finish meanwhile
    row = {"run": folder.name, "disk": _size(folder)}
    damaged = row | {"state": "damaged", "": "run the study's command again to make it anew"}
    try:
        run, lines = schema.read_description(folder), schema.read_metrics(folder)
        row |= naming.values(run, keys) | {"state": run["status"]}
        if planned := run["config"][run["optimiser"]].get("updates"):
            row["update"] = f"{max((line['update'] for line in lines), default=0)}/{planned}"
        if run["status"] == "finished" and not schema.is_finished(folder):
            return row | damaged
        if run["status"] == "finished" and any("eval/kl" in line for line in lines):
            row["verdict"] = outcome(folder)["verdict"] or ""
    except (UserError, OSError, ValueError, KeyError, TypeError):
        return damaged
    if run["status"] == "running" and not live:
        return row | {"state": "dead", "": "run the study's command again to resume it"}
    return row | {"": " ".join(run.get("error", "").split())[:120] or _staleness(run, folder)}


def _staleness(run: naming.Description, folder: Path) -> str:
    """Why its own settings would now make another run, if they would."""
    if "source" in run:
        return ""
    try:
        plan = make_plan(parse(run["config"] | {"output_dir": str(folder.resolve().parents[2])}))
    except UserError as error:
        return f"cannot be made from here: {' '.join(str(error).split())[:120]}"
    then, now = run["identity"], describe(plan.last)["identity"]
    hidden = {
        key
        for key, value in flatten(run["config"]).items()
        if MASK in str(value) or "${" in str(value)
    }
    changed = sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))
    causes = dict.fromkeys(
        "overopt" if "version" in key else key for key in changed if key not in hidden
    )
    return f"stale: {', '.join(causes)} changed since" if causes else ""


def _size(folder: Path) -> str:
    total = 0
    for file in folder.rglob("*"):
        try:
            total += 0 if file.is_dir() else file.lstat().st_size
        except OSError:  # a live run has replaced it
            continue
    return str(tqdm.format_sizeof(total, "B"))
