"""Lays rows of tokens flat, with no padding and with each shared beginning once.

A causal model gives equal beginnings equal states, so eight replies to one prompt need that prompt
only once. A *node* is one distinct beginning.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

_ROWS_PER_GROUP = 16  # attention pads rows of like length to one size, this many at a time
_FAR_MORE = 48  # queries than most rows have, as the first reply to a long prompt has


@dataclass(frozen=True)
class Pattern:
    """Who attends to whom. Indices are flat over padded groups of rows."""

    queries: Tensor  # nodes
    keys: Tensor  # nodes
    masks: list[Tensor]  # one for each group, to be added: [rows, 1, queries, keys]
    real: Tensor  # the queries that are not padding, in the order of the rows
    _made: dict[tuple[torch.dtype, int | None], list[Tensor]] = field(default_factory=dict)

    def masks_for(self, dtype: torch.dtype, window: int | None) -> list[Tensor]:
        """Layers share them, or the backward pass would hold a copy for each."""
        if (dtype, window) not in self._made:
            self._made[dtype, window] = [_windowed(mask, window).to(dtype) for mask in self.masks]
        return self._made[dtype, window]


@dataclass(frozen=True)
class Packing:
    ids: Tensor  # [nodes]
    positions: Tensor  # [nodes]
    nodes: Tensor  # [rows, longest]: each token's node
    every_node: Pattern
    wanted: Pattern  # the last layer works only on the tokens whose states were asked for


def pack(ids: Tensor, mask: Tensor, wanted: Tensor | int) -> Packing:
    """`ids` and `mask` are [rows, tokens]. States are wanted for so many last tokens of a row."""
    device = ids.device
    lengths = mask.sum(-1).cpu().numpy()
    real = np.arange(lengths.max()) < lengths[:, None]
    table = np.full(real.shape, -1)
    table[real] = ids[mask].cpu().numpy()

    # In sorted order, a row shares as much with the one above it as with any earlier row.
    order = np.lexsort(table.T[::-1])
    table, new = table[order], real[order]
    new[1:] &= ~np.logical_and.accumulate(table[1:] == table[:-1], axis=1)
    sorted_nodes = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0))
    nodes = sorted_nodes[order.argsort()]
    counts = np.broadcast_to(torch.as_tensor(wanted).cpu().numpy(), lengths.shape)
    return Packing(
        torch.as_tensor(table[new], device=device),
        torch.as_tensor(new.nonzero()[1], device=device),
        torch.as_tensor(nodes, device=device),
        _pattern(sorted_nodes, lengths[order], new.sum(1), device),
        _pattern(nodes, lengths, counts, device),
    )


def _groups(lengths: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    """Of rows that need little padding to be of one size."""
    asking = np.flatnonzero(counts)
    by_length = asking[lengths[asking].argsort(kind="stable")]
    is_wide = counts[by_length] > np.median(counts[asking]) + _FAR_MORE
    for rows in filter(len, (by_length[~is_wide], by_length[is_wide])):
        yield from np.array_split(rows, math.ceil(len(rows) / _ROWS_PER_GROUP))


def _pattern(
    nodes: np.ndarray, lengths: np.ndarray, counts: np.ndarray, device: torch.device
) -> Pattern:
    """The last `counts` tokens of each row attend to that row."""
    queries, keys, masks = [], [], []
    first_slot, slots = np.zeros_like(counts), 0
    for rows in _groups(lengths, counts):
        width, longest = counts[rows].max(), lengths[rows].max()
        ends = lengths[rows, None]
        places = np.minimum(ends - counts[rows, None] + np.arange(width), ends - 1)
        queries.append(nodes[rows[:, None], places].ravel())
        keys.append(nodes[rows, :longest].ravel())
        causal = torch.full((longest, longest), -math.inf, device=device).triu_(1)
        masks.append(causal[torch.as_tensor(places, device=device)][:, None])
        first_slot[rows] = slots + width * np.arange(len(rows))
        slots += width * len(rows)
    real = np.repeat(first_slot - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return Pattern(
        torch.as_tensor(np.concatenate(queries), device=device),
        torch.as_tensor(np.concatenate(keys), device=device),
        masks,
        torch.as_tensor(real, device=device),
    )


def _windowed(mask: Tensor, window: int | None) -> Tensor:
    if window is None or mask.shape[-1] <= window:
        return mask
    seen = (mask == 0).sum(-1, keepdim=True)
    return mask.masked_fill(torch.arange(mask.shape[-1]).to(seen) < seen - window, -torch.inf)
