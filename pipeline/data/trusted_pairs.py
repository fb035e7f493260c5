"""The proxy's pairs, as they go out to be labelled again and come back."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from overopt.pipeline.config.schema import FEWEST_TRUSTED
from overopt.pipeline.data.dialogue import as_dialogue, as_written
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import blind_sheets
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.rows import Row, read_rows

_ANSWER = "better"
_A_WINS = {"a": 1.0, "reply a": 1.0, "b": 0.0, "reply b": 0.0, "tie": 0.5, "same": 0.5, "=": 0.5}
_COLUMNS = ("id", "prompt", "reply_a", "reply_b", _ANSWER, "chosen", "rejected")


@dataclass(frozen=True)
class Pair:
    prompt: str
    chosen: str  # by the cheap label
    rejected: str

    @property
    def shown(self) -> list[str]:
        """In an order that says nothing of the label."""
        return sorted([self.chosen, self.rejected], key=lambda text: _hash(self.prompt, text))

    @property
    def id(self) -> str:
        return _id(as_written(self.prompt), self.chosen, self.rejected)


def _hash(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


def _id(prompt: str, *replies: str) -> str:
    """It begins with a letter that no number has, so that a spreadsheet leaves it alone."""
    return "p" + _hash(prompt.strip(), *sorted(reply.strip() for reply in replies))[:11]


def pairs_in(comparisons: Sequence[Comparison]) -> list[Pair]:
    return [
        Pair(item.prompt, *(replies if wins > 0.5 else replies[::-1]))
        for item in comparisons
        for replies, wins in zip(
            itertools.combinations(item.replies, 2), item.first_wins, strict=True
        )
        if wins != 0.5
    ]


def drawn(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """At random, by their ids, so a larger sample holds a smaller one."""
    by_id = {pair.id: pair for pair in pairs}
    return [by_id[name] for name in sorted(by_id)[:count]]


def write_sheet(pairs: Sequence[Pair], file: Path) -> None:
    rows = [(pair.id, as_written(pair.prompt).strip(), *pair.shown) for pair in pairs]
    blind_sheets.write(
        pd.DataFrame(rows, columns=["id", "prompt", "reply A", "reply B"]), _ANSWER, file
    )


def read_sheet(asset: Asset, pairs: Sequence[Pair]) -> dict[str, str | None]:
    """The better reply of each pair that has a label, by id. None for a tie."""
    by_id = {pair.id: pair for pair in pairs}
    rows = [
        (place, _as_on_a_sheet(row, by_id))
        for place, row in read_rows(asset, _COLUMNS.__contains__)
    ]
    if not any({"id", _ANSWER} <= row.keys() for _, row in rows):
        raise UserError(
            f"{asset.name} has no columns id and {_ANSWER}, as overopt-rate pairs writes, nor "
            "prompt, chosen and rejected."
        )

    def a_wins(written: str) -> float:
        if written.casefold() not in _A_WINS:
            raise ValueError(f"{written!r} is not A, B or tie")
        return _A_WINS[written.casefold()]

    if unknown := [
        place
        for place, row in rows
        if (name := blind_sheets.text_of(row.get("id")).casefold()) and name not in by_id
    ]:
        raise UserError(
            f"{len(unknown):,} of the {len(rows):,} trusted pairs are unknown, the first in "
            f"{unknown[0]}: they are not among this proxy's. Use the keys and the seed that the "
            "sheet was drawn with, or remove those rows."
        )
    shown = ("reply_a", {name: pair.shown[0] for name, pair in by_id.items()})
    found = blind_sheets.answers(rows, shown, _ANSWER, a_wins, may_repeat=False)
    return {name: None if a == 0.5 else by_id[name].shown[a == 0] for name, a in found.items()}


def require_enough(decided: int, source: str) -> None:
    if decided < FEWEST_TRUSTED:
        raise UserError(
            f"{source} gives too few trusted pairs: {decided} have a winner, and it takes at least "
            f"{FEWEST_TRUSTED} to learn from. Label more; a few hundred is usual."
        )


def _as_on_a_sheet(row: Row, by_id: dict[str, Pair]) -> Row:
    """A row may also give a pair by its texts, with the trusted winner as `chosen`."""
    if _ANSWER in row or not row.keys() >= {"prompt", "chosen", "rejected"}:
        return row
    prompt, chosen, rejected = (str(row[name] or "") for name in ("prompt", "chosen", "rejected"))
    name = _id(as_written(as_dialogue(prompt)), chosen, rejected)
    is_a = name in by_id and by_id[name].shown[0].strip() == chosen.strip()
    return {"id": name, _ANSWER: "a" if is_a else "b"}
