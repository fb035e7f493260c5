"""The stage that is being built: its settings, its checkpoints and the work that it shares."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.tables import read_columns, write_columns
from overopt.pipeline.errors import UserError
from overopt.pipeline.models import loading
from overopt.pipeline.stages.results import Result
from overopt.pipeline.store import storage
from overopt.pipeline.store.plan import stage_maker
from overopt.pipeline.store.stage import Stage
from overopt.pipeline.training.checkpoint import Checkpoint
from overopt.pipeline.training.loop import Loop

_SHARED_FILE = "columns.json"


class Task(Result):
    @property
    def config(self) -> Config:
        return self.stage.config

    def loop(self, section: str, label: str | None = None, file: Path | None = None) -> Loop:
        """Resumed from its checkpoint, if it has one. A stage may run several, by label."""
        file = file or storage.checkpoints_of(self.stage.folder) / f"{label or section}.pt"
        checkpoint = Checkpoint(file, self.config.checkpoint.seconds, self.stage.stored_inputs())
        config, sharded = self.config, self.config.sharding == "fsdp" and parallel.count() > 1
        saved = checkpoint.read(self.device if sharded else None)
        recompute = config.gradient_checkpointing
        return Loop(section, label, config.micro_batch, checkpoint, saved, {}, sharded, recompute)

    def save(self, model: Any, tokenizer: Any, out: Path) -> None:
        parallel.on_first(lambda: loading.save(model, tokenizer, out))

    def check_unchanged(self) -> None:
        """After reading the user's files: their content must still be what the keys name."""
        if stage_maker(self.config)(self.stage.kind).changed != self.stage.changed:
            raise UserError(
                "A data file, model or function of yours changed while this job ran, so its result "
                "is not stored. Run the same command again."
            )

    def ensure(self, stage: Stage, build: Callable[[Path], None]) -> None:
        """The first process decides and stores. The others help, and their files are dropped."""

        def checked(out: Path) -> None:
            parallel.from_first(True)
            build(out)
            self.check_unchanged()

        if parallel.is_first():
            storage.ensure(stage.folder, checked, stage.stored_inputs())
        while parallel.from_first(False):
            with tempfile.TemporaryDirectory() as scratch:
                build(Path(scratch))

    def shared(self, kind: str, compute: Callable[[], Any], prompts: Sequence[str] = ()) -> Any:
        """The result of `compute`, which only the first job with these prompts calls."""
        stage = self.stage.shared_part(kind, prompts)
        self.ensure(stage, lambda out: write_columns(out / _SHARED_FILE, compute()))
        return read_columns(stage.folder / _SHARED_FILE)
