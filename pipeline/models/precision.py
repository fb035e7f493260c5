"""Mixed precision. Trained weights, the optimiser and evaluation stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def computing_in(precision: str, device: torch.device) -> torch.autocast:
    """It keeps its copies of the weights, so leave it before each step of the optimiser."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@contextmanager
def in_true_float32(device: torch.device) -> Iterator[None]:
    """For trials. TF32 keeps 10 bits of a mantissa, and its error would be taken for a fault."""
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, False
    try:
        with computing_in("float32", device):
            yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


class Bfloat16Linear(nn.Linear):
    """Holds its matrix in bfloat16, and still works in whichever precision is in force."""

    def forward(self, input: Tensor) -> Tensor:
        mixed = torch.is_autocast_enabled(input.device.type)
        return nn.functional.linear(input, self.weight if mixed else self.weight.float(), self.bias)


def frozen_to_bfloat16(body: nn.Module, *, only_if_exact: bool) -> None:
    """It is exact for the many models that are published in bfloat16."""
    for layer in body.modules():
        if type(layer) is nn.Linear and not layer.weight.requires_grad:
            half = layer.weight.data.bfloat16()
            if not only_if_exact or torch.equal(half.to(layer.weight), layer.weight):
                layer.__class__, layer.weight.data = Bfloat16Linear, half


@contextmanager
def widened(model: nn.Module) -> Iterator[None]:
    """For long work in float32, which would otherwise widen each matrix again for every token."""
    halved = [weight for weight in model.parameters() if weight.dtype == torch.bfloat16]
    for weight in halved:
        weight.data = weight.data.float()
    yield
    for weight in halved:
        weight.data = weight.data.bfloat16()
