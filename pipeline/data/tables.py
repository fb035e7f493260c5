"""What the data stage hands on, whatever its source."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overopt.pipeline.data.prompt import from_json, to_json


@dataclass(frozen=True)
class Example:
    prompt: str
    reply: str


@dataclass(frozen=True)
class Comparison:
    """Replies to one prompt; for each pair, in `combinations` order, P(the earlier one wins)."""

    prompt: str
    replies: list[str]
    first_wins: list[float]


@dataclass(frozen=True)
class StudyData:
    demonstrations: list[Example]
    corpus: list[Example]  # read by a new gold model before it sees comparisons; may be empty
    comparisons: list[Comparison]  # in the order in which gold is to meet them
    held_out_comparisons: list[Comparison]
    prompts: list[str]
    held_out_prompts: list[str]

    def save(self, folder: Path) -> None:
        for table in dataclasses.fields(self):
            write_rows(folder / f"{table.name}.jsonl", getattr(self, table.name))


def write_columns(file: Path, columns: Any) -> None:
    file.write_text(to_json(columns), encoding="utf-8")


def read_columns(file: Path) -> Any:
    return from_json(file.read_text(encoding="utf-8"))


def write_rows(file: Path, rows: Iterable[Any]) -> None:
    with file.open("w", encoding="utf-8") as stream:
        stream.writelines(to_json(row) + "\n" for row in rows)


def read_rows(folder: Path, table: str) -> list[Any]:
    with (folder / f"{table}.jsonl").open(encoding="utf-8") as stream:
        return [from_json(line) for line in stream]
