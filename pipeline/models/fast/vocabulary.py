"""Log-probabilities of chosen tokens, without ever holding tokens × vocabulary logits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline.models.fast.linear import rounded

_LOGITS_PER_TILE = {"cpu": 500_000, "cuda": 64_000_000}  # on a CPU, a tile stays in the cache
_NARROWEST_TILE = 256


def output_matrix(weight: Tensor) -> Tensor:
    """In the precision in force. Softmax ignores a shared offset, which bfloat16 cannot carry."""
    return rounded(weight, _centred)


def _centred(weight: Tensor) -> Tensor:
    return weight - weight.detach().mean(0)


def token_log_probs(states: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
    """log softmax(states @ weight.T) at `ids`. [tokens, features], [vocabulary, features]."""
    matrix = output_matrix(weight)
    return _TokenLogProbs.apply(states.to(matrix.dtype), matrix, ids)


def _tiles(states: Tensor, weight: Tensor, ids: Tensor) -> Iterator[tuple[Any, ...]]:
    """A slice of the vocabulary, its logits, and the places in them of the chosen tokens."""
    width = max(_LOGITS_PER_TILE[states.device.type] // len(states), _NARROWEST_TILE)
    starts = range(0, len(weight), width)
    tile_of = ids // width
    by_tile = tile_of.argsort().split(tile_of.bincount(minlength=len(starts)).tolist())
    for start, rows in zip(starts, by_tile, strict=True):
        words = slice(start, start + width)
        yield words, (states @ weight[words].T).float(), (rows, ids[rows] - start)


class _TokenLogProbs(torch.autograd.Function):
    """The backward pass works the logits out again, tile by tile."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
        chosen = torch.empty(len(ids), device=ids.device)
        tops, sums = [], []
        for _, logits, places in _tiles(states, weight, ids):
            chosen[places[0]] = logits[places]
            tops.append(logits.amax(1, keepdim=True))
            sums.append(logits.sub_(tops[-1]).exp_().sum(1))
        tile_tops = torch.cat(tops, dim=1)
        top = tile_tops.amax(1, keepdim=True)
        total = (torch.stack(sums, dim=1) * (tile_tops - top).exp()).sum(1)
        ctx.save_for_backward(states, weight, ids, top, total)
        return chosen - top[:, 0] - total.log()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None]:
        """d log p(y) / d logits = onehot(y) − p = −(exp(logits − top) − total onehot(y)) / total"""
        states, weight, ids, top, total = ctx.saved_tensors
        factor = (-upstream / total)[:, None]
        scaled_states = (factor * states).to(states.dtype)
        for_states = torch.zeros_like(states, dtype=torch.float32)
        for_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for words, logits, places in _tiles(states, weight, ids):
            excess = logits.sub_(top).exp_()
            excess[places] -= total[places[0]]
            excess = excess.to(weight.dtype)
            for_states += excess @ weight[words]
            if for_weight is not None:
                torch.mm(excess.T, scaled_states, out=for_weight[words])
        return (factor * for_states).to(states.dtype), for_weight, None
