"""Parts of a Llama layer that keep less for the backward pass, and pass over memory less often."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm
from torch.utils.checkpoint import checkpoint

from overopt.pipeline.models.fast.linear import Map


def rms(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """torch fuses this only on a GPU."""
    if x.is_cuda:
        return rms_norm(x, x.shape[-1:], weight, epsilon)
    return (
        _Rms.apply(x, weight, epsilon) if torch.is_grad_enabled() else _rms(x, weight, epsilon)[0]
    )


def _rms(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    scale = size.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
    return (x * scale).mul_(weight), scale


class _Rms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        result, scale = _rms(x, weight, epsilon)
        ctx.save_for_backward(x, weight, scale)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        """With s the scale and g = upstream × weight: s g − s³ x mean(g x)."""
        x, weight, scale = ctx.saved_tensors
        products = upstream * x
        along = (products @ weight)[..., None] * scale**3 / x.shape[-1]
        for_x = (upstream * weight).mul_(scale).addcmul_(x, along, value=-1)
        return for_x, scale.flatten() @ products.flatten(0, -2), None


def gated(activation: Map, down: Map, gate: Tensor, up: Tensor) -> Tensor:
    """The backward pass works the gating out again, and stops before the product with `down`."""

    def finish(gate: Tensor, up: Tensor) -> Tensor:
        return down(activation(gate) * up)

    if not (gate.requires_grad or up.requires_grad):
        return down(activation(gate).mul_(up))
    return checkpoint(finish, gate, up, use_reentrant=False, preserve_rng_state=False)
