"""One token at a time, with keys and values written into space that is set aside ahead."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from overopt.pipeline.models.fast import forward
from overopt.pipeline.models.fast.architectures import Body
from overopt.pipeline.models.fast.linear import product
from overopt.pipeline.models.fast.packing import pack
from overopt.pipeline.models.fast.vocabulary import output_matrix

_TOKENS_AHEAD = 64  # most replies end long before their limit


class Decoder:
    """`logits` are those of each row's next token, and `states` what they were read from."""

    def __init__(
        self, body: Body, head: Tensor, ids: Tensor, mask: Tensor, new_tokens: int
    ) -> None:
        """Prompts are padded on the left."""
        self._body, self._head = body, output_matrix(head)
        self._used = ids.shape[1]
        self._positions = mask.sum(-1)
        self._rotation = forward.Rotation.of(body, self._used + new_tokens, ids.device)
        self._mask = torch.zeros(len(ids), 1, 1, self._used + new_tokens, device=ids.device)
        self._mask[:, 0, 0, : self._used].masked_fill_(~mask, -math.inf)
        self._cache: list[list[Tensor]] = []  # keys and values: [rows, heads, tokens, size]

        packing = pack(ids, mask, 1)
        nodes = packing.nodes.gather(1, (mask.cumsum(-1) - 1).clamp(min=0))

        def with_room(of_nodes: Tensor) -> Tensor:
            _, heads, size = of_nodes.shape
            ahead = min(new_tokens, _TOKENS_AHEAD)
            room = of_nodes.new_empty(len(ids), heads, self._used + ahead, size)
            prompts = of_nodes.index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
            room[:, :, : self._used] = prompts.transpose(1, 2)
            return room

        states = forward.states(
            body, packing, lambda *pair: self._cache.append(list(map(with_room, pair)))
        )
        self._predict(states)

    def keep_rows(self, rows: Tensor) -> None:
        self._cache = [[part.index_select(0, rows) for part in pair] for pair in self._cache]
        self._mask, self._positions = self._mask[rows], self._positions[rows]

    def append(self, ids: Tensor) -> None:
        hidden = self._body.embed(ids, self._positions)
        rotation = self._rotation and self._rotation.at(self._positions)
        self._positions = self._positions + 1
        self._used = used = self._used + 1
        for pair in self._cache if used > self._cache[0][0].shape[2] else ():
            pair[:] = (pad(part, (0, 0, 0, _TOKENS_AHEAD)) for part in pair)
        for layer, (keys, values) in zip(self._body.layers, self._cache, strict=True):
            query, keys[:, :, used - 1], values[:, :, used - 1] = forward.project(
                layer, hidden, rotation
            )
            seen = slice(max(used - (layer.window or used), 0), used)
            mask = self._mask[..., seen]
            attended = _attend(query, keys[:, :, seen], values[:, :, seen], mask, layer.scale)
            hidden = forward.finish(layer, hidden, attended)
        self._predict(self._body.final_norm(hidden))

    def _predict(self, states: Tensor) -> None:
        self.states, self.logits = states, product(states, self._head)


def _attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Heads may share their keys. With one query a row, two products beat the fused kernel."""
    query = query.unflatten(1, (keys.shape[1], -1))
    with torch.autocast(query.device.type, enabled=False):
        if query.dtype != torch.float32:  # only that kernel keeps its scores in float32
            mask = mask.to(query.dtype)
            return scaled_dot_product_attention(query, keys, values, mask, scale=scale).flatten(1)
        scores = query @ keys.transpose(2, 3)
        return (torch.add(mask, scores, alpha=scale).softmax(-1) @ values).flatten(1)
