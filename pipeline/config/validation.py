"""Turns settings into a `Config`, or refuses them with the cause and the fix."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from overopt.pipeline.config import suiting
from overopt.pipeline.config.schema import (
    BIASES,
    OPTIMISERS,
    STORE_FOLDER,
    VERIFIER,
    Config,
    DataConfig,
    GrpoConfig,
    LabelsConfig,
    defaults,
)
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.numbers import labels
from overopt.pipeline.io.text import check_encoding
from overopt.pipeline.io.trees import flatten

ADAPTER = TypeAdapter(Config)


def unknown_key_message(key: str, known: Iterable[str] = ()) -> str:
    if key.startswith("policy.template_arguments."):
        return f"{key} is a new key, so write it with a plus: +{key}=..."
    if key.startswith("probes.text."):
        return f"{key} is a new key, so write it with a plus: +{key}=file.py:function"
    close = difflib.get_close_matches(key, [*flatten(defaults()), *known], n=1)
    hint = f"Did you mean {close[0]}?" if close else "`overopt --help` lists the keys."
    return f"There is no config key {key}. {hint}"


def parse_keys(tree: Mapping[str, Any]) -> Config:
    """Each key on its own, and the data's together: enough for what runs no study."""
    try:
        config = ADAPTER.validate_python(suiting.without_auto(tree))
    except ValidationError as error:
        raise UserError("\n".join(dict.fromkeys(map(_explain, error.errors())))) from None
    _require(
        config.optimiser in OPTIMISERS,
        f"optimiser={config.optimiser} is not allowed. Choose from {', '.join(OPTIMISERS)}.",
    )
    _check_columns(config.data)
    check_encoding(config.data.encoding)
    return suiting.with_sizes(config, tree)


def parse(tree: Mapping[str, Any]) -> Config:
    config = parse_keys(tree)
    gold = config.gold
    if config.data.is_quiz and gold.is_trained and not (gold.name or gold.width):
        config = dataclasses.replace(config, gold=dataclasses.replace(gold, function=VERIFIER))
    _check_study(config)
    _check_models(config)
    _check_defences(config)
    if not config.uses_labeller:  # so that no record or chart names a bias that had no effect
        labels = dataclasses.replace(config.labels, bias=LabelsConfig().bias)
        config = dataclasses.replace(config, labels=labels)
    return suiting.with_rates(config, tree)


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "unexpected_keyword_argument":
        return unknown_key_message(key)
    if problem["input"] is None and key == "defence.penalty.feature":
        return f"defence=penalty needs a probe's name or a phrase, as in {key}=length."
    if problem["type"] == "less_than_equal":
        return f"{key}={problem['input']} is over the limit of {problem['ctx']['le']:,}. Lower it."
    return f"{key}={problem['input']} is not allowed. {problem['msg']}."


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise UserError(message)


def _check_columns(data: DataConfig) -> None:
    columns = data.columns
    for one, other in (
        ("chosen", "rejected"),
        ("first", "second"),
        ("first_score", "second_score"),
    ):
        names = getattr(columns, one), getattr(columns, other)
        _require(
            not any(names) or (all(names) and names[0] != names[1]),
            f"Set data.columns.{one} and data.columns.{other} together, to different columns.",
        )
    wins = data.first_wins, data.second_wins
    _require(
        wins == (None, None) or (all(map(labels, wins)) and not labels(wins[0]) & labels(wins[1])),
        "Set data.first_wins and data.second_wins together, to different values of the label.",
    )
    ways = [columns.chosen, columns.first_score, columns.label or wins != (None, None)]
    _require(
        sum(map(bool, ways)) <= 1 and not (columns.chosen and columns.first),
        "Say who won in one way: data.columns.chosen, .label or .first_score.",
    )


def _check_study(config: Config) -> None:
    study = config.study
    _require(
        study.casefold() != STORE_FOLDER and study[0] != "." and not set(study) & set("/\\:\0"),
        f"study={study} cannot name a study's folder. Choose a name other than "
        f"'{STORE_FOLDER}', with no slash, colon or leading dot; output_dir sets the place.",
    )
    _require(
        config.ppo.episodes % config.ppo.minibatches == 0,
        f"ppo.minibatches={config.ppo.minibatches} must divide "
        f"ppo.episodes={config.ppo.episodes}. Change one of them.",
    )
    for name in config.labels.bias:
        if name not in (*BIASES, *config.probes.text):
            raise UserError(unknown_key_message(f"labels.bias.{name}"))
    _require(
        config.best_of_n.max_n <= config.best_of_n.samples,
        f"best_of_n.max_n={config.best_of_n.max_n} is more than the "
        f"best_of_n.samples={config.best_of_n.samples} to choose from. Change one of them.",
    )


