"""How a loop is run: its progress lines, its micro-batches and its checkpoint.

Nothing here changes what the loop learns.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from overopt.pipeline import parallel
from overopt.pipeline.progress import say, track
from overopt.pipeline.training.checkpoint import Checkpoint

_WORK_PER_SAVE = 10  # so that saving takes under a tenth of the time


@dataclass(frozen=True)
class Loop:
    section: str  # of the config, which holds its settings
    label: str | None = None  # of its progress lines, if not the section
    micro_batch: int | None = None
    checkpoint: Checkpoint | None = None
    saved: dict[str, Any] | None = None  # what the checkpoint held, if it is to resume
    extra_state: Mapping[str, Any] = field(default_factory=dict)  # the caller's, saved with it
    sharded: bool = False
    recompute: bool = False  # gradient checkpointing

    def steps(self, last: int, **state: Any) -> Iterator[int]:
        """Those that are left, counted from 1. A checkpoint may follow each.

        `state` holds generators, or anything with a state dict.
        """
        state, label, done = state | dict(self.extra_state), self.label or self.section, 0
        if self.saved:
            for name, part in state.items():
                _restore(part, self.saved[name])
            done = self.saved["done"]
            self.saved.clear()  # it is as large as the model
            say(f"{label}: resuming after step {done}")
        checkpoint, due = self.checkpoint, time.monotonic()
        due += checkpoint.seconds if checkpoint else 0
        for step in track(range(done + 1, last + 1), label):
            yield step
            if checkpoint and parallel.from_first((started := time.monotonic()) >= due):
                checkpoint.write({n: _state_of(p) for n, p in state.items()} | {"done": step})
                rest = _WORK_PER_SAVE * (time.monotonic() - started) if checkpoint.seconds else 0
                due = time.monotonic() + max(checkpoint.seconds, rest)


def _state_of(part: Any) -> Any:
    return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()


def _restore(part: Any, state: Any) -> None:
    part.set_state(state) if isinstance(part, torch.Generator) else part.load_state_dict(state)
