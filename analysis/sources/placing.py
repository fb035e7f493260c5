"""Puts an imported run into its study, where an earlier import of it may lie."""

import itertools
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from overopt.pipeline.io import files
from overopt.pipeline.record import schema

MADE_BY_IMPORT = (schema.IMPORTED, schema.METRICS_FILE, schema.RUN_FILE)


def put_in_place(made: Path, study: Path, notes: list[str]) -> Path:
    """What was added to an earlier import stays with the replies that it is about."""
    folder = study / schema.RUNS_FOLDER / schema.read_description(made)["id"]
    added = sorted(entry.name for entry in folder.glob("*") if entry.name not in MADE_BY_IMPORT)
    if added and _same_replies(folder, made):
        for name in MADE_BY_IMPORT:
            with files.replacing(folder / name) as partial:
                (made / name).rename(partial)
        return folder
    if added:
        notes.append(
            f"An earlier import of run {folder.name} had other replies. It is set aside in "
            f"{files.set_aside(folder, study)}, with what was added to it: {', '.join(added)}."
        )
    with files.replacing(folder) as partial:
        made.rename(partial)
    return folder


def _same_replies(*folders: Path) -> bool:
    try:
        tables = (pq.ParquetFile(folder / schema.IMPORTED) for folder in folders)
        parts = (table.iter_batches(columns=["update", "prompt", "text"]) for table in tables)
        return all(old and new and old.equals(new) for old, new in itertools.zip_longest(*parts))
    except (OSError, pa.ArrowException):  # the earlier table is lost or damaged
        return False
