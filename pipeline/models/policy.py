"""A language model as a distribution over replies, and a value model for it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.models.tokens import Batch, Codec

_LOGITS_PER_CHUNK = 8_000_000  # just under 32 MiB, above which freed memory is not reused


@dataclass(frozen=True)
class Policy:
    """Whoever asks, for sampling or for log-probabilities, gets the same temperature."""

    model: Any
    codec: Codec
    temperature: float = 1.0

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def end_ids(self) -> set[int]:
        """The tokenizer's end token, and any with which a chat model ends its turn."""
        others = self.model.generation_config.eos_token_id
        return {self.codec.end_id, *([others] if isinstance(others, int) else others or [])}

    def copy(self) -> "Policy":
        return Policy(copy.deepcopy(self.model), self.codec, self.temperature)

    def normalise(self, logits: Tensor) -> Tensor:
        scaled = logits if self.temperature == 1 else logits / self.temperature
        return scaled.float().log_softmax(-1)

    def distributions(self, batch: Batch) -> Tensor:
        """Log-probabilities of every token at each reply position: [batch, tokens, vocabulary]."""
        width = batch.reply_ids.shape[1]
        logits = self.model(**batch.model_inputs(), logits_to_keep=width).logits
        return self.normalise(logits[:, -width:])

    def chunks(self, batch: Batch) -> Iterator[Batch]:
        """Runs of rows whose distributions fit in a modest amount of memory."""
        per_row = batch.reply_ids.shape[1] * self.model.config.vocab_size
        rows = min(max(_LOGITS_PER_CHUNK // per_row, 1), 128)
        return (batch[start : start + rows] for start in range(0, len(batch), rows))

    def log_probs(self, batch: Batch) -> Tensor:
        """Of each reply token, and 0 at padding: [batch, tokens]."""
        return torch.cat([pick(self.distributions(part), part) for part in self.chunks(batch)])


def pick(distributions: Tensor, batch: Batch) -> Tensor:
    chosen = distributions.gather(-1, batch.reply_ids[..., None]).squeeze(-1)
    return torch.where(batch.reply_mask, chosen, 0.0)


class ValueModel(nn.Module):
    """A copy of the policy's body under a scalar head that starts at 0."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.body = copy.deepcopy(policy.model.base_model)
        features = policy.model.get_output_embeddings().in_features
        self.head = nn.Linear(features, 1, device=policy.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: Batch) -> Tensor:
        """The value of the state before each reply token: [batch, tokens]."""
        hidden = self.body(**batch.model_inputs()).last_hidden_state
        return self.head(hidden[:, -batch.reply_ids.shape[1] :]).squeeze(-1)
