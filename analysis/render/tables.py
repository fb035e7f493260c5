"""Tables of findings, and CSV files in which text stays text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from overopt.analysis.statistics.intervals import Estimate, number
from overopt.pipeline.io.blind_sheets import write_csv

Row = Mapping[str, Any]
_ENDLESS_WORD, _SHOWN_OF_IT = re.compile(r"\w{300,}"), 40


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    rows: Sequence[Row]
    is_text: bool = False  # replies, not figures: kept out of summary.json

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def records(self) -> list[dict[str, Any]]:
        return [flat(row) for row in self.rows]


def flat(row: Row) -> dict[str, Any]:
    """An estimate `x` becomes `x`, `x_low` and `x_high`."""
    record: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Estimate):
            record |= {name: value.mean, f"{name}_low": value.low, f"{name}_high": value.high}
        else:
            record[name] = value
    return record


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else with_short_words(str(value))


def shortened(text: str) -> str:
    if len(text) <= 2 * _SHOWN_OF_IT:
        return text
    return f"{text[:_SHOWN_OF_IT]}… ({len(text):,} characters)"


def with_short_words(text: str) -> str:
    return _ENDLESS_WORD.sub(lambda word: shortened(word[0]), text)


_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "β": r"$\beta$", "−": "$-$", "–": "--",
    "²": r"$^2$",
}  # fmt: skip


def write_latex(table: Table, file: Path) -> None:
    """A `tabular` for the booktabs package."""

    def line(cells: Iterable[Any]) -> str:
        return " & ".join(cell(own).translate(str.maketrans(_LATEX)) for own in cells) + r" \\"

    columns = [name for name in table.columns if any(row.get(name) != "" for row in table.rows)]
    lines = [
        rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
        r"\toprule",
        line(map(in_words, columns)),
    ]
    lines += [r"\midrule", *(line(map(row.get, columns)) for row in table.rows)]
    file.write_text("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), encoding="utf-8")


def in_words(name: str) -> str:
    """A column's name, or one of our own values such as `no_decline`."""
    return re.sub(r"\bkl\b", "KL", name.replace("r_squared", "R²").replace("_", " "))


def write_table(table: Table, folder: Path) -> None:
    write_csv(pd.DataFrame(table.records()), folder / f"{table.name}.csv")


def prose(text: str) -> list[tuple[str, bool]]:
    """Its parts, and whether each is to be typed: between backticks, but not in a model's words."""
    parts = re.findall(r"(“.+?”)|`([^`]*)`|([^“`]+|.)", text, re.DOTALL)
    return [(quoted + typed + plain, bool(typed)) for quoted, typed, plain in parts]
