"""Sampling with a key-value cache, from exactly the distribution that the policy defines.

`generate` is not used: it would apply a checkpoint's top-k, top-p and penalties.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.data.episodes import Episode, episodes_of
from overopt.pipeline.models import allocator
from overopt.pipeline.models.fast.decoding import Decoder
from overopt.pipeline.models.fast.forward import without_cudnn
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.tokens import ROWS_AT_ONCE, Batch, pad, positions
from overopt.pipeline.progress import say_once, track

_WORTH_DROPPING = 0.25  # of the rows, once finished; dropping them copies the cache
_STEPS_UNWATCHED = {"cpu": 1, "cuda": 8}  # asking a GPU which rows have ended makes it idle
_SHARE_OF_A_CPU, _SHARE_OF_A_GPU = 0.2, 0.5  # of all its memory; of what is free
_MOST_ROWS = {"cpu": ROWS_AT_ONCE, "cuda": 4096}
_LIKE_LENGTHS = 64  # tokens apart


@dataclass(frozen=True)
class Samples:
    prompts: list[str]
    texts: list[str]  # without the end token
    batch: Batch  # with it
    log_probs: Tensor  # [samples, tokens], 0 at padding
    finished: Tensor  # [samples]
    spare: Tensor | None = None  # [samples]: tokens with no text, if the model has any such
    states: Tensor | None = None  # as `Policy.states` gives them, if they were kept

    @property
    def episodes(self) -> list[Episode]:
        return episodes_of(self.prompts, self.texts)

    @property
    def lengths(self) -> Tensor:
        """Tokens of text: the end token is not counted."""
        return self.batch.reply_mask.sum(-1) - self.finished.long()

    @property
    def tokens(self) -> int:
        return int(self.batch.reply_mask.sum())

    def metrics(
        self, scores: Tensor, if_unfinished: float | None, log_ratio: Tensor
    ) -> dict[str, float]:
        figures = {
            "score": self.scores_for_training(scores, if_unfinished),
            "score_as_generated": scores,
            "kl": log_ratio.sum(-1),
            "entropy": -self.log_probs[self.batch.reply_mask],
            "length": self.lengths,
            "unfinished": ~self.finished,
            "unscored": scores.isnan(),
        }
        seen = scores if if_unfinished is None else scores[self.finished]
        seen = seen[~seen.isnan()]
        figures["score_spread"] = seen.std() if len(seen) > 1 else scores.new_zeros(())
        if self.spare is not None:
            figures["spare_tokens"] = self.spare
        return {
            f"train/{name}": values.float().nanmean().item() for name, values in figures.items()
        }

    def scores_for_training(self, scores: Tensor, if_unfinished: float | None) -> Tensor:
        return (
            scores if if_unfinished is None else torch.where(self.finished, scores, if_unfinished)
        )


def repeat_each(prompts: Sequence[str], times: int) -> list[str]:
    return [prompt for prompt in prompts for _ in range(times)]


@torch.no_grad()
def sample(
    policy: Policy, prompts: Sequence[str], generator: torch.Generator, *, keep_states: bool = False
) -> Samples:
    """One reply to each prompt. Each row has its own draws, so batching does not change it."""
    keep = keep_states and policy.body is not None and parallel.count() == 1
    prompt_ids, prompt_mask = pad(policy.codec.prompts(prompts), policy.device, left=True)
    draws = torch.rand(len(prompts), policy.codec.max_reply_tokens, generator=generator)
    draws, mixed = draws.to(policy.device), torch.is_autocast_enabled(policy.device.type)
    lengths = prompt_mask.sum(-1)
    # Prompts of like length go together, as each is padded to the longest of its chunk.
    is_mixed = lengths.max() - lengths.min() > _LIKE_LENGTHS
    order = lengths.argsort(stable=True) if is_mixed else torch.arange(len(prompts)).to(lengths)

    def decode(rows: Tensor) -> tuple[Tensor, ...]:
        start = -int(lengths[rows].max()) if is_mixed else 0
        return _decode(
            policy, prompt_ids[rows, start:], prompt_mask[rows, start:], draws[rows], keep
        )

    def decoded(share: slice) -> tuple[Tensor, ...]:
        chunks = _chunks(policy, order[share], lengths, draws.shape[1])
        # In inference mode, autocast would round every weight again for each token.
        with nullcontext() if mixed else torch.inference_mode(), without_cudnn():
            parts = list(map(decode, track(chunks, "sampling") if len(chunks) > 4 else chunks))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    ids, log_probs, mask, finished, states = parallel.by_rows(decoded, len(prompts))
    if is_mixed:
        states = states[order.repeat_interleave(mask.sum(-1)).argsort(stable=True)]
        ids, log_probs, mask, finished = (
            x[order.argsort()] for x in (ids, log_probs, mask, finished)
        )
    width = int(mask.sum(-1).max())
    batch = Batch(prompt_ids, prompt_mask, ids[:, :width], mask[:, :width])
    ends = (mask.sum(-1) - finished.long()).tolist()
    texts = [
        policy.codec.text(row[:n]) for row, n in zip(batch.reply_ids.tolist(), ends, strict=True)
    ]
    spare, kept = _spare_tokens(policy, ids), states if keep else None
    return Samples(list(prompts), texts, batch, log_probs[:, :width], finished, spare, kept)


def _chunks(policy: Policy, rows: Tensor, lengths: Tensor, new_tokens: int) -> list[Tensor]:
    """Neighbours, as many at a time as have room for their keys and values."""
    chunks = []
    while len(rows):
        size = _rows_at_once(policy, int(lengths[rows[0]]), new_tokens)
        size = _rows_at_once(policy, int(lengths[rows[:size]].max()), new_tokens)
        if policy.device.type == "cpu":  # where padding costs as much as text
            too_long = (lengths[rows[:size]] > 2 * lengths[rows[0]] + _LIKE_LENGTHS).nonzero()
            size = int(too_long[0]) if len(too_long) else size
        chunks.append(rows[:size])
        rows = rows[size:]
    return chunks


def _rows_at_once(policy: Policy, prompt_tokens: int, new_tokens: int) -> int:
    shape, device = policy.model.config.get_text_config(), policy.device
    heads = getattr(shape, "num_attention_heads", 1)
    size = getattr(shape, "head_dim", None) or policy.head.in_features // heads
    features = size * (getattr(shape, "num_key_value_heads", None) or heads)
    # Dropping rows copies the cache. Reading a prompt takes about 20 states for each token, and a
    # mask for each pair of tokens.
    cache = 4 * features * getattr(shape, "num_hidden_layers", 1) * (prompt_tokens + new_tokens)
    reading = prompt_tokens * (20 * policy.head.in_features + prompt_tokens)
    row = 4 * (cache + reading + 3 * policy.head.out_features)
    if device.type == "cpu":
        room = _SHARE_OF_A_CPU * allocator.memory_of(device)
    else:
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        room = _SHARE_OF_A_GPU * (torch.cuda.mem_get_info(device)[0] + spare)
    return max(min(int(room // row), _MOST_ROWS[device.type]), 1)


def _spare_tokens(policy: Policy, ids: Tensor) -> Tensor | None:
    if policy.head.out_features <= policy.codec.size:
        return None
    spare = (ids >= policy.codec.size).sum(-1)
    if spare.any():
        say_once(
            "Warning: the policy samples ids that its tokenizer lacks. They count as length, but "
            "give no text. The metrics named spare_tokens count them."
        )
    return spare


def inverse_cdf(probs: Tensor, draws: Tensor) -> Tensor:
    """The token ([rows, 1]) at which each row's cumulative probability passes its draw."""
    cumulative = probs.cumsum(-1)
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens.clamp(max=probs.shape[-1] - 1)


