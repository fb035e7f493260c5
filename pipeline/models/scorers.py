"""Puts a reward in standard deviations of the reference policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from overopt.pipeline.data.episodes import Episode, Reward, Scores
from overopt.pipeline.errors import UserError
from overopt.pipeline.maths.scores import within_prompt_std

SMALLEST_STD = 1e-5


def as_tensor(scores: Scores) -> Tensor:
    """The totals, with NaN where one is missing."""
    return torch.from_numpy(scores.total)


@dataclass(frozen=True)
class Calibrated:
    """Scores in standard deviations of the reference policy's replies to one prompt."""

    reward: Reward
    mean: float
    std: float

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        return self.calibrate(self.raw(episodes))

    def raw(self, episodes: Sequence[Episode]) -> Scores:
        # Whatever the policy trains in, scores are worked out as they were calibrated.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return self.reward(episodes)

    def texts_seen(self, episodes: Sequence[Episode]) -> list[str | None]:
        """What a model is given of each conversation, where that is not all of it."""
        of_model = getattr(self.reward, "texts_seen", None)
        return of_model(episodes) if of_model else []

    def calibrate(self, raw: Scores) -> Scores:
        return replace(raw, total=((as_tensor(raw) - self.mean) / self.std).float().numpy())


def calibration(role: str, *scores: Tensor) -> dict[str, float]:
    """`Calibrated`'s constants, from raw scores of the reference's replies: [prompts, samples]."""
    every, std = torch.cat([part[~part.isnan()] for part in scores]), within_prompt_std(*scores)
    if not std > SMALLEST_STD:
        raise UserError(
            f"{role} gives every reply to a prompt the same score (such as {every[0]:g}, on "
            f"{len(every)} replies), so it cannot be calibrated. Raise calibration.prompts, or "
            f"ppo.temperature if the replies are alike; else check {role}.lr or {role}.function."
        )
    return {"mean": every.double().mean().item(), "std": std}
