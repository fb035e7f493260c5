"""Stage results on disk. A result exists only once it is whole."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.progress import say


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock if its holder dies."""
    locks = folder.parent / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    lock = FileLock(locks / f"{folder.name}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process that is making {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def ensure(folder: Path, build: Callable[[Path], None]) -> None:
    """Have `build` fill `folder`, unless that has been done."""
    if folder.is_dir():
        return
    with locked(folder):
        if folder.is_dir():
            return
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            build(partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
