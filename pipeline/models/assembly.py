"""Puts a model, its tokenizer and the config's limits together."""

from typing import Any

import torch

from overopt.pipeline.config.schema import Config, RewardConfig
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import heads, loading
from overopt.pipeline.models.chat import codec_for
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.rewards import Classifier, DecoderReward, RewardModel
from overopt.pipeline.models.tokens import ROWS_AT_ONCE, WHOLE, Codec

_ROWS_PER_TRAINED_ROW = 8  # without gradients, a row needs that much less memory


def rows_at_once(config: Config) -> int:
    return _ROWS_PER_TRAINED_ROW * config.micro_batch if config.micro_batch else ROWS_AT_ONCE


def _limits(config: Config, role: str) -> tuple[int, int]:
    policy, reader = config.policy, getattr(config, role)
    prompt = reader.max_prompt_tokens
    if policy.name or not reader.name:  # the toy world's limit is in its own tokens
        prompt = prompt or policy.max_prompt_tokens
    return prompt or WHOLE, reader.max_reply_tokens or WHOLE


def codec(tokenizer: Any, config: Config, role: str) -> Codec:
    """With the config's limits alone."""
    # A ready-made classifier's template is not ours to drop.
    policy = config.policy
    template = policy.chat_template or (role != "policy" and not getattr(config, role).is_trained)
    arguments = policy.template_arguments if role == "policy" else {}
    return codec_for(tokenizer, *_limits(config, role), template, arguments)


def policy(
    model: Any, tokenizer: Any, config: Config, reply_limit: int, temperature: float = 1.0
) -> Policy:
    writer = codec(tokenizer, config, "policy")
    writer = writer.with_limits(writer.max_prompt_tokens, reply_limit)
    result = Policy(model, writer, temperature, rows_at_once(config))
    if len(result.end_ids) > 1:  # so that `generate` stops where we do, once it has been saved
        model.generation_config.eos_token_id = sorted(result.end_ids)
    return result


def reward(model: Any, tokenizer: Any, config: Config, role: str) -> RewardModel:
    if getattr(model.config, loading.READ_AT_END, False):
        reader = codec_for(tokenizer, *_limits(config, role), config.policy.chat_template)
        return DecoderReward(model, reader, rows_at_once(config))
    settings: RewardConfig = getattr(config, role)
    reader = codec(tokenizer, config, role)
    if settings.is_trained:
        return Classifier(model, reader, rows_at_once(config), append_end=settings.append_end)
    return Classifier(
        model,
        reader,
        rows_at_once(config),
        reads=settings.reads,
        label=heads.class_index(model.config, settings.label, role),
        has_rivals=heads.has_rival_classes(model.config, settings, role),
        append_end=settings.append_end,
    )


def finished_reward(asset: Asset, config: Config, role: str, device: torch.device) -> RewardModel:
    model = loading.load_classifier(asset, device)
    return reward(model, loading.load_tokenizer(asset), config, role)
