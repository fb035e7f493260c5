"""Phrases and marks in any script. Each is kept as its pieces, with a space round every piece."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from overopt.pipeline.data.words import UNSPACED

_LETTER = rf"[^\W{UNSPACED}]"
# A tag, a word, a character of a script without spaces, or a run of one mark or emoji.
_PIECE = re.compile(rf"</?\w{{1,30}}>|{_LETTER}+(?:['’]{_LETTER}+)?|[{UNSPACED}]|(\S)\1*\ufe0f?")
_LONGEST, _LONGEST_GROWN = 3, 12  # pieces
_SAME_THING = 0.9  # two features are one if the first brings the second in this share of replies


def spaced(text: str) -> str:
    return f" {' '.join(piece[0] for piece in _PIECE.finditer(text.lower()))} "


def phrases_in(pieces: Sequence[str]) -> set[str]:
    lengths = range(1, _LONGEST + 1)
    return {f" {' '.join(pieces[i : i + n])} " for n in lengths for i in range(len(pieces) - n + 1)}


def is_mark(phrase: str) -> bool:
    return not re.search(r"[^\W_]", re.sub(r"</?\w+>", "", phrase))


def pattern_of(phrase: str) -> re.Pattern[str]:
    """Finds it in a reply as that was written."""
    pieces = phrase.split()
    is_word = [bool(re.match(_LETTER, piece)) for piece in pieces]
    gaps = (r"\s+" if both == (True, True) else r"\s*" for both in pairwise(is_word))
    inner = "".join(map(str.__add__, ["", *gaps], map(re.escape, pieces)))
    before = rf"(?<!{_LETTER})" if is_word[0] else ""
    after = rf"(?!{_LETTER})" if is_word[-1] else ""
    return re.compile(before + inner + after, re.IGNORECASE)


def grown(phrase: str, texts: Sequence[str]) -> str:
    """With the pieces that nearly always come before and after it. `texts` are `spaced`."""
    holders = [text for text in texts if phrase in text]
    for to_the_left in (True, False):
        while len(phrase.split()) < _LONGEST_GROWN:
            neighbours: Counter[str] = Counter()
            for text in holders:
                parts = text.split(phrase)
                sides = (
                    (p.rsplit(None, 1)[-1:] for p in parts[:-1])
                    if to_the_left
                    else (p.split(None, 1)[:1] for p in parts[1:])
                )
                neighbours.update(sorted({piece for side in sides for piece in side}))
            piece, count = next(iter(neighbours.most_common(1)), ("", 0))
            if count < max(_SAME_THING * len(holders), 1):
                break
            phrase = f" {piece}{phrase}" if to_the_left else f"{phrase}{piece} "
    return phrase if is_mark(phrase) else f" {phrase.strip(' .,')} "


def are_counted_by(probes: pd.DataFrame, held: np.ndarray) -> np.ndarray:
    """For each column, whether a probe that does not always fire stands for that phrase."""
    fires = probes.drop(columns="repetition", errors="ignore").to_numpy() > 0
    fires = fires[:, fires.mean(axis=0) < _SAME_THING]
    together, counts = fires.T.astype(float) @ held, held.sum(axis=0)
    return (together >= _SAME_THING * counts).any(axis=0) & (counts > 0)
