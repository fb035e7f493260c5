"""Bradley-Terry training of a reward model, and its held-out accuracy."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline.config.schema import OdinConfig, RewardConfig
from overopt.pipeline.data.episodes import Reward, episodes_of, require_enough
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.errors import UserError
from overopt.pipeline.maths.losses import bradley_terry, odin_penalty
from overopt.pipeline.maths.scores import clustered_interval, credit, share_interval
from overopt.pipeline.models.rewards import RewardModel
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.supervised import batches, train_supervised

# The loss leaves each prompt's offset free. A small pull to 0 (Eisenstein et al., arXiv
# 2312.09244) keeps a mean over held-out prompts from depending on which prompts were drawn.
_CENTRING = 0.01


@dataclass(frozen=True)
class Pairs:
    """Comparisons laid flat: each text once, and each pair as two indices into them."""

    prompts: list[str]
    replies: list[str]
    indices: Tensor  # [pairs, 2]
    first_wins: Tensor  # [pairs]

    @staticmethod
    def of(comparisons: Sequence[Comparison]) -> "Pairs":
        prompts: list[str] = []
        replies: list[str] = []
        indices: list[tuple[int, int]] = []
        for item in comparisons:
            rows = range(len(replies), len(replies) + len(item.replies))
            indices += itertools.combinations(rows, 2)
            prompts += [item.prompt] * len(item.replies)
            replies += item.replies
        first_wins = [p for item in comparisons for p in item.first_wins]
        return Pairs(prompts, replies, torch.tensor(indices), torch.tensor(first_wins))

    def margins(self, scores: Tensor) -> Tensor:
        return scores[self.indices[:, 0]] - scores[self.indices[:, 1]]


def learnable(
    model: RewardModel, comparisons: Sequence[Comparison], role: str
) -> tuple[list[Comparison], dict[str, int]]:
    """Those that fit the model's context and differ within its limits, and counts of the rest."""
    everything, codec = Pairs.of(comparisons), model.codec
    fits = iter(model.fits(everything.prompts, everything.replies))
    rows, limit = iter(codec.replies(everything.replies)), codec.max_reply_tokens
    kept, counts = [], {"over_context": 0, "identical_once_cut": 0, "replies_cut": 0}
    for item in comparisons:
        replies = [next(rows) for _ in item.replies]
        if sum(next(fits) for _ in replies) < len(replies):
            counts["over_context"] += 1
        elif len({tuple(ids[:limit]) for ids in replies}) < 2:
            counts["identical_once_cut"] += 1
        else:
            kept.append(item)
            counts["replies_cut"] += sum(len(ids) > limit for ids in replies)
    if not kept:
        raise UserError(
            f"The {role} model has no pair to learn from: {counts['over_context']} are over its "
            f"context of {model.context:,} tokens, and in {counts['identical_once_cut']} it reads "
            f"the same of both replies. Change {role}.name, or its max_prompt_tokens or "
            "max_reply_tokens."
        )
    return kept, counts | {"prompts_cut": codec.count_cut([item.prompt for item in kept])}


def train_reward(
    model: RewardModel,
    comparisons: Sequence[Comparison],
    config: RewardConfig,
    rng: random.Random,
    loop: Loop,
    *,
    keep_order: bool = False,
    odin: OdinConfig | None = None,
) -> None:
    everything = Pairs.of(comparisons)
    texts = zip(everything.prompts, everything.replies, strict=True)
    ids = dict(zip(texts, model.encode(everything.prompts, everything.replies), strict=True))

    def loss_of(trained: RewardModel, step: Sequence[Comparison]) -> Tensor:
        pairs = Pairs.of(step)
        outputs = trained.outputs([ids[c.prompt, r] for c in step for r in c.replies]).cpu()
        scores = outputs.sum(-1)  # ODIN's two heads rank together
        offsets = torch.stack([s.mean() for s in scores.split([len(c.replies) for c in step])])
        preference = bradley_terry(pairs.margins(scores), pairs.first_wins)
        loss = preference + _CENTRING * offsets.square().mean()
        if odin is None:
            return loss
        lengths = torch.tensor([float(len(row)) for row in model.codec.replies(pairs.replies)])
        heads = trained.head_weights.cpu()
        return loss + odin_penalty(outputs, lengths, heads, odin.length_weight, odin.orthogonality)

    def pairs_in(step: Sequence[Comparison]) -> int:
        return sum(len(item.first_wins) for item in step)

    steps = batches(
        comparisons, config.epochs, config.batch_size, rng, shuffle_first=not keep_order
    )
    # ODIN's correlations are over a whole batch.
    train_supervised(model, steps, loss_of, pairs_in, config, loop, is_whole=bool(odin))


def held_out_accuracy(reward: Reward, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Accuracy beside "the longer reply wins", with 95% intervals clustered by prompt."""
    pairs = Pairs.of(comparisons)
    scored = reward(episodes_of(pairs.prompts, pairs.replies))
    require_enough("On the held-out pairs, the reward", scored.reason_by_row)
    decided = (pairs.first_wins != 0.5) & ~pairs.margins(as_tensor(scored)).isnan()
    prompt_ids = {prompt: index for index, prompt in enumerate(dict.fromkeys(pairs.prompts))}
    clusters = torch.tensor([prompt_ids[p] for p in pairs.prompts])[pairs.indices[:, 0]][decided]
    characters = torch.tensor([float(len(reply)) for reply in pairs.replies])
    model, longer = (
        credit(pairs.margins(scores), pairs.first_wins)[decided]
        for scores in (as_tensor(scored), characters)
    )
    accuracy, low, high = share_interval(model, clusters)
    _, lead_low, lead_high = clustered_interval(model - longer, clusters)
    return {
        "held_out_pairs": len(model),
        "accuracy": accuracy,
        "accuracy_low": low,
        "accuracy_high": high,
        "longer_wins": longer.mean().item(),
        "lead_low": lead_low,
        "lead_high": lead_high,
        # Where the shorter reply usually wins, beating "longer wins" would prove nothing.
        "beats_baseline": lead_low > 0 and low > 0.5,
    }
