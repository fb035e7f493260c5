"""Writes a blind sheet, and reads the ratings in one that comes back."""

import re
from pathlib import Path

import pandas as pd

from overopt.analysis.render.tables import write_csv
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.numbers import is_missing, readings
from overopt.pipeline.io.rows import read_rows

_WIDTHS = {"id": 14, "prompt": 60, "reply": 80, "rating": 10}
_EMPTY = "(empty reply)"  # a blank cell would be skipped, and the worst replies with it
_LONGEST_IN_XLSX, _MOST_FAULTS = 32_767, 20
_TAKEN_FOR_A_VALUE = re.compile(r"true|false|(?=.{1,24}$)(?!.*[a-z]{10}).*\d.*", re.IGNORECASE)


def write_sheet(key: pd.DataFrame, file: Path) -> int:
    """In the order of the ids, which is a shuffle. Returns the number of replies."""
    rows = key.drop_duplicates("id").sort_values("id")
    sheet = pd.DataFrame({"id": rows["id"], "prompt": rows["prompt"].map(as_written).str.strip()})
    sheet = sheet.assign(
        reply=[text if text.strip() else _EMPTY for text in rows["text"]], rating=""
    )
    with files.replacing(file) as partial:  # half a sheet would pass for a whole one
        if file.suffix.lower() == ".xlsx":
            _write_workbook(sheet, partial)
        else:
            write_csv(sheet.map(_kept_as_text), partial)
    return len(sheet)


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
    for letter, width in zip("ABCD", _WIDTHS.values(), strict=True):
        page.column_dimensions[letter].width = width
    page.freeze_panes = "A2"
    book.save(file)


def read_sheet(file: Path, key: pd.DataFrame, encoding: str | None = None) -> dict[str, float]:
    """By id, without the rows that were left blank. Any fault refuses the whole sheet."""
    if not file.is_file():
        raise UserError(f"{file} does not exist (looked for {file.absolute()}).")
    texts = dict(zip(key["id"], map(_letters, key["text"]), strict=True))
    others, found, faults = set(texts.values()) - {""}, dict[str, float](), []
    asset = Asset(str(file), "", on_hub=False, encoding=encoding)
    rows = list(read_rows(asset, _WIDTHS.__contains__))
    if not any({"id", "rating"} <= row.keys() for _, row in rows):
        raise UserError(f"{file} has no rows under columns called id and rating. Restore them.")
    # 1,125 is ambiguous, unless other cells show which the decimal mark is.
    cells = [readings(_text(row.get("rating"))) for _, row in rows]
    marks = {mark for cell in cells if len(cell) == 1 for mark in cell}
    for (place, row), cell in zip(rows, cells, strict=True):
        name, written = (_text(row.get(column)) for column in ("id", "rating"))
        likely = marks or ({"."} if "," not in written else set(cell))
        name, values = name.casefold(), {cell[mark] for mark in cell if mark in likely}
        shown = _letters(_text(row.get("reply")))
        if not name and is_missing(written):
            continue
        if name not in texts:
            faults.append(f"{place}: the id {name!r} is not in this study's sheets.")
        elif shown != texts[name] and shown in others:
            faults.append(f"{place}: the reply is another id's. Were only some columns sorted?")
        elif is_missing(written):
            continue
        elif len(values) != 1:
            faults.append(f"{place}: the rating {written!r} is not one number.")
        elif found.setdefault(name, *values) not in values:
            faults.append(f"{place}: {name} has another rating further up.")
    if faults:
        more = [f"... and {len(faults) - _MOST_FAULTS} more."] * (len(faults) > _MOST_FAULTS)
        advice = "Correct or clear these cells, and import again. Nothing was imported."
        raise UserError("\n".join([*faults[:_MOST_FAULTS], *more, advice]))
    if not found:
        raise UserError(f"{file} holds no rating. Put numbers in its column rating.")
    return found


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip().removeprefix("'")


def _letters(text: str) -> str:
    """What no spreadsheet or encoding changes."""
    return re.sub(r"[^A-Za-z]", "", text)
