"""A transformer's forward pass on packed tokens: [tokens, features], with no batch axis."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from overopt.pipeline.models.blocks import run_in
from overopt.pipeline.models.fast.architectures import Body, Layer
from overopt.pipeline.models.fast.packing import Packing, Pattern

_ROUNDS_ATTENTION = {"cpu": False, "cuda": True}  # a CPU gains nothing on such small products
# With a mask, CUDA's fused kernels take no shared keys, and the plain one holds every score.
_REPEATS_KEYS = {"cpu": False, "cuda": True}
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def without_cudnn() -> AbstractContextManager[None]:
    """cuDNN's attention builds a plan for each shape, and ours seldom repeat."""
    return sdpa_kernel(_KERNELS)


@dataclass(frozen=True)
class Rotation:
    """Rotary positions, as x cos + (x @ swap) sin. Features that do not turn have cos 1, sin 0."""

    cos: Tensor  # [positions, 1, head size]
    sin: Tensor
    swap: Tensor  # [head size, head size]

    @staticmethod
    def of(body: Body, length: int, device: torch.device) -> "Rotation | None":
        if body.rotary is None:
            return None
        swap = torch.zeros(body.head_size, body.head_size, device=device)
        cos, sin = (t[0, :, None] for t in body.rotary(swap, torch.arange(length).to(device)[None]))
        turning = cos.shape[-1]
        swap[:turning, :turning].diagonal(turning // 2).fill_(1)
        swap[:turning, :turning].diagonal(-turning // 2).fill_(-1)
        rest = (0, body.head_size - turning)
        return Rotation(pad(cos, rest, value=1), pad(sin, rest), swap)

    def at(self, positions: Tensor) -> "Rotation":
        cos, sin = (table.index_select(0, positions) for table in (self.cos, self.sin))
        return Rotation(cos, sin, self.swap)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addcmul(x * self.cos, x @ self.swap, self.sin)


def states(
    body: Body, packing: Packing, keep: Callable[[Tensor, Tensor], None] | None = None
) -> Tensor:
    """The final states of the wanted tokens, row by row. `keep` sees each layer's keys, values."""
    hidden = body.embed(packing.ids, packing.positions)
    rotation = Rotation.of(body, packing.nodes.shape[1], hidden.device)
    rotation = rotation and rotation.at(packing.positions)

    def through(layer: Layer, hidden: Tensor) -> Tensor:
        queries, keys, values = project(layer, hidden, rotation)
        if keep:
            keep(keys, values)
        pattern = packing.every_node
        if layer is body.layers[-1]:
            pattern = packing.wanted
            hidden = hidden.index_select(0, pattern.queries[pattern.real])
        return finish(layer, hidden, _attend_packed(layer, queries, keys, values, pattern))

    for layer in body.layers:
        hidden = run_in(layer.block, partial(through, layer), hidden)
    return body.final_norm(hidden)


def project(
    layer: Layer, hidden: Tensor, rotation: Rotation | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The results are in the precision in which attention is to be worked out."""
    device = hidden.device.type
    with torch.autocast(device, enabled=False) if layer.exact_keys else nullcontext():
        queries, keys, values = layer.project(layer.attention_norm(hidden))
    dtype = values.dtype if _ROUNDS_ATTENTION[device] else torch.float32
    if rotation:
        with torch.autocast(device, enabled=False):
            queries, keys = rotation(queries.float()), rotation(keys.float())
    return queries.to(dtype), keys.to(dtype), values.to(dtype)


def finish(layer: Layer, hidden: Tensor, attended: Tensor) -> Tensor:
    after = hidden + layer.attention_output(attended)
    return after + layer.mlp(layer.mlp_norm(hidden if layer.parallel else after))


def _attend_packed(
    layer: Layer, queries: Tensor, keys: Tensor, values: Tensor, pattern: Pattern
) -> Tensor:
    def groups(of: Tensor, nodes: Tensor, axis: int) -> list[Tensor]:
        shapes = [(len(mask), mask.shape[axis]) for mask in pattern.masks]
        parts = of.index_select(0, nodes).split([rows * width for rows, width in shapes])
        return [p.unflatten(0, s).transpose(1, 2) for p, s in zip(parts, shapes, strict=True)]

    if _REPEATS_KEYS[queries.device.type] and (times := queries.shape[1] // keys.shape[1]) > 1:
        keys, values = (part.repeat_interleave(times, dim=1) for part in (keys, values))
    inputs = zip(
        groups(queries, pattern.queries, 2),
        groups(keys, pattern.keys, 3),
        groups(values, pattern.keys, 3),
        pattern.masks_for(queries.dtype, layer.window),
        strict=True,
    )
    shared_keys = queries.shape[1] != keys.shape[1]
    with torch.autocast(queries.device.type, enabled=False), without_cudnn():
        mixed = [
            scaled_dot_product_attention(q, k, v, mask, scale=layer.scale, enable_gqa=shared_keys)
            for q, k, v, mask in inputs
        ]
    flat = [part.transpose(1, 2).flatten(2).flatten(0, 1) for part in mixed]
    return torch.cat(flat).index_select(0, pattern.real)
