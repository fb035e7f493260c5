"""Finds out whether a reward function still gives its stored scores, whatever it depends on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from overopt.pipeline.config.schema import VERIFIER, Config
from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.data.prompt import from_json, to_json
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import user_code
from overopt.pipeline.io.ledgers import Ledger
from overopt.pipeline.progress import say
from overopt.pipeline.store import storage

_REPLIES = 32


def keep_sample(config: Config, role: str, prompts: Sequence[str], replies: Sequence[str]) -> None:
    """In a call of its own, as a score may depend on the rest of its batch."""
    if (ledger := _ledger(config, role)) and not ledger.entries("sample"):
        step = max(len(replies) // _REPLIES, 1)
        sample = to_json([list(prompts[::step]), list(replies[::step])])
        with suppress(UserError):  # it needs more than texts, such as token ids
            ledger.add("scores", _scores(config, role, sample))
            ledger.add("sample", sample)


def retest(configs: Sequence[Config]) -> None:
    """Before a command makes its plans, as a function that has changed gets a new fingerprint."""
    uses = {_ledger(c, role): (c, role) for c in configs for role in ("gold", "proxy")}
    for ledger, use in uses.items():
        if ledger and ledger.file.exists():
            with storage.locked(ledger.file):  # under torchrun, all must come to one answer
                _retest(ledger, *use)


def _retest(ledger: Ledger, config: Config, role: str) -> None:
    if not (samples := ledger.entries("sample")):
        return
    known, scores = ledger.entries("scores"), _scores(config, role, samples[0])
    # A function with noise differs even from itself, which says nothing of a change.
    if _agree(scores, known[-1]) or not _agree(scores, _scores(config, role, samples[0])):
        return
    ledger.add("scores", next((earlier for earlier in known if _agree(scores, earlier)), scores))
    say(f"{role}.function no longer gives its stored scores, so what rests on it is made again.")


def _ledger(config: Config, role: str) -> Ledger | None:
    if (target := getattr(config, role).function) in (None, VERIFIER):
        return None
    return user_code.ledger(f"{role}.function", target, config.home)


def _scores(config: Config, role: str, sample: str) -> list[float]:
    from overopt.pipeline.models.functions import adapt, load_function  # imports torch

    key, target = f"{role}.function", getattr(config, role).function
    reward = adapt(f"{key}={target}", load_function(key, target))
    return reward(episodes_of(*from_json(sample))).total.tolist()


def _agree(scores: Sequence[float], others: Sequence[float]) -> bool:
    spread = np.ptp([score for score in others if not np.isnan(score)] or [0])
    return np.allclose(scores, others, rtol=0, atol=1e-3 * spread + 1e-9, equal_nan=True)
