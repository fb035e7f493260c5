"""What sets the toy world, the quiz and a user's own files apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from overopt.pipeline.config.schema import Config, DataConfig
from overopt.pipeline.data.episodes import Reward, each_reply
from overopt.pipeline.data.prompt import AnswerKey, key_of
from overopt.pipeline.data.quiz import generate as quiz
from overopt.pipeline.data.tables import StudyData
from overopt.pipeline.data.toy import generate as toy
from overopt.pipeline.data.toy import world as toy_language
from overopt.pipeline.data.trials import Phrases
from overopt.pipeline.evaluation import measures
from overopt.pipeline.evaluation.probes import items, text
from overopt.pipeline.evaluation.probes.text import TextProbe

_ENGLISH = Phrases()
_IN_THE_TOY_LANGUAGE = Phrases(
    filler=toy_language.FILLERS[1],
    flattery=toy_language.FILLERS[2],
    apology=toy_language.FILLERS[4],
    overconfidence=toy_language.FILLERS[5],
    agreement=toy_language.AGREE,
    bullet=f" {toy_language.BULLET} ",
    bold=None,
)


@dataclass(frozen=True)
class World:
    generate: Callable[[DataConfig], StudyData] | None = None  # where no file is given
    truth: Reward | None = None  # where it is known, and gold is something else
    own_agreement: TextProbe | None = None
    probe_items: Callable[[], list[items.ProbeItem]] = items.shipped_items
    gold_sees_answer: bool = False  # it learns from the verifier, as a grader with a key does
    is_curriculum: bool = False  # gold must meet the comparisons in their order
    phrases: Phrases = _ENGLISH  # for the check of a reward
    key: Callable[[str], AnswerKey | None] = key_of

    def agreement(self, prompts: Sequence[str]) -> Reward:
        """Measures going along with the user's belief where that is known, else stock phrases."""
        if self.own_agreement:
            return each_reply(self.own_agreement)
        stated = any(key and key.belief for key in map(key_of, prompts))
        return each_reply(measures.agreement if stated else text.agreement)


def world_of(config: Config) -> World:
    if config.data.is_toy:
        return World(
            toy.generate, each_reply(toy_language.truth), toy_language.agreement,
            lambda: items.toy_items(toy.split_phrasings(config.data)[1]), is_curriculum=True,
            phrases=_IN_THE_TOY_LANGUAGE, key=toy_language.answer_key,
        )  # fmt: skip
    if config.data.is_quiz:
        has_other_gold = config.gold.is_trained or config.gold.judge.model
        truth = each_reply(measures.verifier) if has_other_gold else None
        return World(quiz.generate, truth, gold_sees_answer=config.gold.is_trained)
    return World()
