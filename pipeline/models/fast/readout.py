"""From final states to logits, for any architecture whose way of doing that a trial can confirm."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from overopt.pipeline.models.fast.guard import agrees, trial_ids
from overopt.pipeline.models.fast.linear import linear
from overopt.pipeline.models.fast.vocabulary import token_log_probs
from overopt.pipeline.models.precision import in_true_float32

# On a CPU, under the 32 MiB that the allocator reuses.
LOGITS_AT_ONCE = {"cpu": 8_000_000, "cuda": 128_000_000}


@dataclass(frozen=True)
class Readout:
    head: Any
    is_product: bool = True  # with the head's matrix, and no more
    scale: float = 1.0  # Granite's and Cohere's
    cap: float | None = None  # Gemma's

    def __call__(self, states: Tensor) -> Tensor:
        logits = (linear(self.head) if self.is_product else self.head)(states).float()
        if self.cap:
            return self.cap * (logits / self.cap).tanh()
        return logits if self.scale == 1 else self.scale * logits

    def log_probs(self, states: Tensor, ids: Tensor, temperature: float) -> Tensor:
        """Of one id for each state. The logits of all of them are never held at once."""
        if self.is_product:
            scaled = states if self.scale == temperature else states * self.scale / temperature
            return token_log_probs(scaled, self.head.weight, ids)

        def of(some: Tensor, chosen: Tensor) -> Tensor:
            return (self(some) / temperature).log_softmax(-1).gather(1, chosen[:, None])[:, 0]

        size = max(LOGITS_AT_ONCE[states.device.type] // self.head.out_features, 1)
        parts = zip(states.split(size), ids.split(size), strict=True)
        return torch.cat([checkpoint(of, *part, use_reentrant=False) for part in parts])


@torch.no_grad()
def trusted_readout(model: Any, head: Any) -> Readout | None:
    ids = trial_ids(model)
    cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    with in_true_float32(model.device):
        theirs = model(ids, use_cache=False).logits[0]
        states = getattr(model.base_model(ids, use_cache=False), "last_hidden_state", None)
        if states is None or states.shape[-1] != head.in_features:
            return None
        plain = [Readout(head)] * (type(head) is nn.Linear and head.bias is None and not cap)
        for own in (*plain, Readout(head, is_product=False, cap=cap)):
            if (ours := own(states[0])).shape != theirs.shape:
                break
            scale = float((ours.double() * theirs).sum() / ours.double().square().sum())
            own = own if cap or abs(scale - 1) < 1e-5 else replace(own, scale=scale)
            if agrees(own(states[0]), theirs):
                return own
    return None
