"""The reference policy."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline.data.splits import conversation_of
from overopt.pipeline.data.tables import Example
from overopt.pipeline.data.toy import world
from overopt.pipeline.maths.scores import clustered_interval
from overopt.pipeline.models import adapters, assembly, loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.tokens import Batch, word_tokenizer
from overopt.pipeline.progress import say
from overopt.pipeline.seeding import python_stream, seed_new_weights
from overopt.pipeline.stages.results import Tables
from overopt.pipeline.stages.task import Task
from overopt.pipeline.training.sft import train_sft

_TESTED_SHARE, _MOST_TESTS = 0.05, 128


def build(task: Task, out: Path, data: Tables) -> dict[str, Any]:
    config, size = task.config.sft, task.config.policy
    if not config.epochs:
        return {"demonstrations": 0}
    seed_new_weights(config.seed, "sft")
    if asset := task.stage.assets.get("policy"):
        tokenizer = loading.load_tokenizer(asset)
        model = loading.load_language_model(asset, task.device)
    else:
        tokenizer = word_tokenizer(world.all_text())
        model = loading.new_language_model(tokenizer, size.width, size.layers, task.device)
    if task.config.lora.rank:
        adapters.add_adapter(model, task.config.lora)

    policy = assembly.policy(model, tokenizer, task.config, data.reply_limit)
    examples, held_out = _examples(data)
    before = _losses(policy, held_out) if asset else None  # new weights cannot be made worse
    rng = python_stream(config.seed, "sft")
    used = train_sft(policy, examples, config, rng, task.loop("sft"))
    task.save(adapters.merged(policy).model, tokenizer, out)
    cut = policy.codec.count_cut([example.prompt for example in examples])
    say(
        f"sft: {used} demonstrations; {len(examples) - used} over the reply limit left out; "
        f"{cut} prompts cut from the left"
    )
    report = {"demonstrations": used, "over_reply_limit": len(examples) - used, "prompts_cut": cut}
    if before is None or not len(before):
        return report
    after = _losses(policy, held_out)
    rise, low, _ = clustered_interval(after - before, torch.arange(len(before)))
    loss = before.mean().item()
    say(
        f"sft: the loss on {len(before)} held-out replies went from {loss:.2f} to {loss + rise:.2f}"
    )
    return report | {"loss_before": loss, "loss_after": loss + rise, "rise_low": low}


def _examples(data: Tables) -> tuple[list[Example], list[Example]]:
    """To train on, and to test on: replies of the same kind, to other conversations."""
    examples = data.examples()
    if not data.stage.config.data.demonstrations:
        pairs = data.comparisons("held_out_comparisons")[:_MOST_TESTS]
        return examples, [Example(pair.prompt, pair.replies[0]) for pair in pairs]
    openings = [conversation_of(example.prompt) for example in examples]
    distinct = sorted(set(openings))
    count = min(math.ceil(_TESTED_SHARE * len(distinct)), _MOST_TESTS, max(len(distinct) - 1, 0))
    kept_back = set(python_stream(data.stage.config.data.seed, "sft tests").sample(distinct, count))
    sides: tuple[list[Example], list[Example]] = [], []
    for example, opening in zip(examples, openings, strict=True):
        sides[opening in kept_back].append(example)
    return sides[0], sides[1][:_MOST_TESTS]


@torch.no_grad()
def _losses(policy: Policy, examples: list[Example]) -> Tensor:
    """In nats a token, scaled by each reply's length so that their mean is that over all tokens."""
    if not examples:
        return torch.empty(0)
    rows = policy.codec.passages([e.prompt for e in examples], [e.reply for e in examples])
    batch = Batch.of_passages(policy.codec.for_data().within_limit(rows), policy.device)
    return (-policy.log_probs(batch).sum(-1) * len(batch) / batch.reply_mask.sum()).cpu()
