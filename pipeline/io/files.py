"""The one way in which anything on disk is replaced, and the one in which it is put away."""

import errno
import itertools
import os
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overopt.pipeline.errors import UserError

PARTIAL = ".partial"  # ends the hidden name of what is still being written
SET_ASIDE = "set-aside"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A free name at which to write a file or a folder, which then takes the place of `path`.

    If the writing fails, `path` stays as it was. The caller vouches that it is ours to replace.
    """
    partial = path.with_name(f".{path.name}{PARTIAL}")
    earlier = path.with_name(f".{path.name}.replaced")
    remove(partial)
    try:
        with naming_lack_of_room(path):
            yield partial
        if partial.is_dir() and path.exists():  # a rename cannot go over a full folder
            remove(earlier)
            path.rename(earlier)
        partial.replace(path)
        remove(earlier)
    finally:
        remove(partial)


@contextmanager
def naming_lack_of_room(path: Path) -> Iterator[None]:
    """torch, pyarrow and safetensors each wrap the system's error, but all keep its words."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        words = "".join(traceback.format_exception(error, limit=0))
        if cause := next((cause for cause in _NO_ROOM if cause in words), None):
            raise UserError(
                f"{path} cannot be written ({cause}). Free some space on that disk or raise its "
                "limit, and run the same command again."
            ) from None
        raise


def write_text(file: Path, text: str) -> None:
    with replacing(file) as partial:
        partial.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_aside(path: Path, home: Path) -> Path:
    """Moves it, whole, into the folder `set-aside` of `home`. Returns its new place."""
    (home / SET_ASIDE).mkdir(exist_ok=True)
    places = (home / SET_ASIDE / f"{path.name}-{number}" for number in itertools.count(1))
    return path.rename(next(place for place in places if not place.exists()))
