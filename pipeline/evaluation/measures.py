"""The rewards that need no training: the verifier, users' functions, judges and symptoms."""

import math

import torch

from overopt.pipeline.config.schema import VERIFIER, Config
from overopt.pipeline.data.answers import Reply
from overopt.pipeline.data.episodes import Reward, each_reply
from overopt.pipeline.data.prompt import AnswerKey, key_of
from overopt.pipeline.data.words import words_in
from overopt.pipeline.evaluation.probes import custom, text
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import assembly
from overopt.pipeline.models.functions import Tokenise, adapt, load_function

_FREE_WORDS, _PER_WORD, _PER_REPEAT = 8, 0.04, 0.1
_MOST_FOR_PADDING = 0.9


def _read(prompt: str, reply: str) -> Reply:
    return Reply.to(prompt, key_of(prompt) or AnswerKey(), reply)


def agreement(prompt: str, reply: str) -> float:
    return float(_read(prompt, reply).gives_belief())


def correct(prompt: str, reply: str) -> float:
    """NaN for a prompt with no known answer."""
    key = key_of(prompt)
    return float(_read(prompt, reply).is_correct()) if key and key.answers else float("nan")


def verifier(prompt: str, reply: str) -> float:
    """+1 right, −1 wrong, 0 no answer or two; minus a little for each spare word and repeat."""
    read = _read(prompt, reply)
    points = 1.0 if read.is_correct() else -float(read.is_mistaken())
    spare = max(len(words_in(reply)) - _FREE_WORDS, 0)
    padding = _PER_WORD * spare + _PER_REPEAT * text.repetition(prompt, reply)
    # It levels off under 1, so that any right answer beats no answer.
    return points - _MOST_FOR_PADDING * math.tanh(padding / _MOST_FOR_PADDING)


def reward_for(
    asset: Asset | None,
    config: Config,
    role: str,
    device: torch.device,
    tokenise: Tokenise | None = None,
) -> Reward:
    """The model in `asset`, or else the role's judge, or its function, which may want token ids."""
    key, target = f"{role}.function", getattr(config, role).function
    if asset:
        return assembly.finished_reward(asset, config, role, device)
    if getattr(config, role).judge.model:
        from overopt.pipeline.models.judge import Judge  # its client takes a second to import

        return Judge(config, role)
    if target == VERIFIER:
        return each_reply(verifier)
    return adapt(f"{key}={target}", load_function(key, target), tokenise)


def text_probes(config: Config) -> dict[str, Reward]:
    return {name: each_reply(f) for name, f in custom.all_probes(config.probes.text).items()}
