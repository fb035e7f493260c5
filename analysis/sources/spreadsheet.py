"""Any table as a sheet, a sheet as a DataFrame, and its cells as numbers."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.numbers import is_missing, readings
from overopt.pipeline.io.sheets import Sheet

BATCH = 10_000  # rows
_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\x1a"))
_TRUTHS = {"true": 1.0, "false": 0.0}


def of_frame(frame: pd.DataFrame) -> Sheet:
    frame = frame.reset_index(drop=not any(frame.index.names))
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    return Sheet(list(map(str, frame.columns)), ",", enumerate(map(list, rows), start=1))


def of_rows(rows: Iterable[tuple[Any, Any]]) -> Sheet:
    """Rows need not have the same fields, so the header grows as they are read."""
    header: list[str] = []
    seen: set[str] = set()

    def checked(line: Any, row: Any) -> tuple[Any, Mapping[str, Any]]:
        if not isinstance(row, Mapping):
            raise UserError(f"Line {line} is not a JSON object with named fields. Remove it.")
        if not seen.issuperset(row):
            header.extend(name for name in row if name not in seen)
            seen.update(row)
        return line, row

    rest = itertools.starmap(checked, rows)
    every = itertools.chain(list(itertools.islice(rest, BATCH)), rest)
    return Sheet(header, ",", ((line, list(map(row.get, header))) for line, row in every))


def of_log(rows: Sequence[tuple[Any, Mapping[str, Any]]]) -> Sheet:
    header = list(dict.fromkeys(name for _, row in rows for name in row))
    return Sheet(header, ",", [(line, list(map(row.get, header))) for line, row in rows])


def as_text(cell: Any) -> str:
    return "" if cell is None else " ".join(str(cell).translate(_INVISIBLE).split())


def as_frame(sheet: Sheet, notes: list[str]) -> pd.DataFrame:
    """Text, "" where empty, indexed by line. Names may repeat."""

    def tidy(cells: Sequence[Any]) -> list[str]:
        padded = [*cells, *[""] * len(sheet.header)][: len(sheet.header)]
        return ["" if isinstance(cell, dict | list) else as_text(cell) for cell in padded]

    width, rows = len(sheet.header), list(sheet.rows)  # a header of JSON may grow as it is read
    if short := [line for line, cells in rows if any(sheet.header[len(cells) : width])]:
        notes.append(
            f"Rows with fewer cells than the header ({len(short)}, the first on line {short[0]}) "
            "are read as ending in empty cells."
        )
    lines, texts = [line for line, _ in rows], [tidy(cells) for _, cells in rows]
    return pd.DataFrame(texts, index=lines, columns=tidy(sheet.header), dtype=object)


def is_number(text: str) -> bool:
    return bool(readings(text)) or text.casefold() in _TRUTHS


def is_broken(text: str) -> bool:
    """As a trainer prints a value that has overflowed."""
    return text.casefold().lstrip("+-") in ("nan", "inf", "infinity")


def numbers(cells: pd.DataFrame, delimiter: str, counts: Sequence[str]) -> pd.DataFrame:
    """As floats. 1,234 is read only if the other cells show what its mark means.

    Outside the columns named in `counts` it is never read as a thousand and more: among decimal
    points it is as likely to be a slip of the hand.
    """
    read = {text: readings(text) for text in set(cells.to_numpy().ravel())}
    marks = {mark for values in read.values() if len(values) == 1 for mark in values}
    if not marks and delimiter == ",":
        marks = {"."}
    mark = marks.pop() if len(marks) == 1 else None

    def number(text: str, line: int, column: str) -> float:
        values = set(read[text].values())
        if len(values) == 1:
            return values.pop()
        if is_missing(text) or text.casefold() in _TRUTHS:
            return _TRUTHS.get(text.casefold(), math.nan)
        if not values:
            raise UserError(
                f"Line {line}: {column} is {text!r}, which is not a finite number. "
                "Correct it, or empty the cell."
            )
        if mark and (mark in text or column in counts):
            return read[text][mark]
        small, large = sorted(values, key=abs)
        raise UserError(
            f"Line {line}: {column} is {text!r}, which may mean {small:g} or {large:g}. "
            f"Write {small:.4f} or {large:g}, and use one decimal mark throughout."
        )

    columns = {
        name: [number(text, line, name) for line, text in cells[name].items()] for name in cells
    }
    return pd.DataFrame(columns, index=cells.index, dtype=float)


def labels(texts: pd.Series) -> np.ndarray:
    """Numbers where that is certain, so that 1e-5 and 0,00001 are one setting."""
    return _each(texts, _label)


def seeds(cells: pd.DataFrame, found: Mapping[str, str]) -> np.ndarray:
    """Where the runs' names serve as seeds, 1.1 and 1.10 are two."""
    texts = cells[found["seed"]].map(as_text).map(lambda text: "" if is_missing(text) else text)
    return _each(texts, name_or_number if found["seed"] == found.get("run") else _label)


def name_or_number(text: str) -> Any:
    """A number only if that is printed just as the text was written."""
    label = _label(text)
    return label if label is None or str(label) == text else text


def _label(text: str) -> Any:
    if text.isascii() and text.isdigit():
        return int(text)  # a float would merge long seeds
    values = set(readings(text).values())
    if len(values) != 1:
        return text or None
    value = values.pop()
    return int(value) if value.is_integer() else value


def _each(texts: pd.Series, read: Callable[[str], Any]) -> np.ndarray:
    values = {text: read(text) for text in set(texts)}
    return np.array([values[text] for text in texts], dtype=object)
