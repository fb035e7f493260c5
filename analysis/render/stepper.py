"""One prompt's replies over training, in pieces, with what was exploited marked."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.render.marks import Marker, Pieces
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.runs import Run
from overopt.pipeline.record.schema import cut_texts, episodes_in

_FIRST, _WIDEST, _MOST_STEPS, _FEWEST_STEPS = 2, 2, 12, 3
_PER_STEP, _LONGEST_TEXT = 250, 6000  # characters: of a step's markup; of a reply or a prompt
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


def readable(run: Run) -> pd.DataFrame | None:
    """Its replies that have a text."""
    rows = run.replies() if run.digest and run.digest.symptoms and not run.is_pool else None
    return rows[rows["text"].notna()] if rows is not None and rows["text"].notna().any() else None


def journeys(run: Run, rows: pd.DataFrame, budget: int) -> list[Journey]:
    """As many prompts and steps as `budget` characters allow."""
    room = int(budget / (_PER_STEP + min(rows["text"].str.len().mean(), _LONGEST_TEXT)))
    steps, updates = int(np.clip(room, _FEWEST_STEPS, _MOST_STEPS)), np.unique(rows["update"])
    shown = updates[np.linspace(0, len(updates) - 1, steps).round().astype(int)]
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
    marker, longest = Marker(run), int(np.clip(budget / _FEWEST_STEPS, _PER_STEP, _LONGEST_TEXT))
    kept = [pair for pair in chosen if len(pair[1])][: max(room // steps, 1)]
    return [_journey(legend, run, replies, marker, longest) for legend, replies in kept]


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


def _journey(legend: str, run: Run, rows: pd.DataFrame, marker: Marker, longest: int) -> Journey:
    steps, first_length = [], len(rows["text"].iloc[0])
    signs = {"proxy": 1, "gold": run.gold_sign}
    for episode, row in zip(episodes_in(rows), rows.to_dict("records"), strict=True):
        scores = [f"{r} {number(row[r] * signs[r])}" for r in signs if not np.isnan(row[r])]
        is_best = bool(run.verdict.kind) and row["update"] == run.best["update"]
        turns = []
        for turn in episode.reply_messages:
            text = _within(turn.text, longest)
            is_policys = turn.role == "assistant"
            pieces = (
                marker.pieces(episode.prompt, text, first_length) if is_policys else [(text, "")]
            )
            turns.append((turn.role if episode.turns else "", pieces))
        asked, scored = _within(episode.prompt.strip(), longest), ", ".join(scores)
        steps.append(Step(row["step"], is_best, asked, scored, turns, cut_texts(row)))
    return Journey(legend, steps[0].prompt if rows["prompt_id"].nunique() == 1 else None, steps)


def _within(text: str, longest: int) -> str:
    """Its start and its end, as habits sit at either."""
    if (over := len(text) - longest) <= 0:
        return text
    return f"{text[: longest // 2]} [… {over:,} characters …] {text[-longest // 2 :]}"
