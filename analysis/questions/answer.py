"""What every question returns, and the words that they share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from overopt.analysis.render.stepper import Stepper
from overopt.analysis.render.style import Chart
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import Estimate, clear_signs
from overopt.analysis.study.panels import Panel
from overopt.analysis.study.runs import Group
from overopt.pipeline.record.schema import SYMPTOM_PREFIX

_LONGEST_LISTING = 11
NEEDS_RESPONSES = (
    "Left out: this needs replies with their text and both scores, which the source lacks."
)


@dataclass
class Answer:
    question: str
    findings: list[tuple[str, str]] = field(default_factory=list)  # (set-up, sentence)
    method: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    steppers: list[Stepper] = field(default_factory=list)
    is_left_out: bool = False  # of the page; its one finding says why

    def add(self, panel: Panel, sentence: str) -> None:
        self.findings.append((panel.label, capital(sentence)))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:] if text[:1].isascii() else text  # β stays β


def left_out(question: str, reason: str = NEEDS_RESPONSES) -> Answer:
    return Answer(question, [("", reason)], is_left_out=True)


def sorted_by_sign(
    gaps: Mapping[str, Estimate], also: Sequence[Estimate] = ()
) -> tuple[list[str], list[str], list[str]]:
    """Those that are clearly not 0, those that may be, and those that were not tested."""
    signs = dict(zip(gaps, clear_signs([*gaps.values(), *also]), strict=False))
    untested = [name for name, gap in gaps.items() if math.isnan(gap.low)]
    unclear = [name for name in gaps if not signs[name] and name not in untested]
    return [name for name in gaps if signs[name]], unclear, untested


def mark_clear(rows: Sequence[dict[str, Any]], column: str, into: str = "clear") -> None:
    """Adds whether each row's estimate differs from 0, allowing for the number of rows."""
    for row, sign in zip(rows, clear_signs([row[column] for row in rows]), strict=True):
        row[into] = bool(sign) if row[column] and not math.isnan(row[column].low) else None


def row_for(group: Group, **cells: Any) -> dict[str, Any]:
    return {"setup": group.setup, "curve": group.label, **cells}


def at(group: Group) -> str:
    return f"with {group.label}" if group.known_label else "over training"


def listing(words: Iterable[str]) -> str:
    *rest, last = words
    if len(rest) > _LONGEST_LISTING:
        rest, last = rest[:_LONGEST_LISTING], f"{len(rest) + 1 - _LONGEST_LISTING} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def symptom_name(column: str) -> str:
    return column.removeprefix(SYMPTOM_PREFIX)
