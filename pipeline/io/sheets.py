"""A CSV, TSV or xlsx file, however a spreadsheet saved it. Every cell stays text."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.workbooks import read_workbook

LONGEST_CELL = 4_000_000  # characters
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES, _MOST_HEADER_LINES = 50, 8


@dataclass(frozen=True)
class Sheet:
    header: list[str]  # names may repeat
    delimiter: str
    rows: Iterable[tuple[Any, list[Any]]]  # with the line on which each starts; none is empty


def parse_sheet(file: Path, lines: Iterable[str], is_known: Callable[[str], bool]) -> Sheet:
    """Its rows are parsed as they are asked for."""
    csv.field_size_limit(LONGEST_CELL)
    rest = iter(lines)
    early = list(itertools.islice(rest, _MOST_TITLE_LINES + _MOST_HEADER_LINES))
    above, delimiter, header = _find_header(file, early, is_known)
    below = itertools.chain(early[above:], rest)
    return Sheet(header, delimiter, _rows(file, below, above, delimiter, header))


def _rows(
    file: Path, lines: Iterable[str], above: int, delimiter: str, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote that is never closed would swallow the rest of the file.
    reader, line = _reader(lines, delimiter, strict=True), above + 1
    try:
        for cells in reader:
            bare = [cell.strip() for cell in cells]
            if delimiter == "\t" and _is_several_rows(cells):
                raise csv.Error("a quote runs into the next row")
            if any(bare[len(header) :]):
                raise too_wide(file, line, cells, delimiter)
            if any(bare) and bare != header:  # files joined end to end repeat their header
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{file}, line {line} is not valid CSV ({error}). Check its quotes."
        ) from None


def workbook_sheet(file: Path, is_known: Callable[[str], bool], wanted: str | None = None) -> Sheet:
    """The one that is named, or else the only one with known columns."""
    books = {name: rows for name, rows in read_workbook(file).items() if any(map(any, rows))}
    if not books:
        raise UserError(f"{file} is empty. It needs a header, and rows below that.")

    def known(cells: list[str]) -> int:
        return len({cell for cell in cells if is_known(cell.strip())})

    names = [name for name in books if not wanted or name.casefold() == wanted.casefold()]
    names = [n for n in names if max(map(known, books[n][:_MOST_TITLE_LINES])) > 1] or names
    if len(names) != 1:
        raise UserError(
            f"{file} has the sheets {', '.join(books)}. Keep only one, or for a study's pairs "
            "name one with data.split."
        )
    rows = books[names[0]]
    early = range(min(len(rows), _MOST_TITLE_LINES))
    top = max(early, key=lambda i: (known(rows[i]), min(sum(map(bool, rows[i])), 2), -i))
    header = [cell.strip() for cell in rows[top]]
    below = enumerate(rows[top + 1 :], start=top + 2)
    # A cell cannot run into its neighbour, so one beyond the header is only a remark.
    fitted = {line: [*cells, *[""] * len(header)][: len(header)] for line, cells in below}
    bare = ((line, [cell.strip() for cell in cells]) for line, cells in fitted.items())
    return Sheet(header, ",", [(line, fitted[line]) for line, c in bare if any(c) and c != header])


def too_wide(file: Path, line: int, cells: Sequence[str], delimiter: str) -> UserError:
    return UserError(
        f"{file}, line {line} has {len(cells)} cells, unlike the header or the rows above it. "
        f"Put quotes round any value that holds {delimiter!r}."
    )


def _is_several_rows(cells: list[str]) -> bool:
    """Tab-separated files are often written with no thought for quotes."""
    tabs = [text.count("\t") for text in "\t".join(cells).split("\n")]
    return len(tabs) > 1 and set(tabs) == {len(cells) - 1} != {0}


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(
    file: Path, lines: list[str], is_known: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    """The early row with the most known names, and the line on which it ends. Above is a title."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*$', lines[0], re.IGNORECASE) if lines else None
    candidates = []
    for start in range(bool(declared), min(len(lines), _MOST_TITLE_LINES)):
        early = [
            line[: LONGEST_CELL // _MOST_HEADER_LINES]
            for line in lines[start : start + _MOST_HEADER_LINES]
        ]
        for delimiter in declared[1] if declared else _DELIMITERS:
            reader = _reader(early, delimiter)
            cells = [cell.strip() for cell in next(reader, [])]
            if filled := sum(map(bool, cells)):
                score = (len(set(filter(is_known, cells))), filled > 1, -start, filled)
                candidates.append((score, start + reader.line_num, delimiter, cells))
    if not candidates:
        raise UserError(f"{file} is empty. It needs a header, and rows below that.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]
