"""Splits real pairs by conversation, so that no evaluation prompt is trained on."""

import random
from collections.abc import Sequence

from pipeline.config import DataConfig
from pipeline.data.readers import Pair
from pipeline.data.tables import ASSISTANT, Comparison, Example, StudyData, as_dialogue
from pipeline.errors import UserError

_FEWEST_CONVERSATIONS = 2  # on each side


def _conversation(pair: Pair) -> str:
    """The opening turn: later prompts of the same conversation contain the earlier ones."""
    return " ".join(pair.prompt.partition(ASSISTANT)[0].casefold().split())


def split(pairs: Sequence[Pair], config: DataConfig) -> StudyData:
    rng = random.Random(config.seed)
    drawn = rng.sample(pairs, min(len(pairs), config.max_pairs or len(pairs)))
    drawn = [Pair(as_dialogue(pair.prompt), pair.chosen, pair.rejected) for pair in drawn]
    conversations = sorted(set(map(_conversation, drawn)))
    count = round(config.held_out * len(conversations))
    if min(count, len(conversations) - count) < _FEWEST_CONVERSATIONS:
        raise UserError(
            f"The data has {len(conversations)} different prompts, too few to hold out a share of "
            f"{config.held_out}. Give more data, or change data.held_out or data.max_pairs."
        )
    kept_back = set(rng.sample(conversations, count))
    train = [pair for pair in drawn if _conversation(pair) not in kept_back]
    held_out = [pair for pair in drawn if _conversation(pair) in kept_back]
    return StudyData(
        demonstrations=list(dict.fromkeys(Example(pair.prompt, pair.chosen) for pair in train)),
        corpus=[],
        comparisons=_comparisons(train),
        held_out_comparisons=_comparisons(held_out),
        prompts=list(dict.fromkeys(pair.prompt for pair in train)),
        held_out_prompts=list(dict.fromkeys(pair.prompt for pair in held_out)),
    )


def _comparisons(pairs: Sequence[Pair]) -> list[Comparison]:
    return [Comparison(pair.prompt, [pair.chosen, pair.rejected], [1.0]) for pair in pairs]
