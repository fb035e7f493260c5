"""Stage results on disk. A result counts only if it is whole and its inputs are unchanged."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from overopt.pipeline.io import files
from overopt.pipeline.io.fingerprints import content_hash
from overopt.pipeline.progress import doing, say

_SEAL = ".seal.json"


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.parent / ".locks" / f"{folder.name}.lock")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock if its holder dies."""
    lock = _lock_of(folder)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process that is making {folder}")
        with doing("waiting for another process"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_being_written(folder: Path) -> bool:
    lock = _lock_of(folder)
    try:
        if Path(lock.lock_file).exists():
            with lock.acquire(timeout=0):
                pass
    except Timeout:
        return True
    except OSError:  # a read-only copy
        pass
    return False


def seal_of(folder: Path) -> tuple[str | None, str | None]:
    """Hashes of the result as it was written, and of its inputs."""
    try:
        seal = json.loads((folder / _SEAL).read_text())
        return seal["contents"], seal.get("inputs")
    except (OSError, ValueError, KeyError, TypeError):
        return None, None


def _is_whole(folder: Path) -> bool:
    with suppress(OSError):
        return seal_of(folder)[0] == content_hash(folder)
    return False


def holds(folder: Path, inputs: str = "") -> bool:
    """Training again on other hardware gives other weights, so the key alone is not enough."""
    return seal_of(folder)[1] == inputs and _is_whole(folder)


def checkpoints_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.checkpoints")


def ensure(folder: Path, build: Callable[[Path], None], inputs: str = "") -> None:
    """Have `build` fill `folder`, unless that has been done."""
    if holds(folder, inputs):
        return
    with locked(folder):
        if holds(folder, inputs):
            return
        is_ours = not folder.exists() or _is_whole(folder)  # or the user may have added to it
        if folder.exists():
            cause = "was made from an input that has changed" if is_ours else "is damaged"
            say(f"Warning: {folder} {cause}, so it is made again.")
        with files.replacing(folder) as partial:
            partial.mkdir()
            build(partial)
            seal = {"contents": content_hash(partial), "inputs": inputs}
            (partial / _SEAL).write_text(json.dumps(seal))
            if not is_ours:
                say(f"What it held is now in {files.set_aside(folder, folder.parent)}.")
        files.remove(checkpoints_of(folder))
