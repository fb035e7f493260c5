"""The cells of an xlsx workbook, as text."""

import warnings
from contextlib import closing
from datetime import datetime, time
from functools import partial
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError


def read_workbook(file: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its name."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
            written = _cells(file, computed=False)
            every = (cell for rows in written.values() for row in rows for cell in row)
            values = _cells(file, computed=True) if any(map(_is_formula, every)) else written
    except Exception as error:  # its errors share no base class
        raise UserError(f"{file} is not a whole xlsx workbook ({error}). Save it again.") from None
    return {
        name: [
            list(starmap(_text, zip_longest(*pair)))
            for pair in zip(rows, written[name], strict=True)
        ]
        for name, rows in values.items()
    }


def _cells(file: Path, *, computed: bool) -> dict[str, list[tuple[Any, ...]]]:
    from openpyxl import load_workbook

    with (
        file.open("rb") as stream,
        closing(load_workbook(stream, True, data_only=computed)) as book,
    ):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs declare too few rows
            sheet._get_row = partial(_without_empty_cells, sheet._get_row)
        return {sheet.title: list(sheet.values) for sheet in sheets}


def _without_empty_cells(get_row: Any, cells: list[dict[str, Any]], *options: Any) -> Any:
    """openpyxl pads a row up to its last cell, even if that is in column XFD and only coloured."""
    return get_row([cell for cell in cells if cell["value"] is not None], *options)


def _is_formula(written: Any) -> bool:
    return written.startswith("=") if isinstance(written, str) else hasattr(written, "ref")


def _text(value: Any, written: Any) -> str:
    from openpyxl.utils.escape import unescape

    # A program that writes "=1+1" stores a formula with no result. That is still its text.
    value = written if value is None else value
    if isinstance(value, str):
        units = unescape(value).encode("utf-16", "surrogatepass")  # an emoji is escaped by halves
        return str(units.decode("utf-16", "replace")).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that a spreadsheet shows
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
