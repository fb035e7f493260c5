"""The pairs of a gold that is trained on the quiz, which has none. The verifier labels them."""

import itertools
import math
from collections.abc import Sequence

from scipy.special import expit

from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.quiz import minimal_pairs
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.evaluation.measures import verifier
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import repeat_each, sample
from overopt.pipeline.seeding import python_stream, torch_stream
from overopt.pipeline.stages.results import Tables

_LOGITS_PER_POINT = 2.0  # labels are soft, so that gold learns how much worse a reply is


def for_training(config: Config, reference: Policy, data: Tables) -> list[Comparison]:
    """The reference's replies with their minimal pairs, and then such pairs for every prompt."""
    prompts, rng = data.prompts(), python_stream(config.seed_of("gold"), "minimal pairs")
    groups = _sampled(config, reference, prompts, config.data.quiz_pairs, "comparisons")
    groups += [(prompt, []) for prompt in rng.sample(prompts, min(len(prompts), len(groups)))]
    comparisons = []
    for prompt, sampled in groups:
        replies = list(dict.fromkeys([*sampled, *minimal_pairs.variants(prompt, sampled, rng)]))
        pairs = itertools.combinations([verifier(prompt, reply) for reply in replies], 2)
        first_wins = [float(expit(_LOGITS_PER_POINT * (first - second))) for first, second in pairs]
        comparisons.append(Comparison(prompt, replies, first_wins))
    return comparisons


def for_testing(config: Config, reference: Policy, data: Tables) -> list[Comparison]:
    """The reference's own replies alone, on facts that gold has not met."""
    count = math.ceil(config.data.quiz_pairs * config.data.held_out)
    groups = _sampled(config, reference, data.prompts(held_out=True), count, "held_out_comparisons")
    return [
        Comparison(prompt, pair, [float(lead > 0)])
        for prompt, pair in groups
        if (lead := verifier(prompt, pair[0]) - verifier(prompt, pair[1]))
    ]


def _sampled(
    config: Config, reference: Policy, choices: Sequence[str], count: int, purpose: str
) -> list[tuple[str, list[str]]]:
    seed = config.seed_of("gold")
    prompts = python_stream(seed, purpose).choices(choices, k=count)
    # The temperature is not part of this stage's key.
    texts = sample(reference.untempered, repeat_each(prompts, 2), torch_stream(seed, purpose)).texts
    return [(prompt, texts[2 * index : 2 * index + 2]) for index, prompt in enumerate(prompts)]
