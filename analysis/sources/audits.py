"""Keeps a report's folder to the replies that its report is about, so that two audits never mix."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from overopt.analysis.sources import ratings
from overopt.analysis.sources.placing import MADE_BY_IMPORT
from overopt.pipeline.io import files
from overopt.pipeline.record import schema


def _imported(folder: Path) -> set[Path]:
    return {run for run in schema.run_folders(folder) if (run / schema.IMPORTED).exists()}


@contextmanager
def importing(folder: Path) -> Iterator[set[str]]:
    """Of the runs that are imported meanwhile, only those stay whose names are added to the set."""
    before, wanted = _imported(folder), set[str]()
    try:
        yield wanted
    finally:
        for run in _imported(folder) - before:
            if run.name not in wanted:
                files.remove(run)


def put_away_others(folder: Path, wanted: Collection[str]) -> Path | None:
    """Imported runs that cannot be made again become a study of their own. Returns its folder."""
    key = ratings.read_key(folder)
    rated = set() if key is None else set(key["run"])
    place = None
    for run in sorted(run for run in _imported(folder) if run.name not in wanted):
        if run.name not in rated and _can_be_made_again(run):
            files.remove(run)
            continue
        if place is None:
            with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
                (Path(scratch) / "audit" / schema.RUNS_FOLDER).mkdir(parents=True)
                place = files.set_aside(Path(scratch) / "audit", folder)
        run.rename(place / schema.RUNS_FOLDER / run.name)
    if place and rated and rated.isdisjoint(run.name for run in schema.run_folders(folder)):
        (folder / ratings.FOLDER).rename(place / ratings.FOLDER)
    return place


def _can_be_made_again(run: Path) -> bool:
    """Nothing has been added to it, and its source is as it was at the import."""
    with suppress(schema.DamagedRecord, KeyError, OSError):
        source = Path(schema.read_description(run)["identity"]["file"]).expanduser()
        is_unchanged = source.stat().st_mtime <= (run / schema.IMPORTED).stat().st_mtime
        return is_unchanged and all(file.name in MADE_BY_IMPORT for file in run.iterdir())
    return False
