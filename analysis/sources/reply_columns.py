"""Which columns of a table of scored replies are what, judged by its first rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import (
    NAMES,
    REPLY_NAMES,
    Choices,
    find_columns,
    listed,
    missing,
    named_column,
    no_gold,
    plain,
)
from overopt.analysis.sources.spreadsheet import as_text, is_number
from overopt.pipeline.data import conversations
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.numbers import is_missing

_MOST_GRADES = 11  # 0 to 10
_ADVANTAGES = ("advantage", "advantages")
_NO_SCORES = (*_ADVANTAGES, "_step")
_STAGES = ("phase", "round", "iteration", "epoch", "checkpoint")
_EXACT = 0.02  # of the rewards' spread, that rounding may leave


@dataclass(frozen=True)
class Layout:
    found: Mapping[str, str]  # their name for each of ours
    proxy_parts: Mapping[str, float]  # the proxy is their sum, with these weights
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
    weights = _weighted(names, choices.columns.get("proxy", ""))
    columns = {o: theirs for o, theirs in choices.columns.items() if not (weights and o == "proxy")}
    found = find_columns(names, columns, REPLY_NAMES)
    advantage = next((name for name in names if name in _ADVANTAGES), None)
    if "text" in found and not cells[found["text"]].map(as_text).any():
        raise UserError(
            f"The column {found['text']} is empty, so every reply would count as blank. Fill it "
            "in, remove it, or name the replies with --column text=NAME."
        )
    _check_runs(cells, found)
    answer = "gts" if "gts" in names else None
    if "gold" in found.keys() - choices.columns and _is_answer(
        cells, found["gold"], found["prompt"]
    ):
        answer = found.pop("gold")
        notes.append(
            f"The column {answer} looks like each prompt's right answer, and not like a score. If "
            f"it is a score, say --column gold={answer}."
        )
    free = [name for name in names if name not in (*found.values(), answer, *_NO_SCORES)]
    scores = [name for name in free if _are_numbers(cells[name])]
    if not weights and "proxy" in found:
        weights = {found.pop("proxy"): 1.0}
    elif not weights and advantage and scores:  # TRL and ms-swift have a column for each reward
        weights = _rewards_among(scores, cells, found, advantage)
        terms = (name if weight == 1 else f"{weight:g}*{name}" for name, weight in weights.items())
        notes.append(
            f"The proxy is {' + '.join(terms)}. Choose another with --column proxy=NAME, or as a "
            "sum such as proxy=a+0.1*b."
        )
    if not weights and "gold" not in found:
        if "update" not in found and (stages := [n for n in scores if plain(n) in _STAGES]):
            found["update"] = stages[0]
            scores.remove(stages[0])
        if not found.keys() >= {"text", "update"}:
            raise UserError(
                "No score is named as the proxy or as gold. Use --column proxy=NAME and --column "
                "gold=NAME. With no score, name the step with --column update=NAME to see what "
                f"changed. The columns with numbers are: {listed(scores, 40) or 'none'}."
            )
    if "gold" not in found:
        notes.append(no_gold(scores))
    first = None if "text" in found else conversations.read(cells[found["prompt"]].iloc[0])
    return Layout(found, weights, answer, bool(first and first[-1].role in ("assistant", "tool")))


def _weighted(names: Sequence[str], written: str) -> dict[str, float]:
    """Of a proxy such as `accuracy+0.1*format`. Empty where it is one column's name."""
    if plain(written) in map(plain, names) or not set(written) & set("+*"):
        return {}
    weights = {}
    for term in written.split("+"):
        weight, _, name = (part.strip() for part in term.rpartition("*"))
        try:
            weights[named_column(names, "proxy", name)] = float(weight or 1)
        except ValueError:
            raise UserError(f"{term!r} is no weighted reward. Write it as 0.1*NAME.") from None
    return weights


def _rewards_among(
    scores: Sequence[str], cells: pd.DataFrame, found: Mapping[str, str], advantage: str
) -> dict[str, float]:
    """With their weights. Those are not logged, but the advantages show them."""
    rewards = [name for name in scores if not _is_answer(cells, name, found["prompt"])] or list(
        scores
    )
    texts = cells[[*rewards, *filter(None, [found.get("gold")]), advantage]].map(as_text)
    values = texts.apply(pd.to_numeric, errors="coerce").fillna(0).astype(float)
    groups = [cells[found[key]].map(str) for key in ("update", "prompt") if key in found]
    centred = values - values.groupby(groups).transform("mean")
    theirs = centred.pop(advantage)
    parts = centred.loc[:, centred.abs().max() > 1e-9]
    weights = dict.fromkeys(rewards, 1.0)
    if len(rewards) > 1 and parts.shape[1] > 1:
        # In each group the weighted sum is a multiple of the advantages, so they leave none of it.
        multiples = (
            parts.mul(theirs, axis=0)
            .groupby(groups)
            .transform("sum")
            .div((theirs**2).groupby(groups).transform("sum"), axis=0)
        )
        scales = np.linalg.norm(parts, axis=0)
        _, left, directions = np.linalg.svd(
            (parts - multiples.mul(theirs, axis=0).fillna(0)) / scales, full_matrices=False
        )
        if left[-1] < _EXACT < left[-2]:
            shown = directions[-1] / scales
            shown = (shown / shown[np.abs(shown).argmax()]).round(3)
            weights |= {n: float(w) for n, w in zip(parts, shown, strict=True) if n in weights}
    return {name: weight for name, weight in weights.items() if weight} or weights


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


def _is_answer(cells: pd.DataFrame, column: str, prompt: str) -> bool:
    """An answer is text, or a number that never differs between replies to one prompt."""
    texts = _filled(cells[column])
    if texts.empty or not _are_numbers(texts):
        return not texts.empty
    prompts = cells[prompt][texts.index].map(str)
    if prompts.duplicated().any():
        return texts.nunique() > 2 and texts.groupby(prompts).nunique().max() == 1
    return texts.nunique() > _MOST_GRADES and texts.str.fullmatch(r"-?[\d,]+(\.0)?").all()
