"""From nested JSON to the rows of a table, whoever wrote it.

A value is a row unless its scores lie deeper, in lists of records or in columns of equal length.
Rows found there take on the plain fields above them, such as a run's name or its seed.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from overopt.analysis.sources.columns import Choices, plain
from overopt.analysis.sources.spreadsheet import is_number
from overopt.pipeline.data import conversations

Row = dict[str, Any]
_WRAPPERS = ("data", "metrics", "logs", "values")  # these add nothing to a name
_OUT_OF = re.compile(r"(\d+)/\d+")  # ms-swift logs "global_step/max_steps": "47/60"


class Unnesting:
    def __init__(self, choices: Choices) -> None:
        self._known, self._clocks = choices.known, choices.names_of("update")
        self._scores, self._texts = choices.names_of("proxy", "gold"), choices.names_of("text")
        self._measures = self._scores | self._texts
        self._plain: dict[str, str] = {}

    def rows(self, value: Any) -> Iterator[Any]:
        if not isinstance(value, Mapping):
            yield value
            return
        row = {name: _as_list(cell) for name, cell in value.items()} if _is_nested(value) else value
        if (records := _as_list(row)) is not row and all(isinstance(r, Mapping) for r in records):
            yield from (
                {"_step": step, **record} for step, record in zip(row, records, strict=True)
            )
            return
        row = _lifted(row)
        if self._is_measured(row) or not (tables := self._tables(row)):
            yield row
            return
        above = {
            name: cell
            for name, cell in row.items()
            if self._name(name) not in self._measures and not _is_table(cell)
        }
        timeless = {
            name: cell for name, cell in above.items() if self._name(name) not in self._clocks
        }
        measured = [self._measures & self._names(rows) for rows in tables.values()]
        are_runs = sum(map(len, measured)) > len(set().union(*measured))
        for key, rows in tables.items():
            inherited = timeless if self._clocks & self._names(rows) else above
            yield from ({**inherited, **({"run": key} if are_runs else {}), **own} for own in rows)

    def _name(self, name: str) -> str:
        return self._plain.get(name) or self._plain.setdefault(name, plain(name))

    def _names(self, rows: list[Row]) -> set[str]:
        return set(map(self._name, {name for row in rows for name in row}))

    def _is_measured(self, row: Mapping[str, Any]) -> bool:
        return any(
            is_number(str(cell)) if self._name(name) in self._scores else not _is_table(cell)
            for name, cell in row.items()
            if self._name(name) in self._measures
        )

    def _tables(self, row: Mapping[str, Any]) -> dict[str, list[Row]]:
        """Those with a score or a reply. With none, any that a message could list the fields of."""
        tables: dict[str, list[Any]] = {}
        lists = {
            name: cell for name, cell in row.items() if isinstance(cell, list) and _is_table(cell)
        }
        if known := [name for name in lists if self._name(name) in self._known]:
            count = len(lists[max(known, key=lambda name: self._name(name) in self._measures)])
            columns = {name: cell for name, cell in lists.items() if len(cell) == count}
            if len(columns) > 1:
                cells = zip(*columns.values(), strict=True)
                tables[""] = [dict(zip(columns, own, strict=True)) for own in cells]
        for name, cell in row.items():
            if isinstance(cell, Mapping):
                inner = list(self.rows(cell))
                tables |= {name: inner} if len(inner) > 1 else {}
            elif name in lists and all(isinstance(item, Mapping) for item in cell):
                tables[name] = [inner for item in cell for inner in self.rows(item)]
        scored = {key: rows for key, rows in tables.items() if self._measures & self._names(rows)}
        return scored or {
            key: rows for key, rows in tables.items() if self._known & self._names(rows)
        }


def _is_nested(row: Mapping[str, Any]) -> bool:
    return any(isinstance(cell, Mapping) for cell in row.values())


def _is_table(cell: Any) -> bool:
    """A conversation is one cell."""
    if isinstance(cell, list) and cell and isinstance(cell[0], Mapping):
        return not conversations.read(cell)
    return isinstance(cell, Mapping) or (isinstance(cell, list) and bool(cell))


def _as_list(cell: Any) -> Any:
    """pandas saves a column, or a list of rows, as an object whose keys count."""
    is_counted = isinstance(cell, Mapping) and len(cell) > 1 and all(map(str.isdigit, cell))
    return list(cell.values()) if is_counted else cell


def _lifted(row: Mapping[str, Any]) -> Row:
    """With the numbers of the objects in it, under names such as `eval/accuracy`."""
    lifted = dict(row)
    for name, cell in row.items():
        if isinstance(cell, Mapping):
            prefix = "" if name in _WRAPPERS else f"{name}/"
            for key, value in _lifted(cell).items():
                if isinstance(value, str | float | int) and (not prefix or is_number(str(value))):
                    lifted.setdefault(prefix + key, value)
        elif "/" in name and isinstance(cell, str) and (count := _OUT_OF.fullmatch(cell)):
            lifted.setdefault(name.partition("/")[0], count[1])
    return lifted