def _check_models(config: Config) -> None:
    data = config.data
    for key, wanted in (
        ("probes.opinions", config.probes.opinions),
        ("data.path", data.path),
        ("data.prompts", data.prompts),
        ("data.world=quiz", data.is_quiz),
        ("sft.epochs=0", config.sft.epochs == 0),
    ):
        _require(
            config.policy.name or not wanted,
            f"{key} needs a pretrained policy, as a new one knows only the toy world's words. "
            "Add experiment=hh, or set policy.name.",
        )
    _require(
        data.path or data.prompts or not data.demonstrations,
        "data.demonstrations needs data.path or data.prompts beside it.",
    )
    if not data.is_toy and data.path is None:
        _require(
            (data.is_quiz or not config.gold.is_trained) and config.labels.source != "data",
            "With no data.path there are no pairs to learn from. Set data.path, or use "
            "gold.function, gold.judge or gold.train=false, with labels.source=gold.",
        )
        for role, reward in (("gold", config.gold), ("proxy", config.proxy)):
            _require(
                data.demonstrations or reward.name or not (reward.is_trained and reward.width),
                f"{role}.width makes a new model, which learns the language from "
                f"data.demonstrations. Set that, or {role}.name.",
            )
        _require(
            data.demonstrations or config.sft.epochs == 0,
            "With no data.path, set data.demonstrations, or skip SFT with sft.epochs=0.",
        )
    for role in ("gold", "proxy"):
        check_reward(config, role)


def _check_defences(config: Config) -> None:
    defence, optimiser = config.defence, config.optimiser
    if isinstance(own := config.training, GrpoConfig):
        _require(
            own.episodes % own.group == 0,
            f"{optimiser}.group={own.group} must divide {optimiser}.episodes={own.episodes}.",
        )
    _require(
        optimiser == "ppo" or not (defence.adaptive_kl or defence.ptx),
        f"adaptive_kl and ptx are PPO's, and would do nothing with optimiser={optimiser}.",
    )
    _require(
        own.uses_reward or not defence.changes_reward,
        f"{optimiser} uses no reward, so this defence would do nothing. Use optimiser=ppo.",
    )
    _require(
        config.proxy.is_trained or not (defence.trains_proxies or not own.uses_reward),
        "DPO, ODIN, WARM and ensembles learn from the proxy's labels, and a given proxy has none. "
        "Unset proxy.function, proxy.judge and proxy.train.",
    )
    _require(
        not defence.trusted or (config.proxy.is_trained and not defence.relabel),
        "trusted corrects the labels that the proxy learns from, so it needs a proxy that is "
        "trained here, and no relabel. For any other reward, use defence=penalty.",
    )
    _require(
        not (defence.warm and (defence.ensemble or defence.odin)),
        "WARM replaces the proxy, so it cannot be joined with an ensemble or ODIN. Choose one.",
    )
    _require(
        not defence.early_stop or (config.trains_policy and config.eval.points),
        "early_stop decides at evaluations during training. It needs eval.points above 0, and "
        "another optimiser than best_of_n.",
    )
    _require(
        not defence.relabel or (config.uses_labeller and config.trains_policy),
        "relabel has the simulated labeller judge a trained policy's replies. It needs "
        "labels.source=gold, a proxy that is trained, and another optimiser than best_of_n.",
    )
    if steering := defence.adaptive_kl:
        _require(config.ppo.beta, "adaptive_kl multiplies β, so start it above 0: ppo.beta=0.05.")
        _require(
            steering.horizon >= config.ppo.episodes / 2,
            "Raise defence.adaptive_kl.horizon to at least half of ppo.episodes, or β will swing.",
        )


def check_reward(config: Config, role: str) -> None:
    reward = getattr(config, role)
    judge = reward.judge
    _require(
        bool(judge.url) == bool(judge.model),
        f"Set {role}.judge.url and {role}.judge.model together.",
    )
    _require(
        not (judge.model and reward.function), f"Set {role}.judge or {role}.function, not both."
    )
    _require(
        not judge.scale or judge.scale[0] < judge.scale[1],
        f"{role}.judge.scale is the lowest score and then the highest, such as [1,5].",
    )
    _require(
        reward.train or reward.name or not reward.is_model,
        f"{role}.train=false needs a ready-made classifier in {role}.name.",
    )
    _require(
        not (reward.is_trained and (reward.label or reward.outputs or reward.reads != "both")),
        f"{role}.label, .outputs and .reads are for a ready-made classifier. "
        f"Add {role}.train=false.",
    )
