"""Writes a blind sheet of replies, and reads the ratings in one that comes back."""

from pathlib import Path

import pandas as pd

from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import blind_sheets
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.numbers import readings
from overopt.pipeline.io.rows import read_rows

_COLUMNS = ("id", "prompt", "reply", "rating")


def write_sheet(key: pd.DataFrame, file: Path) -> int:
    """Returns the number of replies."""
    rows = key.drop_duplicates("id")
    prompts = rows["prompt"].map(as_written).str.strip()
    blind_sheets.write(
        pd.DataFrame({"id": rows["id"], "prompt": prompts, "reply": rows["text"]}), "rating", file
    )
    return len(rows)


def read_sheet(file: Path, key: pd.DataFrame, encoding: str | None = None) -> dict[str, float]:
    """By id, without the rows that were left blank."""
    if not file.is_file():
        raise UserError(f"{file} does not exist (looked for {file.absolute()}).")
    asset = Asset(str(file), "", on_hub=False, encoding=encoding)
    rows = list(read_rows(asset, _COLUMNS.__contains__))
    if not any({"id", "rating"} <= row.keys() for _, row in rows):
        raise UserError(f"{file} has no rows under columns called id and rating. Restore them.")
    # 1,125 is ambiguous, unless other cells show which the decimal mark is.
    cells = (readings(blind_sheets.text_of(row.get("rating"))) for _, row in rows)
    marks = {mark for cell in cells if len(cell) == 1 for mark in cell}

    def rating(written: str) -> float:
        cell = readings(written)
        likely = marks or ({"."} if "," not in written else set(cell))
        if len(values := {cell[mark] for mark in cell if mark in likely}) != 1:
            raise ValueError(f"the rating {written!r} is not one number")
        return values.pop()

    shown = ("reply", dict(zip(key["id"], key["text"], strict=True)))
    if not (found := blind_sheets.answers(rows, shown, "rating", rating, may_repeat=True)):
        raise UserError(f"{file} holds no rating. Put numbers in its column rating.")
    return found
