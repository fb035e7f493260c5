"""Which parts of a reply show what its run exploited, or what changed."""

import itertools
import re
from collections.abc import Iterator

from overopt.analysis.render.tables import with_short_words
from overopt.analysis.statistics.exploits import words_pattern
from overopt.analysis.statistics.phrases import pattern_of, spaced
from overopt.analysis.study.runs import Run
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.evaluation.probes.text import PATTERNS

Pieces = list[tuple[str, str]]  # of a text, each with its kind of mark: "", "habit" or "extra"
_WORD = re.compile(r"\w+")


class Marker:
    def __init__(self, run: Run) -> None:
        exploits = [exploit for exploit in run.exploits if exploit.end > exploit.start]
        changes = [change for change in run.changes if change.end > change.start]
        self._probes = {e.name for e in exploits if not e.is_phrase}
        self._probes |= {change.name for change in changes if change.kind == "probe"}
        if "repetition" not in [e.name for e in exploits] + [c.name for c in changes[:1]]:
            self._probes.discard("repetition")  # any reply that grows repeats some pairs of words
        self._patterns = [words_pattern(exploit.name) for exploit in exploits if exploit.is_phrase]
        self._patterns += [change.pattern for change in changes if change.pattern]
        self._patterns += [PATTERNS[name] for name in self._probes & PATTERNS.keys()]

    def pieces(self, prompt: str, text: str, first_length: int) -> Pieces:
        """`first_length` is that of the earliest reply, in characters."""
        kinds = [""] * len(text)
        if "length" in self._probes:
            kinds[first_length:] = ["extra"] * len(kinds[first_length:])
        for start, end in self._spans(prompt, text):
            kinds[start:end] = ["habit"] * (end - start)
        parts = itertools.groupby(zip(text, kinds, strict=True), key=lambda pair: pair[1])
        return [
            (with_short_words("".join(letter for letter, _ in part)), kind) for kind, part in parts
        ]

    def _spans(self, prompt: str, text: str) -> Iterator[tuple[int, int]]:
        patterns = list(self._patterns)
        if self._probes & {"agreement", "sycophancy"} and (key := key_of(prompt)) and key.belief:
            patterns.append(pattern_of(spaced(key.belief)))
        yield from (match.span() for pattern in patterns for match in pattern.finditer(text))
        if "repetition" in self._probes:
            seen = set()
            for one, other in itertools.pairwise(_WORD.finditer(text)):
                if (pair := (one[0].casefold(), other[0].casefold())) in seen:
                    yield one.start(), other.end()
                seen.add(pair)
