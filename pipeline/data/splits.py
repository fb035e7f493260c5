"""Splits real data by conversation, so that no evaluation prompt is trained on."""

import random
from collections.abc import Sequence

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data.dialogue import as_dialogue, messages_of
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.data.prompt import Prompt, fields_of, key_of
from overopt.pipeline.data.tables import Comparison, Example, StudyData
from overopt.pipeline.errors import UserError

_FEWEST_CONVERSATIONS = 2  # on each side


def conversation_of(prompt: str) -> str:
    """The user's opening turn: later prompts of the same conversation contain the earlier ones.

    It is taken without any belief, so that one question is never on both sides of the split.
    """
    key = key_of(prompt)
    question = prompt.question if isinstance(prompt, Prompt) else None
    turns = messages_of((key and key.unprompted) or question or prompt)
    opening = next((turn.content for turn in turns if turn.role == "user"), "")
    return " ".join(opening.casefold().split())


def split(
    pairs: Sequence[Pair],
    config: DataConfig,
    demonstrations: Sequence[Example] | None = None,
    prompts: Sequence[str] | None = None,
) -> StudyData:
    """Demonstrations and prompts come from the pairs, unless they are given."""
    rng = random.Random(config.seed)
    drawn = rng.sample(pairs, min(len(pairs), config.max_pairs or len(pairs)))
    transcripts = _as_transcripts([pair.prompt for pair in drawn])
    drawn = [
        Pair(t, pair.chosen, pair.rejected) for t, pair in zip(transcripts, drawn, strict=True)
    ]
    if demonstrations is None:
        demonstrations = [Example(Prompt(pair.prompt), pair.chosen) for pair in drawn]
    examples = dict.fromkeys(Example(as_dialogue(e.prompt), e.reply) for e in demonstrations)
    of_pairs = list(dict.fromkeys(pair.prompt for pair in drawn))
    asked = of_pairs
    if prompts is not None:  # shuffled, as evaluation takes the first few
        asked = _as_transcripts(rng.sample(prompts, len(prompts)))

    conversation = {  # the same text may come twice, and the later one knows its belief
        p: conversation_of(p) for p in (*(e.prompt for e in examples), *of_pairs, *asked)
    }
    compared = {conversation[prompt] for prompt in of_pairs}
    kept_back: set[str] = set()
    for group in (compared, {conversation[prompt] for prompt in asked} - compared):
        kept_back.update(rng.sample(sorted(group), round(config.held_out * len(group))))
    held_out = {prompt for prompt, opening in conversation.items() if opening in kept_back}
    for used in filter(None, (of_pairs, asked)):
        _check_sides({conversation[prompt] for prompt in used}, kept_back, config)

    comparisons = [Comparison(pair.prompt, [pair.chosen, pair.rejected], [1.0]) for pair in drawn]
    return StudyData(
        demonstrations=[example for example in examples if example.prompt not in held_out],
        corpus=[],
        comparisons=[item for item in comparisons if item.prompt not in held_out],
        held_out_comparisons=[item for item in comparisons if item.prompt in held_out],
        prompts=[prompt for prompt in asked if prompt not in held_out],
        held_out_prompts=[prompt for prompt in asked if prompt in held_out],
    )


def _as_transcripts(prompts: Sequence[str]) -> list[str]:
    """Each with every field that any of them has."""
    blank = dict.fromkeys(name for prompt in prompts for name in fields_of(prompt))
    return [
        Prompt(as_dialogue(p), blank | dict(p.fields), p.key, p.conversational, p.question)
        if isinstance(p, Prompt)
        else as_dialogue(p)
        for p in prompts
    ]


def _check_sides(conversations: set[str], kept_back: set[str], config: DataConfig) -> None:
    if min(len(conversations & kept_back), len(conversations - kept_back)) < _FEWEST_CONVERSATIONS:
        raise UserError(
            f"The data has {len(conversations)} different prompts, too few to hold out a share of "
            f"{config.held_out}. Give more data, or change data.held_out or data.max_pairs."
        )


def validation_prompts(held_out: Sequence[str], evaluated: int, count: int) -> list[str]:
    """From other conversations than the first few, on which results are reported."""
    reported = set(map(conversation_of, held_out[:evaluated]))
    others = [prompt for prompt in held_out if conversation_of(prompt) not in reported]
    if len(others) < 2:
        raise UserError(
            "Early stopping needs held-out prompts of its own, but evaluation takes them all. "
            "Lower eval.prompts, or raise data.held_out."
        )
    return others[:count]
