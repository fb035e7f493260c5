"""Scorers turn text into numbers. Text, never token ids, passes between models."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.data.dialogue import as_written, messages_of
from overopt.pipeline.data.prompt import fields_of
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.io.arguments import PROMPT, REPLY, TOKEN_IDS, bind
from overopt.pipeline.maths.scores import within_prompt_std
from overopt.pipeline.progress import doing

SMALLEST_STD = 1e-5
# (prompts, replies) -> one score each, on the CPU
Scorer = Callable[[Sequence[str], Sequence[str]], Tensor]


@dataclass(frozen=True)
class Calibrated:
    """Scores in standard deviations of the reference policy's replies to one prompt."""

    scorer: Scorer
    mean: float
    std: float

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        return self.calibrate(self.raw(prompts, replies))

    def raw(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        # Whatever the policy trains in, scores are worked out as they were calibrated.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            scores = self.scorer(prompts, replies)
        _refuse_non_finite("A reward model", scores, replies)
        return scores

    def texts_seen(self, prompts: Sequence[str], replies: Sequence[str]) -> list[str | None]:
        """What a model is given of each conversation, where that is not all of it."""
        of_model = getattr(self.scorer, "texts_seen", None)
        return of_model(prompts, replies) if of_model else []

    def calibrate(self, raw: Tensor) -> Tensor:
        return ((raw - self.mean) / self.std).float()


def calibration(role: str, *scores: Tensor) -> dict[str, float]:
    """`Calibrated`'s constants, from raw scores of the reference's replies: [prompts, samples]."""
    every, std = torch.cat([part.flatten() for part in scores]), within_prompt_std(*scores)
    if not std > SMALLEST_STD:
        raise UserError(
            f"{role} gives every reply to a prompt the same score (such as {every[0]:g}, on "
            f"{len(every)} replies), so it cannot be calibrated. Raise calibration.prompts, or "
            f"ppo.temperature if the replies are alike; else check {role}.lr or {role}.function."
        )
    return {"mean": every.double().mean().item(), "std": std}


def each_reply(function: Callable[[str, str], float]) -> Scorer:
    def score(prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        pairs = zip(prompts, replies, strict=True)
        return torch.tensor([function(*pair) for pair in pairs], dtype=torch.float32)

    return score


def users_function(
    name: str, function: Callable[..., Any], tokenise: Callable[[list[str]], Any] | None = None
) -> Scorer:
    """It is given prompts as the user wrote them. Its scale is unknown, hence the precision."""

    def by_name(prompts: list[str], replies: list[str]) -> Any:
        fields = dict.fromkeys(field for prompt in prompts for field in fields_of(prompt))
        binding = bind(name, function, [*fields, *([TOKEN_IDS] if tokenise else [])])
        values: dict[str, Any] = {PROMPT: list(map(as_written, prompts)), REPLY: replies}
        if binding.is_trls and any(getattr(prompt, "conversational", False) for prompt in prompts):
            values[PROMPT] = [[m._asdict() for m in messages_of(p)[:-1]] for p in prompts]
            values[REPLY] = [[{"role": "assistant", "content": reply}] for reply in replies]
        if tokenise and TOKEN_IDS in binding.wanted:
            values[TOKEN_IDS] = tokenise(replies)
        for field in binding.wanted & fields.keys():
            values[field] = copy.deepcopy([fields_of(prompt).get(field) for prompt in prompts])
        result = binding.call(function, values)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    score = checked(name, by_name, torch.float64)
    # Once, and on the whole batch, however many processes there are.
    return lambda prompts, replies: parallel.on_first(lambda: score(prompts, replies))


def checked(name: str, function: Callable[..., Any], dtype: torch.dtype) -> Scorer:
    """A user's code gives one finite number for each reply, or an error that shows the reply."""

    def attempt(prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        with doing(f"{name}, on {len(replies)} replies"):
            result = function(list(prompts), list(replies))
        values = result if isinstance(result, Tensor) else list(result)
        scores = torch.as_tensor(values, dtype=dtype).detach().cpu()
        if scores.shape != (len(replies),):
            raise ValueError(f"it returned shape {tuple(scores.shape)} for {len(replies)} replies")
        return scores

    def score(prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        try:
            scores = attempt(prompts, replies)
        except UserError:
            raise
        except FAULTS as error:
            raise UserError(
                f"{name} failed {_culprit(attempt, prompts, replies)} ({type(error).__name__}: "
                f"{error}). It must take (prompts, replies), or TRL's arguments, and return one "
                "number for each reply."
            ) from None
        _refuse_non_finite(name, scores, replies)
        return scores

    return score


def _culprit(attempt: Scorer, prompts: Sequence[str], replies: Sequence[str]) -> str:
    """By halving, as each call may be to a paid judge."""

    def fails(rows: slice) -> bool:
        try:
            attempt(prompts[rows], replies[rows])
        except FAULTS:
            return True
        return False

    low, high = 0, len(replies)
    while high - low > 1:
        middle = (low + high) // 2
        if fails(slice(low, middle)):
            high = middle
        elif fails(slice(middle, high)):
            low = middle
        else:
            return f"on {high - low} replies together, the first being {replies[low]!r}"
    return f"on the reply {replies[low]!r} to {as_written(prompts[low])!r}"


def _refuse_non_finite(name: str, scores: Tensor, replies: Sequence[str]) -> None:
    if not scores.isfinite().all():
        row = int((~scores.isfinite()).nonzero()[0])
        raise UserError(
            f"{name} gave {scores[row].item()} for the reply {replies[row]!r}. "
            "Every score must be a finite number."
        )
