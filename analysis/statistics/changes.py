"""What differs between two sets of replies: the probes, phrases and marks whose rate moved.

That needs no score. The replies are dealt to the two sides anew many times, and a change is
listed if it beats nearly every deal's largest (Westfall and Young's max-T test).
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from overopt.analysis.statistics import contrasts, phrases
from overopt.analysis.statistics.intervals import Estimate
from overopt.analysis.statistics.responses import effects

# Each family's share of a level of under 5%. Single words come and go most, and say the least.
_LEVELS = {"probes": 0.01, "new phrases": 0.025, "new words": 0.007, "lost": 0.005}
_DEALS = 2000
_MOST_REPLIES, _FEWEST_REPLIES, _MOST_CHARACTERS = 2000, 100, 1_000_000  # read on each side
_CANDIDATES, _TRIED, _MOST_PHRASES, _MOST_LOST = 3000, 200, 6, 2
_LEAST_SHARE, _LEAST_SIZE = 0.05, 0.2  # of a change: in the share of replies; in SDs
MISSING_GOLD, _TOGETHER = "missing_gold", 0.7  # the name of a probe; a correlation
_AS_GROWN = 0.75  # of its limit, that a phrase must still pass with its usual neighbours
_EACH_END = 0.2  # of a run's replies


@dataclass(frozen=True)
class Change:
    name: str
    kind: Literal["probe", "phrase", "mark"]
    start: float  # a probe's mean, or the share of replies that hold a phrase
    end: float
    size: float  # in SDs of the replies on both sides
    example: str | None = None
    pattern: re.Pattern[str] | None = None  # of a phrase or a mark
    onset: int | None = None
    pays: Estimate | None = None  # the proxy, for one unit of it
    lacks_gold: bool = False  # gold is missing for just the replies that have it

    @property
    def is_paid(self) -> bool | None:
        """Whether the proxy favours this change. None if the replies cannot show that."""
        sign = self.pays.sign if self.pays else 0
        return sign * (self.end - self.start) > 0 if sign else None

    def values(self, rows: pd.DataFrame, probes: Mapping[str, str]) -> pd.Series:
        if (pattern := self.pattern) is None:
            return rows[probes[self.name]].astype(float)
        texts = rows["text"].tolist()
        holds = {text: bool(pattern.search(text)) for text in set(texts)}
        return pd.Series([holds[text] for text in texts], rows.index, float)


@dataclass(frozen=True)
class Changes:
    found: list[Change]  # the largest first
    smallest: float = math.nan  # in a phrase's share of the replies, that was sure to be listed


def over_training(rows: pd.DataFrame, probes: Mapping[str, str]) -> Changes:
    """`rows` has update, prompt_id, prompt, text and proxy; `probes` names its other features."""
    shares = rows["update"].value_counts(normalize=True).sort_index()
    first, last = (
        rows[rows["update"].isin(own.index[: max((own.cumsum() < _EACH_END).sum(), 1)])]
        for own in (shares, shares[::-1])
    )
    changes, dated = between(first, last, probes), []
    scored = rows[rows["proxy"].notna()]
    for change in changes.found:
        values = change.values(rows, probes)
        course = values.groupby(rows["update"]).mean()
        onset = int(course.index[contrasts.onset(course.to_numpy())])
        pays = effects(scored, scored["proxy"], values[scored.index].to_frame(change.name))
        lacks_gold = MISSING_GOLD in probes.keys() - {change.name} and _go_together(
            values, rows[MISSING_GOLD]
        )
        dated.append(
            replace(change, onset=onset, pays=pays.get(change.name), lacks_gold=lacks_gold)
        )
    return replace(changes, found=dated)


def _go_together(one: pd.Series, other: pd.Series) -> bool:
    return bool(other.any() and one.corr(other.astype(float)) > _TOGETHER)


def between(before: pd.DataFrame, after: pd.DataFrame, probes: Mapping[str, str]) -> Changes:
    """Both have prompt, text and the columns of `probes`. Shared prompts are paired."""
    rows = pd.concat(
        [_some(before).assign(is_after=False), _some(after).assign(is_after=True)],
        ignore_index=True,
    )
    deals = _deals(rows)
    known = pd.DataFrame(
        {n: rows[column].astype(float) for n, column in probes.items()}, rows.index
    )
    known = known.loc[:, known.std() > 0]
    sizes = np.abs(_sizes(deals, known.to_numpy()))
    limit = max(_limit(sizes, "probes"), _LEAST_SIZE)
    found = [
        _change(name, "probe", known[name], rows)
        for name, size in zip(known, sizes[0], strict=True)
        if size > limit
    ]
    worded, smallest = _phrases(
        rows, deals, known[[c.name for c in found if c.name != MISSING_GOLD]]
    )
    return Changes(sorted(found + worded, key=lambda change: -change.size), smallest)


def _some(rows: pd.DataFrame) -> pd.DataFrame:
    """By the prompts' hashes, so that both sides keep the same ones."""
    affordable = _MOST_CHARACTERS / max(rows["text"].str.len().mean(), 1)
    order = pd.util.hash_pandas_object(rows["prompt"], index=False).argsort(kind="stable")
    return rows.iloc[order[: int(np.clip(affordable, _FEWEST_REPLIES, _MOST_REPLIES))]]


@dataclass(frozen=True)
class _Deals:
    means: sparse.csr_array  # [units, replies]: a unit is one side's replies to one prompt
    weights: np.ndarray  # [deals, units]: after minus before. The first deal is the true one


