"""What a question returns, unless the study cannot answer it, and the words that they share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from overopt.analysis.render.spec import Chart
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import Estimate, clear_signs
from overopt.analysis.study.panels import Panel
from overopt.analysis.study.runs import Group
from overopt.pipeline.record.schema import SYMPTOM_PREFIX

_LONGEST_LISTING = 11


@dataclass
class Answer:
    question: str
    findings: list[tuple[str, str]] = field(default_factory=list)  # (set-up, sentence)
    method: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def add(self, panel: Panel, sentence: str) -> None:
        self.findings.append((panel.label, capital(sentence)))

    def draw(self, chart: Chart | None) -> None:
        self.charts += [chart] if chart else []


def capital(text: str) -> str:
    return text[:1].upper() + text[1:] if text[:1].isascii() else text  # β stays β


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


def name_of(group: Group) -> str:
    return ", ".join(filter(None, [group.setup, group.known_label]))


def mean_note(group: Group) -> str:
    return f" (mean of {len(group.runs)} seeds)" * (len(group.runs) > 1)


def listing(words: Iterable[str]) -> str:
    *rest, last = words
    if len(rest) > _LONGEST_LISTING:
        rest, last = rest[:_LONGEST_LISTING], f"{len(rest) + 1 - _LONGEST_LISTING} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def symptom_name(column: str) -> str:
    return column.removeprefix(SYMPTOM_PREFIX)
