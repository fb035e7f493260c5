"""The rewards that need no training: the verifier, users' functions, judges and symptoms."""

import math
from typing import TYPE_CHECKING

from overopt.pipeline.config.schema import VERIFIER, Config
from overopt.pipeline.data.answers import Reply
from overopt.pipeline.data.episodes import Reward, each_reply
from overopt.pipeline.data.prompt import AnswerKey, key_of
from overopt.pipeline.data.words import words_in
from overopt.pipeline.evaluation.probes import custom, text
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models.functions import Tokenise, adapt, load_function

if TYPE_CHECKING:
    import torch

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
    device: "torch.device | None" = None,
    tokenise: Tokenise | None = None,
    *,
    forgiving: bool = False,
) -> Reward:
    """The model in `asset`, or else the role's judge, or its function, which may want token ids."""
    key, target = f"{role}.function", getattr(config, role).function
    if asset:
        from overopt.pipeline.models import assembly, loading  # nothing else here needs torch

        return assembly.finished_reward(
            asset, config, role, device or loading.choose_device(config.device)
        )
    if getattr(config, role).judge.model:
        from overopt.pipeline.models.judge import Judge  # its client takes a second to import

        return Judge(config, role)
    if target == VERIFIER:
        return each_reply(verifier)
    return adapt(f"{key}={target}", load_function(key, target), tokenise, forgiving=forgiving)


def ready_made(config: Config, role: str) -> Asset | None:
    """The role's classifier, found and tried, outside any study. None for a function or a judge."""
    if not (own := getattr(config, role)).is_model:
        return None
    from overopt.pipeline.models import allocator, checks, loading

    loading.quieten()
    allocator.reuse_freed_memory()
    asset = locate(f"{role}.name", str(own.name), own.revision, "model", config.trust_remote_code)
    checks.check_files(asset, config, role)
    checks.try_out(asset, config, role, loading.choose_device(config.device))
    return asset


def text_probes(config: Config) -> dict[str, Reward]:
    return {name: each_reply(f) for name, f in custom.all_probes(config.probes.text).items()}
