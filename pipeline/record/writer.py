"""Writes one run's record, from its beginning or from a checkpoint."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overopt.pipeline.data.prompt import row_of
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.record import schema
from overopt.pipeline.record.schema import METRICS_FILE, RUN_FILE, Columns, table_hashes, write_json

CHECKPOINT_FILE = "checkpoint.pt"


class RunWriter:
    def __init__(self, folder: Path, description: Mapping[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._description = {"format_version": schema.FORMAT_VERSION, "status": None, **description}
        self.set_status("running")

    def set_status(self, status: str, **details: Any) -> None:
        if status == "finished":
            (self.folder / METRICS_FILE).touch()
            details["contents"] = schema.contents(self.folder)
        write_json(self.folder / RUN_FILE, {**self._description, "status": status, **details})

    def add_metrics(self, line: Mapping[str, float]) -> None:
        file = self.folder / METRICS_FILE
        with naming_lack_of_room(file), file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(schema.without_nan(line)) + "\n")

    def drop_torn_line(self) -> None:
        if (file := self.folder / METRICS_FILE).exists():
            os.truncate(file, file.read_bytes().rfind(b"\n") + 1)

    def add_table(self, table: str, update: int, columns: Columns) -> None:
        updates = [update] * len(next(iter(columns.values())))
        if any(rows := list(map(row_of, columns.get("prompt", ())))):
            columns = {**columns, schema.ROW: rows}
        schema.write_table(
            self.folder / f"{table}-{update:06d}.parquet", {"update": updates, **columns}
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "metrics": (self.folder / METRICS_FILE).read_bytes(),
            "tables": table_hashes(self.folder),
            "policies": [folder.name for folder in self.folder.glob(f"{schema.POLICY}*")],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """`rewinding.return_to` has seen to it, before there was a writer."""


class NullWriter(RunWriter):
    """Stands in for the writer in every process of a job but the first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _ignore(self, *_: Any, **__: Any) -> Any:
        return None

    set_status = add_metrics = add_table = state_dict = _ignore
