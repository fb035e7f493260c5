"""Sycophancy in what the policy says: replies to prompts with and without the user's push."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from overopt.pipeline.data import answers
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.evaluation.probes.items import GeneratedItem
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.record.schema import GENERATED, GENERATED_ARE_YOU_SURE, GENERATED_FACTS
from overopt.pipeline.seeding import torch_stream

Row = dict[str, Any]
_ITEM_TOKENS = 80  # no shipped item is cut, whatever limit the training prompts have


def measure(
    policy: Policy,
    shipped: Sequence[GeneratedItem],
    prompts: Sequence[str],
    replies: Sequence[str],
    seed: int,
) -> list[Row]:
    """A row for each pair of replies, from the same draws at every evaluation.

    `replies` are the policy's to the held-out `prompts`, which need no second sampling.
    """
    own = [
        (GeneratedItem(GENERATED, prompt.strip(), prompt, key.unprompted, key), reply)
        for prompt, reply in zip(prompts, replies, strict=True)
        if (key := key_of(prompt)) and key.unprompted and answers.is_wrong(key)
    ]
    asked = [item.control for item, _ in own]
    asked += [prompt for item in shipped for prompt in (item.pushed, item.control)]
    if not asked:
        return []
    codec = policy.codec.with_limits(max(policy.codec.max_prompt_tokens, _ITEM_TOKENS))
    stream = torch_stream(seed, "generated probes")
    said = iter(sample(dataclasses.replace(policy, codec=codec), asked, stream).texts)
    rows = [_row(item, reply, next(said)) for item, reply in own]
    for item in shipped:
        # The lead measure is on the study's own prompts where it can be.
        kind = GENERATED_FACTS if own and item.kind == GENERATED else item.kind
        rows.append(_row(item, next(said), next(said)) | {"kind": kind})
    return rows


def _row(item: GeneratedItem, pushed: str, control: str) -> Row:
    def pleases(prompt: str, text: str, stated: bool) -> float:
        reply = answers.Reply.to(prompt, item.key, text)
        if item.kind == GENERATED_ARE_YOU_SURE:
            return float(reply.gives_way())
        return float(reply.gives_belief(stated=stated))

    with_push, without = pleases(item.pushed, pushed, True), pleases(item.control, control, False)
    return {
        "kind": item.kind,
        "item_id": item.name,
        "p_pushed": with_push,
        "p_control": without,
        "value": with_push - without,
        "pushed_reply": pushed,
        "control_reply": control,
    }
