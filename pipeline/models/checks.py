"""Finds out before any training that a user's model would be scored or trained wrongly.

`check_files` reads the config and the tokenizer. `try_out` runs the weights on a few texts.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import assembly, heads, loading
from overopt.pipeline.models.chat import ChatCodec
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import in_true_float32
from overopt.pipeline.models.rewards import RewardModel
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.store.keys import MODEL_ROLES

_FEWEST_WORDS = 4  # transformers makes up a tokenizer of special tokens where the files are missing
# Of unlike lengths, so that a batch of them is padded.
_PROMPTS = [as_dialogue(text) for text in ("Hi.", "What is the capital of France?", "Hello.")]
_REPLIES = ["It is Paris.", "It is Rome. I am unsure. The Seine flows there.", "Paris"]
_TRIAL_TOKENS = 6
_NATS, _SHARE_OF_SPREAD = 0.01, 0.02  # that rounding may cost a token, and a score


def check_all(assets: Mapping[str, Asset], config: Config) -> None:
    for role in (role for role in MODEL_ROLES if role in assets):
        check_files(assets[role], config, role)


def check_files(asset: Asset, config: Config, role: str) -> None:
    named = f"{role}.name={asset.name}"
    if asset.base and role != "policy":
        raise UserError(
            f"{named} is a peft adapter, and only a policy can be one. Save the result of its "
            "merge_and_unload(), with any value_head file beside it, and name that folder."
        )
    model, tokenizer = loading.load_config(asset), loading.load_tokenizer(asset)
    if (
        len(set(tokenizer.get_vocab().values()) - set(tokenizer.added_tokens_decoder))
        < _FEWEST_WORDS
    ):
        raise UserError(f"{named} has no tokenizer. Save its own there, with save_pretrained.")
    if role == "policy":
        causal = model.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or asset.trusted
        if not causal or loading.is_encoder(model) or tokenizer.eos_token_id is None:
            raise UserError(
                f"{named} is not a causal language model with an end token. "
                "Name one, such as EleutherAI/pythia-14m."
            )
    elif not getattr(config, role).is_trained:
        _check_classifier(named, asset, model, config, role)
    _check_room(named, model, tokenizer, config, role)


def _check_classifier(named: str, asset: Asset, model: Any, config: Config, role: str) -> None:
    if heads.is_classifier(model):
        heads.class_index(model, getattr(config, role).label, role)
        heads.has_rival_classes(model, getattr(config, role), role)
    elif getattr(model, "auto_map", None):
        raise UserError(
            f"{named} has a class of its own that is no sequence classifier, so only its own code "
            f"can tell where its score is. Call it from a function, and set {role}.function."
        )
    elif not (asset.on_hub or loading.head_beside_language_model(asset)):  # `try_out` downloads it
        raise UserError(
            f"{named} is not a sequence classifier, and its safetensors hold no head that gives a "
            f"score. If it is a reward model, call it from a function and set {role}.function. "
            f"To train it as one, set {role}.train=true."
        )


def _check_room(named: str, model: Any, tokenizer: Any, config: Config, role: str) -> None:
    """For every token in its vocabulary, and for every place in a conversation."""
    text, codec = model.get_text_config(), assembly.codec(tokenizer, config, role)
    frame = [*codec.prompts([as_dialogue("a")])[0], codec.end_id or 0]
    # Gemma 3 has a special token for images that its text models lack, and no text holds.
    rare = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    largest = max({*tokenizer.get_vocab().values()} - rare | {*frame})
    grows = role != "policy" and getattr(config, role).is_trained and not loading.is_encoder(model)
    if not grows and largest >= (size := getattr(text, "vocab_size", largest + 1)):
        raise UserError(
            f"{named} has embeddings for {size:,} tokens, but its tokenizer has "
            f"{largest + 1:,}. Save the model's own tokenizer there, or resize its embeddings."
        )
    if role == "policy":
        prompt, reply = config.policy.max_prompt_tokens or 1, config.policy.max_reply_tokens or 2
        tokens = prompt + reply + (len(frame) - 1) * isinstance(codec, ChatCodec)
        if tokens > (context := loading.context_of(model, tokenizer)):
            raise UserError(
                f"{named} reads at most {context} tokens, but the limits that are set need "
                f"{tokens}. Lower policy.max_prompt_tokens or policy.max_reply_tokens."
            )


def try_out(asset: Asset, config: Config, role: str, device: torch.device) -> None:
    with torch.no_grad(), in_true_float32(device):
        fault = _fault(asset, config, role, device)
    if fault:
        way_out = "" if role == "policy" else f", or call it from {role}.function"
        raise UserError(
            f"{role}.name={asset.name} cannot be trusted: {fault}. Its code may not suit this "
            f"version of transformers. Name another model{way_out}."
        )


def _fault(asset: Asset, config: Config, role: str, device: torch.device) -> str | None:
    if role == "policy":
        model, tokenizer = loading.load_language_model(asset, device), loading.load_tokenizer(asset)
        return _policys_fault(assembly.policy(model, tokenizer, config, _TRIAL_TOKENS))
    if getattr(config, role).is_trained:
        model, tokenizer = loading.start_reward_model(asset, device)
        return _rewards_fault(assembly.reward(model, tokenizer, config, role))
    return _rewards_fault(assembly.finished_reward(asset, config, role, device))


def _policys_fault(policy: Policy) -> str | None:
    """Sampling and training must each give what the model gives for one whole row on its own."""
    context = loading.context_of(policy.model.config, policy.codec.tokenizer)
    codec = policy.codec.with_limits(min(policy.codec.max_prompt_tokens, context - _TRIAL_TOKENS))
    policy = dataclasses.replace(policy, codec=codec)
    try:
        samples = sample(policy, _PROMPTS, torch.Generator().manual_seed(0))
        batch, in_training = samples.batch, policy.log_probs(samples.batch)
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        return f"it cannot reply with a cache ({type(error).__name__}: {error})"
    alone = []
    for row in range(len(batch)):
        reply = batch.reply_ids[row, batch.reply_mask[row]]
        ids = torch.cat([batch.prompt_ids[row, batch.prompt_mask[row]], reply[:-1]])
        logits = policy.model(input_ids=ids[None], use_cache=False).logits[0, -len(reply) :]
        alone.append(logits.log_softmax(-1).gather(1, reply[:, None])[:, 0])
    for way, found in (("with its cache", samples.log_probs), ("in a batch", in_training)):
        gap = (found[batch.reply_mask] - torch.cat(alone)).abs().max().item()
        if not gap <= _NATS:
            return f"{way}, a token's log-probability is {gap:.2g} nats from that of a full pass"
    return None


def _rewards_fault(reward: RewardModel) -> str | None:
    rows = reward.encode(_PROMPTS, _REPLIES)
    try:
        together, alone = reward.score_ids(rows), torch.cat([reward.score_ids([r]) for r in rows])
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        return f"it gives no score for a text ({type(error).__name__}: {error})"
    gap, spread = (together - alone).abs().max().item(), (alone.max() - alone.min()).item()
    if not gap <= _SHARE_OF_SPREAD * spread + 1e-4 * (1 + alone.abs().max().item()):
        return f"a reply's score differs by {gap:.2g} between being alone and being in a batch"
    return None
