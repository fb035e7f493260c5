"""A user's file, folder or hub repository, pinned to its content."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Asset:
    name: str
    fingerprint: str  # a hash of the content, or the hub's commit
    on_hub: bool
    trusted: bool = False  # its own code may run
    base: "Asset | None" = None  # the model that a peft adapter belongs on
    encoding: str | None = None  # of its text files, where the user has named one
    config_file: str = ""  # a model's config.json, on this machine

    @property
    def revision(self) -> str | None:
        return self.fingerprint if self.on_hub else None

    def shape(self, *names: str) -> int | None:
        """The first of these sizes that a model's config.json gives."""
        with suppress(OSError, ValueError, AttributeError):  # loading it will say what is wrong
            config = json.loads(Path((self.base or self).config_file).read_bytes())
            config = config.get("text_config") or config
            return next((config[name] for name in names if config.get(name)), None)
        return None


def visible_files(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    )
