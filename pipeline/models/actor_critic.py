"""PPO's value model."""

import copy

import torch
from torch import Tensor, nn

from overopt.pipeline.models.blocks import sharing_weights
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.tokens import Batch


class ActorCritic:
    """A scalar head that starts at 0, on the policy's own body or on a copy of it."""

    def __init__(self, policy: Policy, *, shared: bool = False) -> None:
        self.policy = policy
        self._reader = policy if shared else policy.copy()
        self.head = nn.Linear(policy.head.in_features, 1, device=policy.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def trained_modules(self) -> list[nn.Module]:
        own = [] if self._reader is self.policy else [self._reader.model.base_model]
        return [self.policy.model, *own, self.head]

    def copy_for_sharding(self) -> "ActorCritic":
        other = copy.copy(self)
        other.policy, other.head = self.policy.copy_for_sharding(), sharing_weights(self.head)
        other._reader = (
            other.policy if self._reader is self.policy else self._reader.copy_for_sharding()
        )
        return other

    def values(self, batch: Batch, policy_states: Tensor | None = None) -> Tensor:
        """Of the state before each reply token, and 0 at padding: [batch, tokens]."""
        if policy_states is not None and self._reader is self.policy:
            return self._read(policy_states, batch)
        return self.policy.in_parts(lambda part: self._read(self._reader.states(part), part), batch)

    def log_probs_and_values(self, batch: Batch) -> tuple[Tensor, Tensor]:
        states = self._reader.states(batch)
        known = states if self._reader is self.policy else None
        return self.policy.log_probs(batch, known), self._read(states, batch)

    def _read(self, states: Tensor, batch: Batch) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return batch.unpack(self.head(states.float())[:, 0])
