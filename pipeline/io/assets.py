"""A user's file, folder or hub repository, pinned to its content."""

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


def visible_files(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    )
