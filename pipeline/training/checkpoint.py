"""A loop's checkpoint: one file, and beside it torch's distributed checkpoint of any shards."""

import errno
import shutil
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.io import files
from overopt.pipeline.progress import say

_SHARD = "sharded as"  # marks the place of a tensor that is stored in shards


def is_out_of_memory(error: Exception) -> bool:
    named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return named or "can't allocate memory" in str(error)


@dataclass(frozen=True)
class Checkpoint:
    """Replaced as training goes. Any number of processes, sharded or not, can resume from it."""

    file: Path
    seconds: float  # between saves, at the least
    inputs: str  # a hash of the stored stages that the loop reads

    def read(self, sharded_on: torch.device | None = None) -> dict[str, Any] | None:
        if not parallel.from_first(self.file.exists()):
            return None
        cause, saved = None, None
        try:
            with zipfile.ZipFile(self.file) as archive:
                if archive.testzip():  # torch does not check the sums that it writes
                    raise ValueError
            saved = torch.load(self.file, "cpu", weights_only=True)
            if saved["inputs"] != self.inputs:
                cause = "was made from an input that has changed"
            elif "shards" in saved:
                saved = _with_shards(saved, self.file.with_name(saved["shards"]), sharded_on)
        except Exception as error:
            passing = getattr(error, "errno", None) in (errno.EIO, errno.ESTALE, errno.EMFILE)
            if passing or is_out_of_memory(error):
                raise
            cause = "is damaged"
        if not (causes := list(filter(None, parallel.from_all(cause)))):
            return saved
        say(f"Warning: {self.file} {causes[0]}, so training starts again.")
        parallel.on_first(self.remove)
        return None

    def write(self, state: Mapping[str, Any]) -> None:
        shards: dict[str, Tensor] = {}

        def set_aside(value: Any) -> Any:
            if not hasattr(value, "placements"):
                return value
            shards[name := str(len(shards))] = value
            return {_SHARD: name, "shape": list(value.shape)}

        state = _mapped(set_aside, dict(state)) | {"inputs": self.inputs}
        self.file.parent.mkdir(exist_ok=True)
        if shards:
            import torch.distributed.checkpoint as dcp

            state["shards"] = f"{self.file.name}.shards-{state['done']}"
            dcp.save(shards, checkpoint_id=self.file.with_name(state["shards"]))
        if parallel.is_first():
            with files.replacing(self.file) as partial, partial.open("wb") as stream:
                torch.save(state, stream)  # the new shards count only once this is in place
            self._remove_shards(but=state.get("shards"))

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)
        self._remove_shards()

    def _remove_shards(self, but: str | None = None) -> None:
        for folder in self.file.parent.glob(f"{self.file.name}.shards-*"):
            if folder.name != but:
                shutil.rmtree(folder)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict) and _SHARD not in value:
        return {name: _mapped(function, item) for name, item in value.items()}
    return (
        [_mapped(function, item) for item in value] if isinstance(value, list) else function(value)
    )


def _with_shards(saved: dict[str, Any], folder: Path, sharded_on: torch.device | None) -> Any:
    import torch.distributed.checkpoint as dcp
    from torch.distributed import tensor
    from torch.distributed.device_mesh import init_device_mesh

    mesh = sharded_on and init_device_mesh(sharded_on.type, (parallel.count(),))
    shards: dict[str, Tensor] = {}

    def room_for(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        shards[value[_SHARD]] = (
            tensor.empty(value["shape"], device_mesh=mesh, placements=[tensor.Shard(0)])
            if mesh
            else torch.empty(value["shape"])
        )
        return shards[value[_SHARD]]

    saved = _mapped(room_for, saved)
    try:
        with warnings.catch_warnings(action="ignore"):  # it says that it is not distributed
            dcp.load(shards, checkpoint_id=folder, no_dist=True)
    except dcp.CheckpointException as error:  # which is no Exception
        raise next(iter(error.failures.values()))[0] from None
    return saved
