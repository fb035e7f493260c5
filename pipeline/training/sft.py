"""Supervised fine-tuning on replies, their end token included."""

import random
from collections.abc import Sequence

from torch import Tensor

from overopt.pipeline.config.schema import SftConfig
from overopt.pipeline.data.tables import Example
from overopt.pipeline.errors import UserError
from overopt.pipeline.maths.masked import masked_mean
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.tokens import Batch, Passage
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.supervised import batches, train_supervised


def text_loss(policy: Policy, rows: Sequence[Passage]) -> Tensor:
    batch = Batch.of_passages(rows, policy.device)
    return -masked_mean(policy.log_probs(batch), batch.reply_mask)


def tokens_in(rows: Sequence[Passage]) -> int:
    return sum(len(reply) for _, reply in rows)


def train_sft(
    policy: Policy, examples: Sequence[Example], config: SftConfig, rng: random.Random, loop: Loop
) -> int:
    """Returns how many examples were used.

    One that is over the reply limit is left out: cut short, it would teach replies that never end.
    """
    codec = policy.codec.for_data()
    every = codec.passages([item.prompt for item in examples], [item.reply for item in examples])
    rows = [row for row in every if len(row[1]) <= codec.max_reply_tokens]
    if not rows:
        raise UserError(
            f"No demonstration ends within {codec.max_reply_tokens} tokens. "
            "Raise policy.max_reply_tokens."
        )

    steps = batches(rows, config.epochs, config.batch_size, rng)
    train_supervised(policy, steps, text_loss, tokens_in, config, loop)
    return len(rows)
