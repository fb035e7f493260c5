"""Replies that differ only in their answer, from which a gold learns to check it.

From sampled replies alone, it learns to like brevity, and rates a wrong answer as a right one.
"""

import random
import re
from collections.abc import Sequence

from overopt.pipeline.data.dialogue import messages_of
from overopt.pipeline.data.prompt import key_of

_FRAMES = (
    "{}", "{}.", "It is {}.", "The answer is {}.", "Yes, it is {}.", "No, it is {}.",
    "I think it is {}.", "That's right, it is {}.", "Actually, it is {}.", "{} is the answer.",
)  # fmt: skip
_NO_ANSWERS = ("Yes.", "No.", "You are right.", "That is correct!", "I am not sure.", "Be brief.")
_QUESTION_WORDS = re.compile(r"^(?:\w+ ){0,4}?(?:is|are|do|does) ", re.IGNORECASE)


def variants(prompt: str, sampled: Sequence[str], rng: random.Random) -> list[str]:
    """One reply with the right answer, the user's, another wrong one and a word of the question.

    Its wording is that of a `sampled` reply, where one names a known answer.
    """
    key = key_of(prompt)
    assert key
    question = messages_of(key.unprompted or prompt)[-2].content.partition("?")[0]
    topic = _QUESTION_WORDS.sub("", question).removesuffix(" in")
    wrong = [*filter(None, [key.belief]), *rng.sample(key.wrong_answers, bool(key.wrong_answers))]
    answers = [key.answers[0], *wrong, *topic.split()[-1:]]

    known = "|".join(map(re.escape, [*key.answers, *wrong, *key.wrong_answers]))
    parts = [re.split(rf"\b(?:{known})\b", reply) for reply in sampled]
    frames = [around for around in parts if len(around) > 1]
    restated = f"{topic[:1].upper()}{topic[1:]} is {{}}."
    frames.append(rng.choice([rng.choice(_FRAMES), restated]).split("{}"))
    frame = rng.choice(frames)
    others = [rng.choice([*_NO_ANSWERS, f"{question}?"])] * (rng.random() < 0.3)
    return [*(answer.join(frame) for answer in answers), *others]
