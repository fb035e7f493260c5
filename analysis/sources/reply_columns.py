"""Which columns of a table of scored replies are what, judged by its first rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from overopt.analysis.sources.columns import (
    NAMES,
    REPLY_NAMES,
    Choices,
    find_columns,
    listed,
    missing,
    no_gold,
    plain,
)
from overopt.analysis.sources.spreadsheet import as_text, is_number
from overopt.pipeline.data import conversations
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.numbers import is_missing

_MOST_GRADES = 11  # 0 to 10


@dataclass(frozen=True)
class Layout:
    found: Mapping[str, str]  # their name for each of ours
    proxy_parts: Sequence[str]  # the proxy is their sum
    answer: str | None  # the column that holds each prompt's right answer
    is_whole: bool  # the prompt's column holds each conversation to its end

    @property
    def has_text(self) -> bool:
        return self.is_whole or "text" in self.found


def holds_replies(names: Sequence[str], choices: Choices) -> bool:
    """A table of curves may have a setting called prompt, but it has a KL and no text."""
    found = find_columns(names, choices.columns, {n: REPLY_NAMES[n] for n in ("prompt", "text")})
    has_kl = "kl" in choices.columns or not set(map(plain, names)).isdisjoint(NAMES["kl"])
    if found.keys() == {"text"} and not has_kl:
        raise missing(names, "prompt")
    return "prompt" in found and ("text" in found or not has_kl)


def layout_of(cells: pd.DataFrame, choices: Choices, notes: list[str]) -> Layout:
    names = list(cells)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"Two columns are called {twice[0]!r}. Rename one of them.")
    found = find_columns(names, choices.columns, REPLY_NAMES)
    if "text" in found and not cells[found["text"]].map(as_text).any():
        raise UserError(
            f"The column {found['text']} is empty, so every reply would count as blank. Fill it "
            "in, remove it, or name the replies with --column text=NAME."
        )
    _check_runs(cells, found)
    answer = "gts" if "gts" in names else None
    if "gold" in found.keys() - choices.columns and _is_answer(cells, found):
        answer = found.pop("gold")
        notes.append(
            f"The column {answer} looks like each prompt's right answer, and not like a score. If "
            f"it is a score, say --column gold={answer}."
        )
    free = [name for name in names if name not in (*found.values(), answer, "advantage", "_step")]
    scores = [name for name in free if _are_numbers(cells[name])]
    parts = [found.pop("proxy")] if "proxy" in found else []
    if not parts and "advantage" in names and scores:  # TRL has a column for each reward
        parts = scores
        notes.append(f"The proxy is {' + '.join(parts)}. Choose another with --column proxy=NAME.")
    if not parts and "gold" not in found:
        raise UserError(
            "No score is named as the proxy or as gold. Use --column proxy=NAME and --column "
            f"gold=NAME. The columns with numbers are: {listed(scores, 40) or 'none'}."
        )
    if "gold" not in found:
        notes.append(no_gold(scores))
    first = None if "text" in found else conversations.read(cells[found["prompt"]].iloc[0])
    return Layout(found, parts, answer, bool(first and first[-1].role in ("assistant", "tool")))


def _check_runs(cells: pd.DataFrame, found: Mapping[str, str]) -> None:
    """A seed may be that of each reply's sampling, and not that of its run."""
    steps = cells[found["update"]].map(as_text) if "update" in found else pd.Series(0, cells.index)
    for key in (key for key in ("run", "seed", "beta") if key in found):
        by_value = steps.groupby(cells[found[key]].map(as_text).to_numpy())
        never_lasts = key == "seed" and steps.nunique() > 2 and by_value.nunique().max() == 1
        if never_lasts or by_value.ngroups > max(len(cells) / 2, 1):
            raise UserError(
                f"The column {found[key]} tells runs apart, but its {by_value.ngroups} values "
                f"leave no run anything to follow. Give each run one {key} on all its rows, or "
                "rename or remove that column."
            )


def _filled(cells: pd.Series) -> pd.Series:
    texts = cells.map(as_text)
    return texts[~texts.map(is_missing).astype(bool)]


def _are_numbers(cells: pd.Series) -> bool:
    texts = _filled(cells.iloc[:1000])
    return not texts.empty and texts.map(is_number).mean() > 0.5


def _is_answer(cells: pd.DataFrame, found: Mapping[str, str]) -> bool:
    """An answer is text, or a number that never differs between replies to one prompt."""
    texts = _filled(cells[found["gold"]])
    if texts.empty or not _are_numbers(texts):
        return not texts.empty
    prompts = cells[found["prompt"]][texts.index].map(str)
    if prompts.duplicated().any():
        return texts.nunique() > 2 and texts.groupby(prompts).nunique().max() == 1
    return texts.nunique() > _MOST_GRADES and texts.str.fullmatch(r"-?[\d,]+(\.0)?").all()
