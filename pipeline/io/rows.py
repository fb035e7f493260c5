"""Rows from a file, a folder of files, a `save_to_disk` folder or the hub."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset, visible_files
from overopt.pipeline.io.json_rows import json_rows
from overopt.pipeline.io.sheets import Sheet, parse_sheet, too_wide, workbook_sheet
from overopt.pipeline.io.text import read_lines
from overopt.pipeline.progress import say

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each with its place, for messages
IsKnown = Callable[[str], bool]

# A folder is read for the first of these kinds that it holds.
_KINDS = ((".jsonl", ".ndjson"), (".parquet",), (".csv", ".tsv"), (".json",), (".xlsx",))
# Its default configuration mixes in harmlessness pairs, which reward the opposite of helpfulness.
_DEFAULT_DATA_DIRS = {"Anthropic/hh-rlhf": "helpful-base"}


@functools.lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    """Letter case and spacing do not tell columns apart."""
    return re.sub(r"[\s_-]+", "_", written.strip().casefold())


class _NamedRow(Row):
    written: Mapping[str, Any]  # the row with its columns as the file spells them


class _ShortRow(Row):
    pass


def is_cut_short(row: Row) -> bool:
    """It has fewer cells than its header, as when a line break in a cell has no quotes."""
    return isinstance(row, _NamedRow) and isinstance(row.written, _ShortRow)


def written_name(row: Row, column: str) -> str:
    spellings = row.written if isinstance(row, _NamedRow) else row
    return column if column in spellings else next(n for n in spellings if column_name(n) == column)


def read_rows(
    asset: Asset,
    is_known: IsKnown = lambda _: False,
    *,
    data_dir: str | None = None,
    subset: str | None = None,
    split: str | None = None,
) -> Rows:
    path = Path(asset.name)
    if asset.on_hub:
        found = _hub_rows(asset, data_dir, subset, split or "train")
    elif (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        found = _saved_rows(path, split)
    else:
        files = _files_in(path / (data_dir or subset or ""), split) if path.is_dir() else [path]
        sheet = None if path.is_dir() else split
        found = (row for file in files for row in _file_rows(file, is_known, asset.encoding, sheet))
    for place, row in found:
        if not isinstance(row, Mapping):
            raise UserError(
                f"{place} is not a JSON object with named fields. Correct or remove it."
            )
        named = _NamedRow((column_name(name), value) for name, value in row.items())
        named.written = row
        if len(named) < len(row):
            names = list(map(column_name, row))
            if twice := [name for name in named if names.count(name) > 1 and is_known(name)]:
                raise UserError(f"{place} has two columns called {twice[0]}. Rename one of them.")
        yield place, named


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _files_in(folder: Path, split: str | None) -> list[Path]:
    def in_split(file: Path) -> bool:
        word = rf"(?<![a-z]){re.escape(split or '')}(?![a-z])"
        return not split or bool(re.search(word, str(file.relative_to(folder)), re.IGNORECASE))

    files = list(filter(in_split, visible_files(folder)))
    for suffixes in _KINDS:
        if found := [file for file in files if _suffix(file) in suffixes]:
            names = ", ".join(str(file.relative_to(folder)) for file in found)
            say(f"Reading {len(found)} of {len(files)} files in {folder}: {names[:300]}")
            return found
    named = f" with {split} in its name" if split else ""
    raise UserError(f"{folder} holds no JSON, CSV, xlsx or Parquet file{named}. Check data.path.")


def _file_rows(
    file: Path, is_known: IsKnown, encoding: str | None, sheet: str | None
) -> Iterator[tuple[str, Any]]:
    def is_header(name: str) -> bool:
        return is_known(column_name(name))

    found = open_file(file, is_header, lambda: read_lines(file, encoding), sheet)
    return _sheet_rows(file, found, is_header) if isinstance(found, Sheet) else found


def open_file(
    file: Path,
    is_known: IsKnown,
    read: Callable[[], Iterable[str]],
    sheet: str | None = None,
    *,
    is_log: bool = False,
) -> Sheet | Iterator[tuple[str, Any]]:
    """A sheet, or else rows that name their own fields. `read` gives the lines of a text file."""
    suffix = _suffix(file)
    if suffix == ".parquet":
        return _parquet_rows(file)
    if suffix == ".xlsx":
        return workbook_sheet(file, is_known, sheet)
    lines = read()
    opens_as_json = next(filter(str.strip, lines), "").lstrip().startswith(("{", "["))
    if suffix in (".jsonl", ".ndjson", ".json") or (opens_as_json and suffix not in _KINDS[2]):
        return json_rows(file, lines, is_log=is_log)
    return parse_sheet(file, (line.strip("\0") for line in lines), is_known)


def _sheet_rows(file: Path, sheet: Sheet, is_known: IsKnown) -> Iterator[tuple[str, Any]]:
    widths = set()
    known = [name.casefold() for name in sheet.header if is_known(name)]
    if len(set(known)) < len(known):
        raise UserError(f"{file} names a column twice. Rename one of them.")
    for line, cells in sheet.rows:
        widths.add(max(len(cells), len(sheet.header)))  # a stray delimiter on every row is harmless
        if len(widths) > 1:
            raise too_wide(file, line, cells, sheet.delimiter)
        kind = _ShortRow if any(sheet.header[len(cells) :]) else dict
        named = zip(sheet.header, map(_without_stray_blanks, cells), strict=False)
        yield f"{file}, line {line}", kind((name, cell) for name, cell in named if name)


def _without_stray_blanks(cell: str) -> str:
    """A sheet hides them, so they count only in text that is laid out, as code is."""
    return cell if "\n" in cell.strip() or cell.startswith((" " * 4, "\t")) else cell.strip()


def _numbered(name: str | Path, load: Callable[[], Any], advice: str) -> Iterator[tuple[str, Any]]:
    try:
        for number, row in enumerate(load(), start=1):
            yield f"{name}, row {number}", row
    except UserError:
        raise
    except Exception as error:
        if "script" in str(error):
            advice = (
                "It needs a loading script, which `datasets` no longer runs. Try its Parquet copy, "
                "with data.revision=refs/convert/parquet."
            )
        raise UserError(f"{name} could not be loaded: {error}\n{advice}") from None


def _parquet_rows(file: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet as pq

    def load() -> Iterator[Row]:
        return (row for part in pq.ParquetFile(file).iter_batches(1024) for row in part.to_pylist())

    return _numbered(file, load, "Check that it is a whole Parquet file.")


def _saved_rows(folder: Path, split: str | None) -> Iterator[tuple[str, Any]]:
    import datasets

    def load() -> Any:
        saved = datasets.load_from_disk(str(folder))
        if not isinstance(saved, Mapping):
            return saved
        if (split or "train") not in saved:
            raise UserError(f"{folder} has the splits {', '.join(saved)}. Set data.split to one.")
        return saved[split or "train"]

    return _numbered(folder, load, "Check that save_to_disk finished.")


def _hub_rows(
    asset: Asset, data_dir: str | None, subset: str | None, split: str
) -> Iterator[tuple[str, Any]]:
    import datasets

    load = functools.partial(
        datasets.load_dataset, asset.name, subset, split=split, revision=asset.revision,
        data_dir=data_dir or _DEFAULT_DATA_DIRS.get(asset.name),
    )  # fmt: skip
    return _numbered(asset.name, load, "Check data.config and data.split, or give a file.")
