"""What a user's function has been seen to depend on, besides its own source. No torch.

Following imports cannot find a word list, a helper on `sys.path` or a remote service. So each
function has a ledger: the files that it has read, as they first were, and its scores on a sample.
"""

import hashlib
import json
import os
import site
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from overopt.pipeline.io.fingerprints import content_hash

FOLDER = ".functions"  # in output_dir, as a run outlives the store
_NOT_THE_USERS = tuple(
    f"{folder}{os.sep}"
    for folder in (
        *site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent,
        Path(__file__).parents[1], Path(__file__).resolve().parents[1],
        "/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib",
    )
)  # fmt: skip


@dataclass(frozen=True)
class Ledger:
    file: Path
    home: Path  # the function's folder. Files in it are named from there, as it may be copied

    @staticmethod
    def of(fingerprint: str, home: Path, output_dir: Path) -> "Ledger":
        name = hashlib.sha256(fingerprint.encode()).hexdigest()[:16]
        return Ledger(output_dir.absolute() / FOLDER / f"{name}.jsonl", home)

    def entries(self, kind: str) -> list[Any]:
        found = []
        for line in self.file.read_bytes().splitlines() if self.file.exists() else ():
            with suppress(ValueError, KeyError):  # its writer was killed, or it is of another kind
                found.append(json.loads(line)[kind])
        return found

    def add(self, kind: str, value: Any) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a", encoding="utf-8") as stream:
            stream.write(f"\n{json.dumps({kind: value})}")

    def revision(self) -> str:
        """Empty while all is as it first was. A file that the function writes is its own cache."""
        first, written = dict(reversed(self.entries("read"))), set(self.entries("wrote"))
        now = {name: _content(self.home / name) for name in sorted(first.keys() - written)}
        changes: list[Any] = [content for name, content in now.items() if content != first[name]]
        if (scores := self.entries("scores")) and scores[-1] != scores[0]:
            changes.append(scores[-1])
        return hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:12] if changes else ""


_watched: dict[Ledger, set[str]] = {}  # the files of its code
_since: dict[Ledger, float] = {}
_noted: set[tuple[Ledger, str, str]] = set()
_state = threading.local()


def watch(ledger: Ledger, sources: Collection[Path]) -> None:
    """From now on, a file that is opened while code of these `sources` runs goes in the ledger."""
    if not _watched:
        sys.addaudithook(_on_event)
    _watched.setdefault(ledger, set(map(str, sources)))
    _since.setdefault(ledger, time.time())


def revisions(source: Path) -> list[str]:
    """Of the watched functions in that file."""
    return [f"{it.file} {it.revision()}" for it, code in _watched.items() if str(source) in code]


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename") or getattr(_state, "is_busy", False):
        return
    target = arguments[event == "os.rename"]
    if isinstance(target, int):
        return
    name = os.path.abspath(os.fsdecode(target))  # noqa: PTH100 - this runs for every file opened
    is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if "__pycache__" in name:
        if not (is_read and name.endswith(".pyc")):
            return
        with suppress(ValueError):
            name = source_from_cache(name)
    if not name.startswith(_NOT_THE_USERS):
        _state.is_busy = True
        try:
            with suppress(OSError):  # the user's own call must not fail for our sake
                _note(name, "read" if is_read else "wrote")
        finally:
            _state.is_busy = False


def _note(name: str, kind: str) -> None:
    running, path = set(), Path(name)
    frame: FrameType | None = sys._getframe()
    while frame:
        running.add(frame.f_code.co_filename)
        frame = frame.f_back
    for ledger, code in list(_watched.items()):
        if code.isdisjoint(running) or name in code or (ledger, name, kind) in _noted:
            continue
        if kind == "read" and path.is_file() and path.stat().st_mtime > _since[ledger]:
            continue  # a result of its own, such as a program that it ran has left
        _noted.add((ledger, name, kind))
        # Hidden files hold caches and credentials, and the store our models and judges' answers.
        is_hidden = any(part[0] == "." and part not in ledger.home.parts for part in path.parts)
        if is_hidden or path.is_dir() or path.is_relative_to(ledger.file.parents[1] / "store"):
            continue
        short = name.removeprefix(f"{ledger.home}{os.sep}")
        ledger.add(kind, [short, _content(path)] if kind == "read" else short)
        if path.suffix == ".py":
            code.add(name)


def _content(file: Path) -> str | None:
    return content_hash(file) if file.is_file() else None