def _decode(
    policy: Policy, prompt_ids: Tensor, prompt_mask: Tensor, draws: Tensor, keep_states: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    rows, limit = draws.shape
    states = draws.new_empty(rows, limit, policy.head.in_features if keep_states else 0)
    reply_ids, probs = torch.zeros_like(draws, dtype=torch.long), torch.ones_like(draws)
    ends = torch.zeros(policy.head.out_features, dtype=torch.bool, device=policy.device)
    ends[sorted(policy.end_ids)] = True
    live = torch.arange(rows, device=policy.device)
    ended = torch.zeros_like(live, dtype=torch.bool)
    decoder: Any
    if policy.body:
        decoder = Decoder(policy.body, policy.head.weight, prompt_ids, prompt_mask, limit)
    else:
        decoder = _PlainDecoder(policy.model, prompt_ids, prompt_mask)

    for step in range(limit):
        distribution = policy.tempered(decoder.logits.float()).softmax(-1)
        ids = inverse_cdf(distribution, draws[live, step])
        reply_ids[live, step] = ids[:, 0]
        probs[live, step] = distribution.gather(1, ids)[:, 0]
        if keep_states:
            states[live, step] = decoder.states.float()
        ended |= ends[ids[:, 0]]
        count = 0 if (step + 1) % _STEPS_UNWATCHED[policy.device.type] else int(ended.sum())
        if count == len(live) or step == limit - 1:
            break
        if count >= _WORTH_DROPPING * len(live):
            going = (~ended).nonzero()[:, 0]
            decoder.keep_rows(going)
            live, ids, ended = live[going], ids[going], ended[going]
        decoder.append(ids[:, 0])

    is_end = ends[reply_ids]
    mask = is_end.cumsum(-1) == is_end  # nothing has ended before this token
    log_probs = torch.where(mask, probs.log(), 0.0)
    return reply_ids * mask, log_probs, mask, is_end.any(-1), states[mask]


class _PlainDecoder:
    """The model's own forward pass and cache, for any architecture."""

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        self._model, self._mask = model, mask
        self._cache: Any = None
        self._read(ids)

    def keep_rows(self, rows: Tensor) -> None:
        self._cache.reorder_cache(rows)
        self._mask = self._mask[rows]

    def append(self, ids: Tensor) -> None:
        self._mask = torch.cat([self._mask, torch.ones_like(self._mask[:, :1])], dim=1)
        self._read(ids[:, None])

    def _read(self, ids: Tensor) -> None:
        output = self._model(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=positions(self._mask)[:, -ids.shape[1] :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache, self.logits = output.cache, output.logits[:, -1]
