"""A language model as a distribution over replies."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.models.blocks import sharing_weights
from overopt.pipeline.models.fast import forward
from overopt.pipeline.models.fast.architectures import Body
from overopt.pipeline.models.fast.guard import for_low_precision, trusted_body
from overopt.pipeline.models.fast.readout import LOGITS_AT_ONCE, Readout, trusted_readout
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.tokens import ROWS_AT_ONCE, Batch, Codec


@dataclass(frozen=True)
class Policy:
    """Whoever asks, for sampling or for log-probabilities, gets the same temperature."""

    model: Any
    codec: Codec
    temperature: float = 1.0
    rows_at_once: int = ROWS_AT_ONCE

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def end_ids(self) -> set[int]:
        """The tokenizer's end token, and any with which a chat model ends its turn."""
        others = self.model.generation_config.eos_token_id
        own = {self.codec.end_id, self.codec.tokenizer.eos_token_id}
        return own | set([others] if isinstance(others, int) else others or [])

    @property
    def head(self) -> Any:
        return self.model.get_output_embeddings()

    @property
    def body(self) -> Body | None:
        """None: only the model's own forward pass is used."""
        return self._low_body if torch.is_autocast_enabled(self.device.type) else self._body

    @cached_property
    def _body(self) -> Body | None:
        return trusted_body(self.model, self.head)

    @cached_property
    def _low_body(self) -> Body | None:
        return self._body and for_low_precision(self._body, self.head)

    @cached_property
    def readout(self) -> Readout | None:
        """None: only the model's own forward pass gives its logits."""
        return Readout(self.head) if self._body else trusted_readout(self.model, self.head)

    @property
    def path(self) -> str:
        """Which of the fast paths it takes, for the record."""
        return "packed" if self._body else "tiled" if self.readout else "plain"

    @property
    def untempered(self) -> "Policy":
        return self.changed(temperature=1.0)

    def changed(self, **settings: Any) -> "Policy":
        """Unlike `dataclasses.replace`, this keeps what trials have found out about the model."""
        other = copy.copy(self)
        vars(other).update(settings)
        return other

    def trained_modules(self) -> list[Any]:
        return [self.model]

    def copy_for_sharding(self) -> "Policy":
        other = dataclasses.replace(self, model=sharing_weights(self.model))
        with computing_in("bfloat16", self.device):
            _ = other.body, other.readout  # a trial cannot be run on shards
        return other

    def copy(self) -> "Policy":
        """Frozen weights are shared."""
        frozen = {id(w): w for w in self.model.parameters() if not w.requires_grad}
        return dataclasses.replace(self, model=copy.deepcopy(self.model, frozen))

    def tempered(self, x: Tensor) -> Tensor:
        return x if self.temperature == 1 else x / self.temperature

    def states(self, batch: Batch) -> Tensor:
        """The final state before each reply token, without padding: [tokens, features]."""
        if self.body:
            return forward.states(self.body, batch.packing)
        hidden = self.model.base_model(**batch.model_inputs()).last_hidden_state
        return hidden[:, -batch.reply_ids.shape[1] :][batch.reply_mask]

    def log_probs(self, batch: Batch, states: Tensor | None = None) -> Tensor:
        """Of each reply token, and 0 at padding: [batch, tokens]. `states` may spare a pass."""
        if states is not None or torch.is_grad_enabled():
            return self._log_probs(batch, states)
        return self.in_parts(self._log_probs, batch)

    def in_parts(self, compute: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Shared among the processes, and a few rows at a time."""

        def of(rows: slice) -> Tensor:
            return torch.cat([compute(part) for part in batch[rows].in_blocks(self.rows_at_once)])

        return parallel.by_rows(of, len(batch))

    def _log_probs(self, batch: Batch, states: Tensor | None = None) -> Tensor:
        if self.readout:
            states = self.states(batch) if states is None else states
            chosen = batch.reply_ids[batch.reply_mask]
            return batch.unpack(self.readout.log_probs(states, chosen, self.temperature))
        if torch.is_grad_enabled():  # every part's logits would be kept in any case
            return pick(self._normalised(self._plain_logits(batch)), batch)
        return torch.cat([pick(found, part) for part, found in self.distributions(batch)])

    def distributions(
        self, batch: Batch, states: Tensor | None = None
    ) -> Iterator[tuple[Batch, Tensor]]:
        """A few rows at a time, with log-probabilities at real tokens: [tokens, vocabulary]."""
        width = batch.reply_ids.shape[1]
        rows = max(LOGITS_AT_ONCE[self.device.type] // (width * self.head.out_features), 1)
        blocks = batch.in_blocks(self.rows_at_once)
        known = map(self.states, blocks) if states is None else _by_batch(states, blocks)
        for block in blocks:
            parts = block.split(rows)
            if self.readout:
                logits = map(self.readout, _by_batch(next(known), parts))
            else:
                logits = map(self._plain_logits, parts)
            yield from zip(parts, map(self._normalised, logits), strict=True)

    def _normalised(self, logits: Tensor) -> Tensor:
        return self.tempered(logits.float()).log_softmax(-1)

    def _plain_logits(self, batch: Batch) -> Tensor:
        width = batch.reply_ids.shape[1]
        logits = self.model(**batch.model_inputs(), logits_to_keep=width).logits
        return logits[:, -width:][batch.reply_mask]


def _by_batch(of_tokens: Tensor, batches: list[Batch]) -> Iterator[Tensor]:
    return iter(of_tokens.split([int(batch.reply_mask.sum()) for batch in batches]))


def pick(distributions: Tensor, batch: Batch) -> Tensor:
    return batch.unpack(distributions.gather(1, batch.reply_ids[batch.reply_mask][:, None])[:, 0])
