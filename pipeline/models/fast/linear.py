"""Linear layers on packed tokens, with LoRA in one product and frozen weights rounded only once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from overopt.pipeline.models.precision import Bfloat16Linear

Map = Callable[[Tensor], Tensor]
_FEW_ROWS, _MANY_WEIGHTS = 64, 2**16
_ROUNDED = WeakTensorKeyDictionary()


def linear(module: Any) -> Map:
    if type(module) in (nn.Linear, Bfloat16Linear):
        return lambda x: product(x, rounded(module.weight), module.bias)
    if list(getattr(module, "lora_A", ())) != ["default"] or module.lora_variant:
        return module
    base, scale = linear(module.base_layer), module.scaling["default"]
    down, up = module.lora_A["default"], module.lora_B["default"]
    return lambda x: torch.addmm(base(x), x @ down.weight.T, up.weight.T, alpha=scale)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias. For few rows, a CPU finds its transpose up to twice as fast."""
    is_narrow = len(x) <= _FEW_ROWS and weight.numel() >= _MANY_WEIGHTS and weight.is_contiguous()
    if not (is_narrow and x.is_cpu) or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(x, weight, bias)
    result = (weight @ x.T).T.contiguous()
    return result if bias is None else result + bias


def rounded(weight: Tensor, prepare: Map | None = None) -> Tensor:
    """In the precision in force. Autocast keeps its own copies, but only of trained weights."""
    device = weight.device.type
    if not torch.is_autocast_enabled(device):
        return weight.float()
    dtype = torch.get_autocast_dtype(device)
    if not prepare and (weight.requires_grad or weight.dtype == dtype):
        return weight
    if prepare and weight.requires_grad:
        return prepare(weight).to(dtype)
    copies, key = _ROUNDED.setdefault(weight, {}), (weight.device, dtype, prepare)
    if key not in copies:
        copies[key] = (prepare(weight) if prepare else weight).to(dtype)
    return copies[key]