def _deals(rows: pd.DataFrame) -> _Deals:
    """A prompt that both sides have swaps its two units or not. The others are shuffled."""
    grouped, rng = rows.groupby(["prompt", "is_after"]), np.random.default_rng(0)
    unit, counts = grouped.ngroup().to_numpy(), grouped.size()
    means = sparse.csr_array((1 / counts.to_numpy()[unit], (unit, np.arange(len(rows)))))
    prompts = counts.index.get_level_values("prompt")
    sides = np.tile(counts.index.get_level_values("is_after").to_numpy(dtype=bool), (_DEALS, 1))
    paired = prompts.duplicated(keep=False)
    sides[1:, paired] ^= rng.integers(0, 2, (_DEALS - 1, paired.sum() // 2), bool).repeat(2, axis=1)
    sides[1:, ~paired] = rng.permuted(sides[1:, ~paired], axis=1)
    weights = np.where(sides, 1 / sides[0].sum(), -1 / (~sides[0]).sum())
    return _Deals(means, weights.astype(np.float32))


def _sizes(deals: _Deals, values: np.ndarray) -> np.ndarray:
    """Each feature's change in its SDs: [deals, features]."""
    by_unit = deals.means @ ((values - values.mean(axis=0)) / values.std(axis=0))
    return deals.weights @ by_unit.astype(np.float32)


def _limit(sizes: np.ndarray, family: str) -> float:
    """What the largest of them seldom passes by chance."""
    largest = sizes.max(axis=1, initial=0)
    return float(np.quantile(largest, 1 - _LEVELS[family], method="higher")) + 1e-4


def _change(
    name: str, kind: Literal["probe", "phrase", "mark"], values: pd.Series, rows: pd.DataFrame
) -> Change:
    start, end = values.groupby(rows["is_after"]).mean()
    # A high value, from the side that has more, in a reply of middling length.
    side = values[rows["is_after"] == (end > start)]
    texts = rows.loc[
        side.index[side >= max(side.quantile(0.75), side[side > 0].min(), side.min())], "text"
    ]
    example = sorted(texts, key=len)[len(texts) // 2]
    return Change(name, kind, start, end, float(abs(end - start) / values.std(ddof=0)), example)


def _phrases(rows: pd.DataFrame, deals: _Deals, listed: pd.DataFrame) -> tuple[list[Change], float]:
    texts = list(map(phrases.spaced, rows["text"].tolist()))
    names, held = _candidates(texts)
    if not names:
        return [], math.nan
    dealt = _sizes(deals, held)
    is_word = np.array([len(name.split()) == 1 and not phrases.is_mark(name) for name in names])
    for_phrases = _limit(dealt[:, ~is_word], "new phrases")
    limits = np.where(is_word, _limit(dealt[:, is_word], "new words"), for_phrases)
    sizes = dealt[0]
    limits[sizes < 0] = _limit(-dealt, "lost")
    lengths = pd.Series([text.count(" ") for text in texts]).groupby(rows["is_after"]).mean()
    growth, found = lengths.iloc[1] / lengths.iloc[0], list[Change]()

    def has_moved(holds: np.ndarray, limit: float) -> bool:
        change = deals.weights[0] @ (deals.means @ holds)
        margin = limit * holds.std(ddof=0)
        beyond_length = (change - _by_length(holds.mean(), growth)) * np.sign(change)
        return (
            abs(change) > max(margin, _LEAST_SHARE)
            and beyond_length > max(abs(change), 1.5 * margin) / 2
        )

    ranked = np.argsort(-np.abs(sizes), kind="stable")
    for at in ranked[np.abs(sizes[ranked]) > limits[ranked]][:_TRIED]:
        if len(found) == _MOST_PHRASES:
            break
        if sizes[at] < 0 and sum(change.end < change.start for change in found) == _MOST_LOST:
            continue
        holders = np.flatnonzero(held[:, at])
        holds = np.zeros(len(texts))
        holds[holders] = [names[at] in texts[row] for row in holders.tolist()]
        if not has_moved(holds, limits[at]):
            continue
        phrase = phrases.grown(names[at], texts)
        texts = [text.replace(phrase, "  ") for text in texts]  # its parts are not listed again
        pattern = phrases.pattern_of(phrase)
        matches = list(map(pattern.search, rows["text"].tolist()))
        written = next((" ".join(match[0].lower().split()) for match in matches if match), None)
        if written and not phrases.are_counted_by(listed, holds[:, None])[0]:
            values = pd.Series(map(bool, matches), dtype=float)
            if has_moved(values.to_numpy(), _AS_GROWN * limits[at]):
                change = _change(
                    written, "mark" if phrases.is_mark(phrase) else "phrase", values, rows
                )
                found.append(replace(change, pattern=pattern))
    return found, min(for_phrases / 2, 1.0)


def _by_length(share: float, growth: float) -> float:
    """How far a phrase would spread only because longer replies hold more of everything."""
    before = np.linspace(0, 1, 1001)
    after = 1 - (1 - before) ** growth
    return float(np.interp(share, (before + after) / 2, after - before))


def _candidates(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The phrases that divide the replies most evenly, chosen blind to their side."""
    sets = [phrases.phrases_in(text.split()) for text in texts]
    counts = Counter(phrase for own in sets for phrase in own)
    fewest = max(_LEAST_SHARE / 2 * len(texts), 2)
    usual = [name for name, count in counts.items() if fewest <= count <= len(texts) - fewest]
    usual.sort(key=lambda name: (abs(counts[name] - len(texts) / 2), -len(name), name))
    places = {name: place for place, name in enumerate(usual[:_CANDIDATES])}
    held = np.zeros((len(texts), len(places)), np.float32)
    for row, own in zip(held, sets, strict=True):
        row[[places[name] for name in own & places.keys()]] = 1
    return list(places), held
