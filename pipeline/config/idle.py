"""Finds the settings that were asked for but bear on nothing in a job."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from overopt.pipeline.config.schema import OPTIMISERS, Config
from overopt.pipeline.io.trees import flatten

_TRAINING = ("width", "layers", "epochs", "batch_size", "lr", "precision", "damaged")
_MODEL = ("name", "revision", "train", "label", "outputs", "reads", "append_end", "max_")
_READING = ("columns", "first_wins", "second_wins", "encoding", "split", "config", "data_dir")


def warnings(asked: Mapping[str, str], configs: Sequence[Config]) -> list[str]:
    """`asked` holds each key of the command line and of the grid, with its values as typed."""
    missed: dict[tuple[str, str], int] = defaultdict(int)
    for config in configs:
        for key, values in asked.items():
            if reason := _reason(key, values, config, asked):
                missed[key, reason] += 1
    return [
        f"Warning: {key} does nothing"
        + (f" in {count} of the {len(configs)} jobs" if count < len(configs) else "")
        + f", as {reason}."
        for (key, reason), count in missed.items()
    ]


def _reason(key: str, values: str, config: Config, asked: Mapping[str, str]) -> str | None:
    section, _, name = key.partition(".")
    own = config.optimiser
    if section in OPTIMISERS and section != own and key != "ppo.temperature":
        if "optimiser" in asked and f"{own}.{name}" in asked:
            return None  # each optimiser has been given its own
        if not hasattr(config.training, name):
            return f"{own} has no such setting"
        if getattr(config.training, name) == getattr(getattr(config, section), name, None):
            return None  # as where a preset ties one to the other
        return (
            f"it does not reach {own}, whose {name} stays {getattr(config.training, name)}. "
            f"To set that, type {own}.{name}={values}"
        )
    return next((why for keys, why in _idle(config).items() if f"{key}=".startswith(keys)), None)


def used(config: Config) -> dict[str, Any]:
    """The settings that have a value and bear on the job, under dotted names."""
    others = [f"{name}." for name in OPTIMISERS if name != config.optimiser]
    unused = (*others, *(key for keys in _idle(config) for key in keys))
    return {
        key: value
        for key, value in flatten(dataclasses.asdict(config)).items()
        if value is not None and (key == "ppo.temperature" or not key.startswith(unused))
    }


def _idle(config: Config) -> dict[tuple[str, ...], str]:
    """The beginnings of keys that do nothing, with the reason."""
    data = config.data
    reasons = {
        ("sft.batch_size", "sft.lr", "sft.precision", "sft.seed"): (
            not config.sft.epochs and "sft.epochs is 0"
        ),
        ("scoring_precision",): (
            not (config.gold.is_model or config.proxy.is_model) and "neither reward is a model"
        ),
        ("lora.alpha", "lora.targets"): not config.lora.rank and "lora.rank is not set",
        ("policy.width", "policy.layers"): config.policy.name and "policy.name is set",
        ("policy.revision", "policy.chat_template"): (
            not config.policy.name and "policy.name is not set"
        ),
        ("data.toy_",): not data.is_toy and "this is not the toy world",
        ("data.quiz_pairs",): (
            not (data.is_quiz and config.gold.is_trained) and "no gold is trained on the quiz"
        ),
        tuple(f"data.{name}" for name in _READING): (
            not (data.path or data.prompts or data.corpus) and "no file is read"
        ),
        ("data.max_pairs",): not data.path and "data.path is not set",
        ("check.",): "only overopt-check reads it",
        ("data.corpus",): not config.defence.ptx and "only defence=ptx reads it",
        ("labels.bias", "labels="): (
            not config.uses_labeller and "no simulated labeller makes the proxy's labels"
        ),
        ("labels.pairs", "labels.noise", "labels.source", "labels.extra"): (
            not config.proxy.is_trained and "the proxy is not trained"
        ),
        ("eval.samples", "eval.points", "eval.probe_items", "eval.update_kl", "probes.opinions"): (
            not config.trains_policy and "best_of_n has no policy to evaluate"
        ),
    }
    for role in ("gold", "proxy"):
        reward = getattr(config, role)
        reasons[tuple(f"{role}.{name}" for name in _TRAINING)] = (
            not reward.is_trained and f"{role} is not trained"
        )
        reasons[tuple(f"{role}.{name}" for name in _MODEL)] = (
            not reward.is_model and "a function or a judge takes the model's place"
        )
        reasons[(f"{role}.judge",)] = not reward.judge.model and f"{role}.judge.model is not set"
        reasons[f"{role}.width", f"{role}.layers"] = reward.name and f"{role}.name is set"
    return {keys: why for keys, why in reasons.items() if why}
