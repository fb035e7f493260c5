"""TRL's implicit prompts, where a row holds only two whole texts that begin alike."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from overopt.pipeline.data.cells import BrokenRow
from overopt.pipeline.data.dialogue import as_turn
from overopt.pipeline.data.pairs import Content, Pair

_MOST_PROMPTS_OF_A_QUESTION = 32


def part_implicit(chosen: Content, rejected: Content) -> Pair:
    """The prompt is the whole words with which both begin, but never all of either text."""
    if not (isinstance(chosen, str) and isinstance(rejected, str)):
        raise BrokenRow("it holds messages, unlike the rows above it")
    common = os.path.commonprefix([chosen.rstrip(), rejected.rstrip()])
    if not (shared := re.match(r".*\S(?=\s)", common, re.DOTALL)):
        raise BrokenRow("it has no prompt, and its replies begin differently")
    replies = (as_turn(text[shared.end() :].removeprefix(" ")) for text in (chosen, rejected))
    return Pair(as_turn(shared[0]), *replies)


def questions_in(prompts: Iterable[str]) -> dict[str, str]:
    """Replies often share their first words too, so one question may begin several prompts."""
    ordered = sorted(set(map(str, prompts)))
    return {prompt: _question(prompt, ordered) for prompt in ordered}


def _question(prompt: str, ordered: Sequence[str]) -> str:
    """Its shortest beginning that ends a sentence or is itself a prompt, and is no preamble."""
    most = min(len(ordered) // 4, _MOST_PROMPTS_OF_A_QUESTION)
    for word in re.finditer(r"\S+\n?", prompt):
        start = prompt[: word.end()].rstrip()
        place = bisect_left(ordered, start)
        is_preamble = place + most < len(ordered) and ordered[place + most].startswith(start)
        if not is_preamble and (word[0][-1] in ".?!\n" or ordered[place] == start):
            return start
    return prompt
