"""Sheets for people to fill in: each row has an id, some texts, and one cell for their answer."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files
from overopt.pipeline.io.numbers import is_missing
from overopt.pipeline.io.rows import Row

T = TypeVar("T")
_EMPTY = "(empty reply)"  # a blank cell would be skipped, and the worst replies with it
_LONGEST_IN_XLSX, _MOST_FAULTS = 32_767, 20
_FORMULA_STARTS = ("=", "+", "-", "@")
_TAKEN_FOR_A_VALUE = re.compile(r"true|false|(?=.{1,24}$)(?!.*[a-z]{10}).*\d.*", re.IGNORECASE)


def write_csv(rows: pd.DataFrame, file: Path) -> None:
    """A spreadsheet would run text that starts like a formula, so it gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if risky else value

    # The byte-order mark makes spreadsheets read β as β; CRLF makes a reply's lone CR be quoted.
    rows.map(inert).to_csv(file, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def check_new(file: Path) -> None:
    if file.suffix.lower() not in (".csv", ".xlsx"):
        raise UserError(f"{file} must end in .csv or .xlsx.")
    if file.exists():
        raise UserError(f"{file} exists, and may hold ratings. Choose another name, or remove it.")


def write(rows: pd.DataFrame, answer: str, file: Path) -> None:
    """`rows` has an id and texts. They go in the order of the ids, which is a shuffle."""
    sheet = rows.sort_values("id").map(lambda text: text if text.strip() else _EMPTY)
    sheet[answer] = ""
    file.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(file) as partial:  # half a sheet would pass for a whole one
        if file.suffix.lower() == ".xlsx":
            _write_workbook(sheet, partial)
        else:
            write_csv(sheet.map(_kept_as_text), partial)


def _kept_as_text(cell: str) -> str:
    """Or 007 would be shown as 7, and 3/4 as a date."""
    is_value = _TAKEN_FOR_A_VALUE.fullmatch(cell) and len(re.findall(r"[^\W\d]{2,}", cell)) < 2
    return f"'{cell}" if is_value else cell


def _write_workbook(sheet: pd.DataFrame, file: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment

    if sheet.map(len).max(axis=None) > _LONGEST_IN_XLSX:
        raise UserError(f"A cell of xlsx holds {_LONGEST_IN_XLSX:,} characters. Use a .csv file.")
    book = Workbook()
    page, wrapped = book.active, Alignment(wrap_text=True, vertical="top")
    for row, texts in enumerate([list(sheet), *sheet.to_numpy()], start=1):
        for column, text in enumerate(texts, start=1):
            if text:
                cell = page.cell(row, column, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
                cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
    for letter, name in zip("ABCDE", sheet, strict=False):
        page.column_dimensions[letter].width = 14 if name in sheet.columns[[0, -1]] else 70
    page.freeze_panes = "A2"
    book.save(file)


def answers(
    rows: Sequence[tuple[str, Row]], shown: tuple[str, Mapping[str, str]], column: str,
    meaning: Callable[[str], T], *, may_repeat: bool,
) -> dict[str, T]:  # fmt: skip
    """By id, without the rows that were left blank. Any fault refuses the whole sheet.

    `shown` is a column, and its text for each id. `meaning` raises ValueError with its reason.
    """
    texts = {name: _letters(text) for name, text in shown[1].items()}
    others, found, faults = set(texts.values()) - {""}, dict[str, T](), []
    for place, row in rows:
        name, written = text_of(row.get("id")).casefold(), text_of(row.get(column))
        beside = _letters(text_of(row.get(shown[0])))
        try:
            if not name and is_missing(written):
                continue
            if name not in texts:
                raise ValueError(f"the id {name!r} is not in this study's sheets")
            if beside != texts[name] and beside in others:
                raise ValueError("the reply is another id's. Were only some columns sorted?")
            if is_missing(written):
                continue
            value = meaning(written)
            if name in found and (found[name] != value or not may_repeat):
                raise ValueError(
                    f"{name} has another rating further up"
                    if may_repeat
                    else f"the pair {name} is repeated"
                )
            found[name] = value
        except ValueError as fault:
            faults.append(f"{place}: {fault}{'' if str(fault).endswith('?') else '.'}")
    if faults:
        more = [f"... and {len(faults) - _MOST_FAULTS} more."] * (len(faults) > _MOST_FAULTS)
        advice = "Correct or clear these cells, and try again. Nothing was imported."
        raise UserError("\n".join([*faults[:_MOST_FAULTS], *more, advice]))
    return found


def text_of(cell: object) -> str:
    return "" if cell is None else str(cell).strip().removeprefix("'")


def _letters(text: str) -> str:
    """What no spreadsheet or encoding changes."""
    return re.sub(r"[^A-Za-z]", "", text)
