"""What every reward is given, and what it gives back. No torch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from overopt.pipeline.data.dialogue import Message, messages_of
from overopt.pipeline.data.prompt import fields_of, is_conversational
from overopt.pipeline.errors import UserError

RAISED = "it failed with"  # how the reason begins, where a function's error was forgiven
MOST_UNSCORED = 0.5  # beyond this share, the scored replies no longer stand for the policy


@dataclass(frozen=True)
class Episode:
    """A prompt, which carries the rest of its row, and the policy's reply to it."""

    prompt: str
    reply: str  # all that the assistant wrote, and nothing that a tool or a user did
    turns: Sequence[Message] = ()  # after the prompt, where they are more than one plain reply
    as_messages: bool = False  # the user's file held messages, not text

    @property
    def fields(self) -> Mapping[str, Any]:
        return fields_of(self.prompt)

    @property
    def prompt_messages(self) -> list[Message]:
        return messages_of(self.prompt)[:-1]

    @property
    def reply_messages(self) -> list[Message]:
        return list(self.turns) or [Message("assistant", self.reply)]


def episodes_of(prompts: Iterable[str], replies: Iterable[str]) -> list[Episode]:
    return [
        Episode(prompt, reply, as_messages=is_conversational(prompt))
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def texts_of(episodes: Sequence[Episode]) -> tuple[list[str], list[str]]:
    """The prompts and the replies."""
    return [episode.prompt for episode in episodes], [episode.reply for episode in episodes]


@dataclass(frozen=True)
class Scores:
    """One for each episode. A score that is missing is NaN, and must never be taken for 0."""

    total: np.ndarray
    reasons: Mapping[int, str] = field(default_factory=dict)  # why that row has none
    parts: Mapping[str, np.ndarray] = field(default_factory=dict)  # in the reward's own units

    @property
    def reason_by_row(self) -> list[str | None]:
        missing = np.isnan(self.total)
        return [
            self.reasons.get(row, "no score was given") if missing[row] else None
            for row in range(len(missing))
        ]


Reward = Callable[[Sequence[Episode]], Scores]


def each_reply(function: Callable[[str, str], float]) -> Reward:
    """A reward from one of our own functions of a prompt and a reply."""

    def score(episodes: Sequence[Episode]) -> Scores:
        values = [function(episode.prompt, episode.reply) for episode in episodes]
        return Scores(np.array(values, dtype=np.float32))

    return score


def unscored_summary(reasons: Sequence[str | None]) -> str:
    """`reasons` has an entry for each reply, which is None where it has a score."""
    counts = Counter(filter(None, reasons))
    causes = "; ".join(f"{reason}: {count:,}" for reason, count in counts.most_common(3))
    return f"no score for {counts.total():,} of {len(reasons):,} replies ({causes})"


def require_enough(name: str, reasons: Sequence[str | None]) -> None:
    if sum(reason is not None for reason in reasons) > MOST_UNSCORED * len(reasons):
        raise UserError(
            f"{name} has {unscored_summary(reasons)}. With over half left out, the rest would "
            "mislead. Remove that cause, or leave out the prompts that this reward is not for."
        )
