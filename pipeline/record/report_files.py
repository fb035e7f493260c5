"""Which files of a report's folder are ours, and how they are replaced. No other is touched."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files

PAGE, SUMMARY = "index.html", "summary.json"
_LIST = ".overopt-files.json"
_SUFFIXES = (".html", ".json", ".csv", ".png", ".pdf", ".svg", ".tex")
_WRITING_SECONDS = 60  # a file that is younger than its report by more has been edited

Listing = set[tuple[str, str]]  # names and hashes, as a file that was edited is the user's


def holds_report(folder: Path) -> bool:
    return any(name == SUMMARY for name, _ in _listed(folder))


def free_folder(wanted: Path) -> Path:
    """`wanted`, or `wanted-2` and so on where it holds what may be a report of the user's own."""
    others = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    return next(filter(_is_free, itertools.chain([wanted], others)))


def _is_free(folder: Path) -> bool:
    is_taken = folder.is_file() or any(file.suffix in _SUFFIXES for file in folder.glob("*"))
    return not is_taken or bool(_listed(folder))


@contextmanager
def publishing(folder: Path, *, is_whole: bool) -> Iterator[Path]:
    """An empty folder, whose files move into `folder` once all of them are written.

    A whole report also removes our other files. A single chart leaves them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".report{files.PARTIAL}"
    with files.naming_lack_of_room(folder), FileLock(folder / ".overopt.lock"):
        try:
            files.remove(draft)
            draft.mkdir()
            yield draft
            _publish(draft, folder, is_whole)
        finally:
            files.remove(draft)


def _publish(draft: Path, folder: Path, is_whole: bool) -> None:
    listed, new = _listed(folder), dict(map(_entry, sorted(draft.iterdir())))
    names = {name for name, _ in listed}
    present = (file for file in folder.iterdir() if file.name in names and file.is_file())
    old = dict(listed.intersection(map(_entry, present)))
    if theirs := [name for name in new if name not in old and os.path.lexists(folder / name)]:
        raise UserError(
            f"The report would replace {', '.join(theirs)} in {folder}, which overopt did not "
            "write, or which you have edited since. Move or rename what is yours and run the "
            "command again, or choose another folder with overopt-report --out."
        )
    _write_list(folder, {*old.items(), *new.items()})  # either may be there after a crash
    for name in new:
        with files.replacing(folder / name) as partial:
            (draft / name).rename(partial)
    if is_whole:
        for name in old.keys() - new.keys():
            files.remove(folder / name)
    _write_list(folder, set((new if is_whole else old | new).items()))


def _entry(file: Path) -> tuple[str, str]:
    return file.name, hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def _write_list(folder: Path, listing: Listing) -> None:
    files.write_text(folder / _LIST, json.dumps(sorted(listing)))


def _listed(folder: Path) -> Listing:
    with suppress(OSError, ValueError, TypeError):
        return {(name, digest) for name, digest in json.loads((folder / _LIST).read_bytes())}
    with suppress(OSError, ValueError, TypeError, KeyError):
        return _recognised(folder)
    return set()


def _recognised(folder: Path) -> Listing:
    """Reports of earlier releases have no list, but they name each chart and table."""
    page, summary = (folder / PAGE).read_text("utf-8"), json.loads((folder / SUMMARY).read_bytes())
    if "<title>Overopt: " not in page or "interval_scope" not in summary:
        return set()
    charts = re.findall(r"Also saved as (\w+)\.png, \.pdf and \.csv\.</figcaption>", page)
    tables = [*summary["tables"], *re.findall(r"\((\w+)\.csv\)</summary>", page)]
    names = {PAGE, SUMMARY, *(f"{name}.csv" for name in (*tables, *charts))}
    names |= {chart + suffix for chart in charts for suffix in (".png", ".pdf")}
    times = {file: file.stat().st_mtime for file in folder.iterdir() if file.name in names}
    listing = set()
    for file, changed in times.items():
        # A chart's script may have written all three of its files again.
        siblings = [times[other] for other in times if other.stem == file.stem and other != file]
        if changed < max(times[folder / PAGE], min(siblings, default=0)) + _WRITING_SECONDS:
            listing.add(_entry(file))
    return listing
