"""LoRA, through peft."""

import copy
import dataclasses
import warnings
from typing import Any

import torch

from overopt.pipeline.config.schema import LoraConfig
from overopt.pipeline.errors import UserError
from overopt.pipeline.models.loading import untie_if_adapted
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import frozen_to_bfloat16
from overopt.pipeline.seeding import seed_new_weights


def policy_to_train(
    reference: Policy, config: LoraConfig, seed: int, precision: str = "float32"
) -> Policy:
    """A copy to train. With LoRA it shares the reference's weights, and adds only the adapter."""
    if config.rank:
        reference.model.requires_grad_(False)  # a copy shares what is frozen
    policy = reference.copy()
    reference.model.requires_grad_(False)
    if config.rank:
        seed_new_weights(seed, "lora")
        add_adapter(policy.model, config)
    # In float32 a bfloat16 matrix is widened for each pass, which sampling through LoRA would feel.
    if reference.body and (precision == "bfloat16" or not config.rank):
        for own in (reference, policy):
            frozen_to_bfloat16(own.model.base_model, only_if_exact=True)
    return policy


def add_adapter(model: Any, config: LoraConfig) -> None:
    import peft

    settings = peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, target_modules=config.targets or "all-linear"
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # it says when it transposes for GPT-2
            peft.inject_adapter_in_model(settings, model).eval()
    except ValueError as error:
        raise UserError(f"lora.targets={config.targets} cannot be used: {error}") from None


def merged(policy: Policy) -> Policy:
    """With any adapter folded into the weights, so that `from_pretrained` needs no peft."""
    if not hasattr(policy.model, "peft_config"):
        return policy
    on_cpu = {  # a GPU may have no room for a second copy
        id(weight): torch.nn.Parameter(weight.detach().to("cpu", torch.float32, copy=True), False)
        for weight in policy.model.parameters()
    }
    model = copy.deepcopy(policy.model, on_cpu).cpu()
    untie_if_adapted(model)
    for name, module in list(model.named_modules()):
        if hasattr(module, "get_base_layer"):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    del model.peft_config
    return dataclasses.replace(policy, model=model)
