"""Settings that depend on the model. Each is `auto` until the models are known. No torch.

A new model, which only the toy world has, gets the schema's values. A pretrained one gets these.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from omegaconf import DictConfig, Node, OmegaConf

from overopt.pipeline.config.schema import Config, defaults
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.io.trees import flatten

AUTO = "auto"
_REWARDS = ("gold", "proxy")
_FOR_PRETRAINED: dict[str, Any] = {
    "micro_batch": 8,
    "policy.max_prompt_tokens": None,
    "policy.max_reply_tokens": None,
    **{f"{section}.batch_size": 16 for section in ("sft", *_REWARDS)},
    # A fixed score hides the proxy's, and a pretrained model's replies may seldom end.
    **{f"{section}.unfinished_score": None for section in ("ppo", "grpo", "rloo")},
}
# Adam's best rate falls as 1 / width (Yang et al., arXiv 2203.03466).
_RATE_TIMES_WIDTH = {
    "sft.lr": 8e-3, "gold.lr": 1e-2, "proxy.lr": 1e-2,
    "ppo.lr": 4e-3, "grpo.lr": 4e-3, "rloo.lr": 4e-3, "dpo.lr": 2e-3,
}  # fmt: skip
_FASTER_WITH_LORA = 10
_WIDTH_NAMES, _USUAL_WIDTH = ("hidden_size", "n_embd", "d_model", "dim"), 1024
AUTO_KEYS = (*_FOR_PRETRAINED, *_RATE_TIMES_WIDTH)


def open_defaults() -> DictConfig:
    """What presets and the command line are laid over."""
    tree = OmegaConf.create(defaults())
    for key in AUTO_KEYS:
        OmegaConf.update(tree, key, AUTO)
    return tree


_OPEN_DEFAULTS = open_defaults()


def tuned(value: Any, model: str | None = None, *, _node_: Node, _root_: DictConfig) -> Any:
    """For presets: a value that holds only for that model, on the preset's own data.

    With no `model`, it is for the toy world's new models. Otherwise the key keeps its default.
    """
    key, policy = _node_._get_full_key(None), _root_.policy.name
    section = key.partition(".")[0]
    if section in _REWARDS:
        trained = _root_[section].name or policy
    else:
        trained = policy and policy + "+lora" * bool(_root_.lora.rank)
    holds = trained == model and not (_root_.data.path or _root_.data.prompts)
    return value if holds else OmegaConf.select(_OPEN_DEFAULTS, key)


def without_auto(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        name: without_auto(value, f"{prefix}{name}.") if isinstance(value, Mapping) else value
        for name, value in tree.items()
        if not (value == AUTO and f"{prefix}{name}" in AUTO_KEYS)
    }


def with_sizes(config: Config, tree: Mapping[str, Any]) -> Config:
    """`config` is what `tree` gave without its `auto` values."""
    for key in _left_open(_FOR_PRETRAINED, tree):
        if _pretrained_role(config, key):
            config = _with(config, key, _FOR_PRETRAINED[key])
    return config


def with_rates(config: Config, tree: Mapping[str, Any]) -> Config:
    """This looks for the models, as a rate follows from a model's width."""
    for key in _left_open(_RATE_TIMES_WIDTH, tree):
        if role := _pretrained_role(config, key):
            rate = _RATE_TIMES_WIDTH[key] / _width(config, role)
            if config.lora.rank and not key.startswith(_REWARDS):
                rate *= _FASTER_WITH_LORA
            config = _with(config, key, float(f"{rate:.2g}"))
    return config


def _left_open(keys: Mapping[str, Any], tree: Mapping[str, Any]) -> list[str]:
    given = flatten(tree)
    return [key for key in keys if given.get(key, AUTO) == AUTO]


def _pretrained_role(config: Config, key: str) -> str | None:
    """Whose pretrained weights that key bears on. None if they are new, or are not trained."""
    section = key.partition(".")[0]
    if section in _REWARDS:
        reward = getattr(config, section)
        if not reward.is_trained or (reward.width and not reward.name):
            return None
        if reward.name:
            return section
    return "policy" if config.policy.name else None


def _width(config: Config, role: str) -> int:
    model = getattr(config, role)
    asset = locate(f"{role}.name", model.name, model.revision, "model")
    return asset.shape(*_WIDTH_NAMES) or _USUAL_WIDTH


def _with(settings: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    inner = _with(getattr(settings, name), rest, value) if rest else value
    return replace(settings, **{name: inner})
