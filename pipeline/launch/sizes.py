"""The bytes that a job needs in memory and on disk, from its models' shapes alone."""

import copy
import functools
from functools import cached_property
from typing import Any

import torch
from transformers import AutoModel

from overopt.pipeline.data.toy import world
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import adapters, assembly, loading
from overopt.pipeline.models.tokens import word_tokenizer
from overopt.pipeline.record.schema import read_json
from overopt.pipeline.stages.results import REPORT_FILE
from overopt.pipeline.store.keys import USUAL_REPLY_LIMIT
from overopt.pipeline.store.plan import Plan
from overopt.pipeline.store.stage import RUN, Stage

_WEIGHT, _WITH_MOMENTS, _WITH_GRADIENT = 4, 12, 16  # bytes; Adam keeps two moments
_CACHE_COPIES = 2  # dropping finished rows copies it
_SAVED_PER_FEATURE = 20  # numbers that a layer keeps for the backward pass, per token and feature


class Sizes:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.config = plan, (config := plan.config)
        roles = [role for role in ("gold", "proxy") if getattr(config, role).is_model]
        self._bodies = {role: _skeleton(plan, role) for role in ("policy", *roles)}
        self._weights = {role: body.num_parameters() for role, body in self._bodies.items()}
        policy = self._bodies["policy"]
        self._trained_body = self._weights["policy"]
        if not getattr(policy.config, "tie_word_embeddings", False):
            self._weights["policy"] += _embedding(policy)
        self._trained = self._weights["policy"]
        if config.lora.rank:  # the rest is the reference's
            adapters.add_adapter(policy := copy.deepcopy(policy), config.lora)
            self._trained = self._trained_body = policy.num_parameters(only_trainable=True)
        self._is_training = config.trains_policy
        self._has_critic = config.optimiser == "ppo" and config.ppo.value_model == "separate"

    def models_of_a_run(self) -> dict[str, tuple[int, float]]:
        """Weights and bytes. The reference counts in float32, which it is during an evaluation."""
        run = self._plan.stages[RUN]
        proxies = len({stage.key for stage in (run.inputs["proxy"], *run.rewards)})
        policy, critic = self._trained * self._is_training, self._trained_body * self._has_critic
        gold = 0 if self.config.offload_gold else self._scoring("gold")
        return {
            "policy": (policy, self._learning(policy)),
            "value model": (critic, self._learning(critic)),
            "reference": (self._weights["policy"], self._weights["policy"] * _WEIGHT),
            "proxy": (self._weights.get("proxy", 0) * proxies, self._scoring("proxy") * proxies),
            "gold": (self._weights.get("gold", 0), gold),
        }

    def working_memory(self) -> float:
        """The most that a step, an evaluation's cache or a visit of gold needs."""
        config, own = self.config, self.config.training
        rows = min(config.eval.prompts * config.eval.samples, assembly.rows_at_once(config))
        shape = self._bodies["policy"].config
        heads = shape.num_attention_heads
        size = getattr(shape, "head_dim", None) or shape.hidden_size // heads
        keys = size * (getattr(shape, "num_key_value_heads", None) or heads)
        cache = _CACHE_COPIES * 2 * rows * self.tokens * keys * shape.num_hidden_layers * _WEIGHT
        step = 0.0
        if self._is_training:
            rows = own.episodes // getattr(own, "minibatches", 1) or own.batch_size
            copies = 2 if self._has_critic or not own.uses_reward else 1  # models, or replies
            step = copies * self._activations("policy", rows, own.precision)
        return max(step, cache, self._scoring("gold") * config.offload_gold)

    def other_stages(self) -> dict[str, float]:
        config, sizes = self.config, {}
        if config.sft.epochs:
            step = self._activations("policy", config.sft.batch_size, config.sft.precision)
            frozen = self._weights["policy"] * _WEIGHT if config.lora.rank else 0
            sizes["sft"] = self._learning(self._trained) + frozen + step
        for role in ("gold", "proxy"):
            if (own := getattr(config, role)).is_trained:
                step = 2 * self._activations(role, own.batch_size, own.precision)
                sizes[f"training {role}"] = self._learning(self._weights[role]) + step
        sizes["calibrating gold"] = (
            self._weights["policy"] + self._weights.get("gold", 0)
        ) * _WEIGHT
        return sizes

    def kept_by(self, stage: Stage) -> int:
        """The models that it leaves on disk."""
        config = self.config
        if stage.kind != RUN:
            role = self._role_trained_in(stage)
            return self._weights[role] * _WEIGHT if role else 0
        numbered = {"evaluations": config.eval.points + 1, "best": min(config.eval.points, 1)}
        copies = config.keeps_last_policy + numbered.get(config.checkpoint.keep_policy, 0)
        return self._weights["policy"] * _WEIGHT * copies * self._is_training

    def least_memory(self, stage: Stage) -> float:
        return self._learning(self.checkpoint_of(stage) // _WITH_MOMENTS)

    def checkpoint_of(self, stage: Stage) -> int:
        if stage.kind == RUN:
            trained = self._trained + self._trained_body * self._has_critic
            return trained * _WITH_MOMENTS * self._is_training
        role = self._role_trained_in(stage)
        return (self._trained if role == "policy" else self._weights.get(role, 0)) * _WITH_MOMENTS

    def _role_trained_in(self, stage: Stage) -> str:
        if stage.kind == "sft":
            return "policy" if self.config.sft.epochs else ""
        role = stage.section
        return role if role in ("gold", "proxy") and getattr(self.config, role).is_trained else ""

    @property
    def tokens_are_guessed(self) -> bool:
        limits = self.config.policy.max_prompt_tokens, self.config.policy.max_reply_tokens
        return None in limits and not self._plan.stages["data"].is_stored()

    @cached_property
    def tokens(self) -> int:
        """In the longest episode. Until the data has been read, what is not set is a guess."""
        data, limits = self._plan.stages["data"], self.config.policy
        known = read_json(data.folder / REPORT_FILE) if data.is_stored() else {}
        prompt = known.get("longest_prompt") or limits.max_prompt_tokens or USUAL_REPLY_LIMIT
        return prompt + (known.get("reply_limit") or limits.max_reply_tokens or USUAL_REPLY_LIMIT)

    def _learning(self, weights: int) -> float:
        """Shards are joined by a whole copy between steps, when there is no gradient."""
        shards = self.config.processes if self.config.sharding == "fsdp" else 1
        return weights * (_WITH_GRADIENT if shards == 1 else _WEIGHT + _WITH_MOMENTS / shards)

    def _scoring(self, role: str) -> float:
        size = self._weights.get(role, 0) * _WEIGHT
        if size and self.config.scoring_precision == "bfloat16":
            return (size + _embedding(self._bodies[role]) * _WEIGHT) / 2
        return size

    def _activations(self, role: str, rows: int, precision: str) -> float:
        config, shape = self.config, self._bodies[role].config
        rows = min(-(-rows // config.processes), config.micro_batch or rows)
        layer = _SAVED_PER_FEATURE * (4 if precision == "float32" else 2)
        layers = shape.num_hidden_layers
        kept = layer + layers * _WEIGHT if config.gradient_checkpointing else layer * layers
        return rows * self.tokens * shape.hidden_size * kept


def _embedding(body: Any) -> int:
    return body.get_input_embeddings().weight.numel()


def _skeleton(plan: Plan, role: str) -> Any:
    """A model's body, with shapes but no numbers."""
    section, of_policy = getattr(plan.config, role), plan.last.assets.get("policy")
    if not (asset := plan.last.assets.get(role)) and section.width is None:
        return _skeleton(plan, "policy")
    return _built(
        asset,
        None if asset else (of_policy, section.width, section.layers),
        plan.config.trust_remote_code,
    )


@functools.cache
def _built(asset: Asset | None, new: tuple[Asset | None, int, int] | None, trusted: bool) -> Any:
    """Once for a whole sweep. A `new` model has the policy's words, a width and a depth."""
    if asset:
        config = loading.load_config(asset).get_text_config()
    else:
        assert new
        words = loading.load_tokenizer(new[0]) if new[0] else _toy_words()
        config = loading.new_config(words, *new[1:])
    with torch.device("meta"):
        return AutoModel.from_config(config, trust_remote_code=trusted)


@functools.cache
def _toy_words() -> Any:
    return word_tokenizer(world.all_text())
