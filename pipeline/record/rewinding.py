"""Takes a run's folder back to a checkpoint, or to its beginning. Only our own files are lost."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import Config
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files
from overopt.pipeline.progress import say
from overopt.pipeline.record import policies, schema
from overopt.pipeline.record.writer import CHECKPOINT_FILE

# What training writes, and will write again.
_OF_TRAINING = re.compile(
    rf"({schema.RESPONSES}|{schema.PROBES})-\d+\.parquet|{schema.POLICY}(-\d{{6,}})?"
    rf"|{schema.METRICS_FILE}|{CHECKPOINT_FILE}(\.shards-\d+)?|\..*{files.PARTIAL}"
)


def return_to(folder: Path, state: Mapping[str, Any], config: Config) -> bool:
    """`state` is the writer's at the checkpoint. False if something from before it is missing."""
    if not state["tables"].items() <= schema.table_hashes(folder).items():
        return False
    lines = list(map(json.loads, state["metrics"].splitlines()))
    wanted = policies.numbered(config.checkpoint.keep_policy, lines, config.training.updates)
    if not all((folder / name).is_dir() for name in wanted):
        return False
    kept = {schema.METRICS_FILE, *state["tables"], *state["policies"]}
    for entry in _of_training(folder):
        if entry.name not in kept and not entry.name.startswith(CHECKPOINT_FILE):
            files.remove(entry)
    with files.replacing(folder / schema.METRICS_FILE) as partial:
        partial.write_bytes(state["metrics"])
    return True


def start_again(folder: Path) -> None:
    """A run that may once have finished is set aside, whole."""
    with suppress(UserError):
        run = schema.read_description(folder)
        if run["status"] != "finished" and "contents" not in run:
            for entry in _of_training(folder):
                files.remove(entry)
            return
    if folder.exists():
        place = files.set_aside(folder, folder.parents[1])
        say(
            f"{folder.name} lacks a file, or a policy that checkpoint.keep_policy asks for, so it "
            f"is trained again. The earlier run is now in {place}."
        )


def _of_training(folder: Path) -> list[Path]:
    return [entry for entry in folder.glob("*") if _OF_TRAINING.fullmatch(entry.name)]
