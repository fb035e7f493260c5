"""Lists each run's state and progress, and the disk that the study uses."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
from pathlib import Path

from tqdm import tqdm

from overopt.pipeline.config.composing import refusing
from overopt.pipeline.config.schema import STORE_FOLDER
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.files import PARTIAL
from overopt.pipeline.progress import doing
from overopt.pipeline.record import schema
from overopt.pipeline.store import storage


def main() -> None:
    parser = argparse.ArgumentParser("overopt-status", description=__doc__)
    parser.add_argument("study", metavar="STUDY", type=Path, help="such as outputs/toy")
    study = parser.parse_args().study.expanduser()
    shared = study.resolve().parent / STORE_FOLDER
    making = [f.name[1:].removesuffix(PARTIAL) for f in shared.glob(f".*{PARTIAL}")]
    making = [name for name in making if storage.is_being_written(shared / name)]
    with refusing(), doing("reading the runs"):
        runs = schema.run_folders(study)
        if not runs and not making:
            raise UserError(f"{study} holds no runs. Give <output_dir>/<study>.")
        rows = [("run", "state", "update", "disk", ""), *map(_row, runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for name in making:
        print(f"In the store, {name} is being made.")
    print(f"Disk: {_size(study)} in the study; {_size(shared)} in the store, which studies share.")


def _row(folder: Path) -> tuple[str, ...]:
    live = storage.is_being_written(folder)  # first, as a live run may finish meanwhile
    try:
        run = schema.read_description(folder)
        state, remark = run["status"], " ".join(run.get("error", "").split())[:120]
        planned = run["config"][run["optimiser"]].get("updates")
        done = max((line["update"] for line in schema.read_metrics(folder)), default=0)
    except (schema.DamagedRecord, OSError, ValueError, KeyError, TypeError):
        state, remark, planned, done = "damaged", "", None, 0
    if state == "running" and not live:
        state, remark = "dead", "run the study's command again to resume it"
    elif state == "damaged" or (state == "finished" and not schema.is_finished(folder)):
        state, remark = "damaged", "run the study's command again to make it anew"
    return folder.name, state, f"{done}/{planned}" if planned else "", _size(folder), remark


def _size(folder: Path) -> str:
    total = 0
    for file in folder.rglob("*"):
        try:
            total += 0 if file.is_dir() else file.lstat().st_size
        except OSError:  # a live run has replaced it
            continue
    return str(tqdm.format_sizeof(total, "B"))
