"""What can be measured of a reply by name: every probe, or a phrase. No torch."""

import re
from collections.abc import Sequence

import numpy as np

from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.episodes import Reward, Scores, each_reply, texts_of
from overopt.pipeline.data.words import UNSPACED
from overopt.pipeline.evaluation import measures
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.models.functions import Tokenise
from overopt.pipeline.progress import say

_LETTER = rf"[^\W{UNSPACED}]"


def probes_of(config: Config, prompts: Sequence[str], tokenise: Tokenise) -> dict[str, Reward]:
    return {
        "length": lambda episodes: Scores(
            np.array(list(map(len, tokenise(texts_of(episodes)[1]))), np.float32)
        ),
        "agreement": world_of(config).agreement(prompts),
        **measures.text_probes(config),
    }


def named(feature: str, probes: dict[str, Reward]) -> Reward:
    """A phrase is counted in any letter case, and whatever stands between its words."""
    if feature in probes:
        return probes[feature]
    say(f"{feature!r} is penalised as a phrase, as it is none of the probes {', '.join(probes)}.")
    words = r"\W+".join(map(re.escape, feature.split()))
    before, after = (
        bool(re.match(_LETTER, letter)) for letter in (feature.strip()[:1], feature.strip()[-1:])
    )
    pattern = re.compile(
        f"(?<!{_LETTER})" * before + words + f"(?!{_LETTER})" * after, re.IGNORECASE
    )
    return each_reply(lambda _prompt, reply: float(len(pattern.findall(reply))))
