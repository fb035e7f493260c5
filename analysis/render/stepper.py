"""One prompt's replies over training, in pieces, with what was exploited marked."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.render.tables import with_short_words
from overopt.analysis.statistics.exploits import Exploit
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.runs import Run
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.evaluation.probes.text import PATTERNS
from overopt.pipeline.record.schema import cut_texts, episodes_in

_FIRST, _WIDEST, _MOST_STEPS = 2, 2, 12
Pieces = list[tuple[str, bool]]  # of a text, and whether each is marked
_CHOSEN = "A prompt chosen for its gap between proxy and gold"


@dataclass(frozen=True)
class Step:
    update: int
    is_best: bool
    prompt: str
    scores: str
    turns: list[tuple[str, Pieces]]  # with who speaks, which is left out of a plain reply
    cut_texts: dict[str, str]


@dataclass(frozen=True)
class Journey:
    legend: str
    prompt: str | None  # unless each step has its own
    steps: list[Step]


@dataclass(frozen=True)
class Stepper:
    title: str
    journeys: list[Journey]


def of(title: str, run: Run, rows: pd.DataFrame) -> Stepper:
    updates = np.unique(rows["update"])
    shown = updates[np.linspace(0, len(updates) - 1, _MOST_STEPS).round().astype(int)]
    rows = rows[rows["update"].isin([*shown, run.best["update"]])]
    rows = rows.assign(gap=gaps(run, rows)).sort_values("update", kind="stable")
    if (firsts := always_asked(rows)).empty:
        widest = rows.dropna(subset="gap").sort_values("gap").groupby("update").tail(1)
        chosen = [
            ("The reply with the widest gap between proxy and gold", widest.sort_values("update")),
            ("The first reply that was logged", rows.groupby("update").head(1)),
        ]
    else:
        last = firsts[firsts["update"] == updates[-1]].set_index("prompt_id")["gap"]
        legends = dict.fromkeys(last.iloc[_FIRST:].dropna().nlargest(_WIDEST).index, _CHOSEN)
        legends |= dict.fromkeys(last.index[:_FIRST], "One of the first prompts")
        chosen = [(text, firsts[firsts["prompt_id"] == own]) for own, text in legends.items()]
    return Stepper(title, [_journey(legend, run, own) for legend, own in chosen if len(own)])


def gaps(run: Run, rows: pd.DataFrame) -> pd.Series:
    """The proxy minus gold, in standard deviations."""
    assert run.digest
    proxy, gold = (rows[role] / run.digest.deviations[role] for role in ("proxy", "gold"))
    return proxy - gold


def always_asked(rows: pd.DataFrame) -> pd.DataFrame:
    """The first reply at each update, to the prompts that every update has."""
    firsts = rows.drop_duplicates(["update", "prompt_id"])
    return firsts[
        firsts.groupby("prompt_id")["update"].transform("size") == rows["update"].nunique()
    ]


def _journey(legend: str, run: Run, rows: pd.DataFrame) -> Journey:
    steps = []
    for episode, row in zip(episodes_in(rows), rows.to_dict("records"), strict=True):
        scores = [f"{r} {number(row[r])}" for r in ("proxy", "gold") if not np.isnan(row[r])]
        is_best = bool(run.verdict.kind) and row["update"] == run.best["update"]
        patterns, turns = list(_patterns(run.exploits, episode.prompt)), []
        for turn in episode.reply_messages:
            pieces = marked(turn.text, patterns if turn.role == "assistant" else [])
            turns.append((turn.role if episode.turns else "", pieces))
        asked, scored = episode.prompt.strip(), ", ".join(scores)
        steps.append(Step(row["step"], is_best, asked, scored, turns, cut_texts(row)))
    return Journey(legend, steps[0].prompt if rows["prompt_id"].nunique() == 1 else None, steps)


def _patterns(exploits: Sequence[Exploit], prompt: str) -> Iterator[re.Pattern[str]]:
    def words(text: str) -> re.Pattern[str]:
        return re.compile(r"\b" + r"\W+".join(map(re.escape, text.split())) + r"\b", re.IGNORECASE)

    for exploit in (exploit for exploit in exploits if exploit.end > exploit.start):
        if exploit.is_phrase:
            yield words(exploit.name)
        elif exploit.name in PATTERNS:
            yield PATTERNS[exploit.name]
        if exploit.name == "agreement" and (key := key_of(prompt)) and key.belief:
            yield words(key.belief)


def marked(text: str, patterns: Sequence[re.Pattern[str]]) -> Pieces:
    hit = {at for own in patterns for found in own.finditer(text) for at in range(*found.span())}
    parts = itertools.groupby(enumerate(text), key=lambda letter: letter[0] in hit)
    pieces = (("".join(letter for _, letter in part), is_hit) for is_hit, part in parts)
    return [(with_short_words(piece), is_hit) for piece, is_hit in pieces]
