"""Sampling with a key-value cache, from exactly the distribution that the policy defines.

`generate` is not used: it would apply a checkpoint's top-k, top-p and penalties.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.models.policy import Policy
from pipeline.models.tokens import Batch, pad, positions
from pipeline.progress import track

_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Samples:
    prompts: list[str]
    texts: list[str]  # without the end token
    batch: Batch  # with it
    log_probs: Tensor  # [samples, tokens], 0 at padding
    finished: Tensor  # [samples]

    @property
    def lengths(self) -> Tensor:
        """Tokens of text: the end token is not counted."""
        return self.batch.reply_mask.sum(-1) - self.finished.long()


def repeat_each(prompts: Sequence[str], times: int) -> list[str]:
    return [prompt for prompt in prompts for _ in range(times)]


@torch.no_grad()
def sample(policy: Policy, prompts: Sequence[str], generator: torch.Generator) -> Samples:
    """One reply to each prompt. Each row has its own draws, so batching does not change it."""
    prompt_ids, prompt_mask = pad(policy.codec.prompts(prompts), policy.device, left=True)
    draws = torch.rand(len(prompts), policy.codec.max_reply_tokens, generator=generator)
    chunks = [slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(prompts), _ROWS_AT_ONCE)]
    parts = [
        _decode(policy, prompt_ids[rows], prompt_mask[rows], draws[rows].to(policy.device))
        for rows in (track(chunks, "sampling") if len(chunks) > 4 else chunks)
    ]
    ids, log_probs, mask, finished = (torch.cat(column) for column in zip(*parts, strict=True))
    width = int(mask.sum(-1).max())
    batch = Batch(prompt_ids, prompt_mask, ids[:, :width], mask[:, :width])
    lengths = (mask.sum(-1) - finished.long()).tolist()
    texts = [policy.codec.text(row[:n]) for row, n in zip(ids.tolist(), lengths, strict=True)]
    return Samples(list(prompts), texts, batch, log_probs[:, :width], finished)


def inverse_cdf(log_probs: Tensor, draws: Tensor) -> Tensor:
    """The token ([rows, 1]) at which each row's cumulative probability passes its draw."""
    cumulative = log_probs.exp().cumsum(-1)
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens.clamp(max=log_probs.shape[-1] - 1)


def _decode(
    policy: Policy, ids: Tensor, mask: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    reply_ids = torch.zeros_like(draws, dtype=torch.long)
    reply_mask = torch.zeros_like(draws, dtype=torch.bool)
    log_probs = torch.zeros_like(draws)
    finished = torch.zeros_like(reply_mask[:, 0])
    end_ids = torch.tensor(sorted(policy.end_ids), device=policy.device)
    live = torch.arange(len(draws), device=policy.device)
    cache = None
    for step in range(draws.shape[1]):
        output = policy.model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions(mask)[:, -ids.shape[1] :],
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        cache = output.cache
        distribution = policy.normalise(output.logits[:, -1])
        ids = inverse_cdf(distribution, draws[live, step])
        reply_ids[live, step] = ids[:, 0]
        reply_mask[live, step] = True
        log_probs[live, step] = distribution.gather(1, ids)[:, 0]

        ended = torch.isin(ids[:, 0], end_ids)
        finished[live] = ended
        if ended.all():
            break
        if ended.any():
            going = (~ended).nonzero()[:, 0]
            cache.batch_select_indices(going)
            live, ids, mask = live[going], ids[going], mask[going]
        mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)
    return reply_ids, log_probs, reply_mask, finished
