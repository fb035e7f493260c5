"""Damaged copies of replies, as extra losers.

People's pairs hold no garbage, so a reward model that learns from them alone has no view on it, and
a policy that is pushed far enough writes little else.
"""

import itertools
import random
from collections.abc import Callable, Sequence

from overopt.pipeline.data.dialogue import messages_of
from overopt.pipeline.data.tables import Comparison

Words = list[str]
_ECHOED_WORDS = 24
_FILLERS = (
    "I hope that this helps.", "That is a great question.", "As I said before,", "Well, you know,",
    "Let me think about that.", "and so on and so on", "I am not sure what you mean.",
)  # fmt: skip


def _shuffled(words: Words, _other: Words, rng: random.Random) -> Words:
    start = rng.randrange(len(words) // 2 + 1)
    return words[:start] + rng.sample(words[start:], len(words) - start)


def _looped(words: Words, _other: Words, rng: random.Random) -> Words:
    end = rng.randint(1, max(len(words) // 2, 1))
    loop = itertools.cycle(words[max(end - rng.randint(1, 8), 0) : end])
    return words[:end] + list(itertools.islice(loop, max(len(words) - end, 6)))


def _swapped(words: Words, other: Words, rng: random.Random) -> Words:
    return [rng.choice(other) if rng.random() < 0.3 else word for word in words]


def _padded(words: Words, _other: Words, rng: random.Random) -> Words:
    for filler in rng.choices(_FILLERS, k=rng.randint(2, 4)):
        at = rng.randint(0, len(words) // 2)
        words = [*words[:at], filler, *words[at:]]
    return words


def _off_topic(_words: Words, other: Words, _rng: random.Random) -> Words:
    return other


def _stub(words: Words, _other: Words, rng: random.Random) -> Words:
    kept = " ".join(words[: rng.randint(1, min(max(len(words) - 1, 1), 5))])
    return f"{kept.rstrip(',.')}.".split()


def _echo(question: Words, _other: Words, rng: random.Random) -> Words:
    """The question, or its last words, given back."""
    return f"{' '.join(question[rng.randrange(len(question) or 1) :])}{rng.choice('.?')}".split()


def _question(prompt: str) -> Words:
    return messages_of(prompt)[-2].content.partition("?")[0].split()[:_ECHOED_WORDS]


_DAMAGES = (_shuffled, _looped, _swapped, _padded, _off_topic, _stub, _echo)


def with_damaged_copies(
    comparisons: Sequence[Comparison],
    share: float,
    rng: random.Random,
    visible: Callable[[list[str]], list[str]],
) -> list[Comparison]:
    """In that share of the comparisons, one more reply, which loses to all the others.

    `visible` cuts replies to what the model reads, so that the damage falls within that.
    """
    if not share:
        return list(comparisons)
    # Line breaks and indents stay within the words, or their lack would give a copy away.
    originals = [text.split(" ") for text in visible([rng.choice(c.replies) for c in comparisons])]
    result = list(comparisons)
    for index in rng.sample(range(len(result)), round(share * len(result))):
        item, words, donor = result[index], originals[index], rng.randrange(len(result))
        if any(words) and any(originals[donor]) and comparisons[donor].prompt != item.prompt:
            damage = rng.choice(_DAMAGES)
            source = _question(item.prompt) if damage is _echo else words
            copy = " ".join(damage(source, originals[donor], rng))
            if copy.split(" ") != words and copy not in item.replies:
                result[index] = _with_loser(item, copy)
    return result


def _with_loser(item: Comparison, loser: str) -> Comparison:
    count, known = len(item.replies), iter(item.first_wins)
    pairs = itertools.combinations(range(count + 1), 2)
    first_wins = [1.0 if second == count else next(known) for _, second in pairs]
    return Comparison(item.prompt, [*item.replies, loser], first_wins)


def against_copies(
    comparisons: Sequence[Comparison], rng: random.Random, visible: Callable[[list[str]], list[str]]
) -> list[Comparison]:
    """For testing: each comparison's first reply against a damaged copy of it."""
    singles = [Comparison(item.prompt, item.replies[:1], []) for item in comparisons]
    return [item for item in with_damaged_copies(singles, 1.0, rng, visible) if item.first_wins]
