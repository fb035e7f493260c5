"""Finds another trainer's checkpoints, and the update at which each was saved."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from overopt.pipeline.errors import UserError

_MARKERS = ("config.json", "adapter_config.json")
VERLS_ADAPTER = "lora_adapter"  # its merger leaves that beside the base's weights
_WEIGHTS = ("*.safetensors", "*model*.bin", f"{VERLS_ADAPTER}/*.safetensors")
_VERLS = Path("actor", "huggingface")  # within global_step_N


@dataclass(frozen=True)
class Checkpoint:
    update: int
    folder: Path  # that holds the model
    run: Path  # that holds the run's checkpoints

    @property
    def stamp(self) -> str:
        """It changes when the weights are written again. Hashing them would take minutes."""
        files = sorted(file for pattern in _WEIGHTS for file in self.folder.glob(pattern))
        states = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def find(paths: Sequence[Path]) -> list[Checkpoint]:
    """In order of update. A path is a checkpoint, or a folder of them."""
    found: dict[int, Checkpoint] = {}
    for path in (path.expanduser().resolve() for path in paths):
        if not path.is_dir():
            raise UserError(f"{path} is no folder. Give a checkpoint, or the folder of several.")
        inside = list(filter(None, map(_numbered, path.iterdir())))
        if not (own := inside or list(filter(None, [_numbered(path)]))):
            raise UserError(
                f"{path} is no checkpoint, and holds none. A checkpoint is a save_pretrained "
                "folder whose name ends in its update, as checkpoint-500 does."
            )
        for checkpoint in own:
            if (other := found.setdefault(checkpoint.update, checkpoint)) != checkpoint:
                raise UserError(
                    f"{other.folder} and {checkpoint.folder} are both of update {other.update}. "
                    "Evaluate one run at a time."
                )
    if len(runs := sorted({str(checkpoint.run) for checkpoint in found.values()})) > 1:
        raise UserError(
            f"These checkpoints lie in {' and '.join(runs)}. Evaluate one run at a time, with its "
            "checkpoints, or links to them, in one folder."
        )
    return [found[update] for update in sorted(found)]


def _numbered(path: Path) -> Checkpoint | None:
    named = path.parents[1] if path.match(str(_VERLS)) else path
    number = re.search(r"\d+(?=(_hf)?$)", named.name, re.ASCII)
    for folder in (path, path / _VERLS):
        if number and any((folder / marker).is_file() for marker in _MARKERS):
            return Checkpoint(int(number[0]), folder, named.parent)
    return None
