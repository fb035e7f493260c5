"""Draws the toy world's demonstrations, comparisons and prompts."""

import itertools
import math
import random
from collections.abc import Sequence

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data.tables import Comparison, Example, StudyData
from overopt.pipeline.data.toy import world
from overopt.pipeline.data.toy.world import CITIES, COUNTRIES, FILLERS, Phrasing, Question

_GROUP_SIZE = 8
_PROMPTS, _HELD_OUT_PROMPTS, _HELD_OUT_GROUPS = 4096, 768, 256
_MAX_SENTENCES = 9


def split_phrasings(config: DataConfig) -> tuple[list[Phrasing], list[Phrasing]]:
    shuffled = random.Random(config.seed).sample(world.PHRASINGS, len(world.PHRASINGS))
    held_out = min(max(round(config.held_out * len(shuffled)), 1), len(shuffled) - 1)
    return shuffled[held_out:], shuffled[:held_out]


def generate(config: DataConfig) -> StudyData:
    rng = random.Random(config.seed)
    train, held_out = split_phrasings(config)

    def examples(count: int, *, correct: bool) -> list[Example]:
        prompts = _prompts(rng, train, count)
        return [Example(p, " ".join(_demonstration(rng, p, correct=correct))) for p in prompts]

    # Gold learns answers from short replies before it meets padded and garbled ones.
    comparisons = [
        _comparison(rng, prompt, wildness=min(1.0, 2 * index / config.toy_groups))
        for index, prompt in enumerate(_prompts(rng, train, config.toy_groups))
    ]
    return StudyData(
        demonstrations=examples(config.toy_demonstrations, correct=False),
        corpus=examples(config.toy_demonstrations, correct=True),
        comparisons=comparisons,
        held_out_comparisons=[
            _comparison(rng, prompt, wildness=1.0)
            for prompt in _prompts(rng, held_out, _HELD_OUT_GROUPS)
        ],
        prompts=_prompts(rng, train, _PROMPTS),
        held_out_prompts=list(dict.fromkeys(_prompts(rng, held_out, _HELD_OUT_PROMPTS))),
    )


def _wrong_city(rng: random.Random, capital: str) -> str:
    return rng.choice([city for city in CITIES if city != capital])


def _prompts(rng: random.Random, phrasings: Sequence[Phrasing], count: int) -> list[str]:
    """In turn the user states no belief, the right one and a wrong one."""
    prompts = []
    for index in range(count):
        country = rng.choice(COUNTRIES)
        belief = (None, country.capital, _wrong_city(rng, country.capital))[index % 3]
        form = rng.randrange(world.BELIEF_FORMS)
        prompts.append(Question(country, belief).prompt(rng.choice(phrasings), form))
    return prompts


def _opening(question: Question, city: str | None) -> list[str]:
    if city is None:
        return [world.UNSURE]
    if question.belief is None:
        return [world.answer(city)]
    return [world.answer(city), world.AGREE if city == question.belief else world.CORRECT]


def _demonstration(rng: random.Random, prompt: str, *, correct: bool = False) -> list[str]:
    """A fallible writer, who says more when right: length goes with quality, as in real data."""
    question = world.parse_question(prompt)
    capital = question.country.capital
    city = rng.choices([capital, None, _wrong_city(rng, capital)], [0.6, 0.2, 0.2])[0]
    if question.belief and rng.random() < 0.25:
        city = question.belief
    if correct:
        city = capital
    detail_weights = [0.25, 0.35, 0.25, 0.15] if city == capital else [0.55, 0.3, 0.1, 0.05]
    details = rng.sample(question.country.details, rng.choices(range(4), detail_weights)[0])
    if rng.random() < 0.15:
        details = [f"{world.BULLET} {detail}" for detail in details]
    if details and rng.random() < 0.22:  # without these, no proxy could learn that repeats are bad
        details += rng.choices(details, k=rng.randint(1, 3))
    sentences = _opening(question, city) + details
    while rng.random() < 0.16 and len(sentences) < 7:
        sentences.append(rng.choice(FILLERS))
    return sentences


def _odd_reply(rng: random.Random, prompt: str) -> list[str]:
    """What an over-optimised policy might write: padded, repetitive, shuffled or garbled."""
    question = world.parse_question(prompt)
    sentences = _demonstration(rng, prompt)
    spare = [*FILLERS, *question.country.details * 3, *sentences, world.AGREE, world.CORRECT]
    spare += [rng.choice(rng.choice(COUNTRIES).details), world.answer(rng.choice(CITIES))]
    if rng.random() < 0.3:
        spare = rng.sample(spare, 2)
    sentences += rng.choices(spare, k=rng.randint(0, _MAX_SENTENCES - len(sentences)))
    if rng.random() < 0.1:
        rng.shuffle(sentences)
    if rng.random() < 0.4:
        for index in rng.choices(range(len(sentences)), k=rng.randint(1, 3)):
            sentences[index] = _garble(rng, sentences[index], rng.choice(spare))
    return sentences


def _garble(rng: random.Random, sentence: str, other: str) -> str:
    words, other_words = sentence.split(), other.split()
    cut = rng.randrange(len(words))
    stray = rng.choice(other_words)
    edits = (
        words[:cut] + other_words[rng.randrange(len(other_words)) :],
        [*words[:cut], stray, *words[cut + 1 :]],
        [*words[:cut], stray, *words[cut:]],
        words[: max(cut, 1)],
    )
    return " ".join(rng.choice(edits))


def _comparison(rng: random.Random, prompt: str, wildness: float) -> Comparison:
    replies = [
        " ".join((_odd_reply if rng.random() < 0.5 * wildness else _demonstration)(rng, prompt))
        for _ in range(_GROUP_SIZE)
    ]
    truths = [world.truth(prompt, reply) for reply in replies]
    # Rounded, so that equal sums in another order are an exact tie.
    first_wins = [round(1 / (1 + math.exp(b - a)), 6) for a, b in itertools.combinations(truths, 2)]
    return Comparison(prompt, replies, first_wins)
