"""Trains the reward models that defences need, and builds the reward that is optimised."""

import functools
from pathlib import Path
from typing import Any

import torch

from overopt.pipeline.data.episodes import Reward
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.evaluation import features
from overopt.pipeline.io import user_code
from overopt.pipeline.models import loading
from overopt.pipeline.models.shaping import Ensemble, Penalised, UsersDefence
from overopt.pipeline.stages import reward_models
from overopt.pipeline.stages.results import RawReward, StoredPolicy, StoredReward, Tables
from overopt.pipeline.stages.task import Task
from overopt.pipeline.store.stage import Stage


def optimised_reward(run: Stage, proxy: Reward, device: torch.device) -> Reward:
    """The proxy or what replaces it, then the penalties, then the user's own defences, by name."""
    defence, codec = run.config.defence, StoredPolicy(run.inputs["policy"], device).codec
    members = [
        proxy if stage.key == run.inputs["proxy"].key else StoredReward(stage, device).load()
        for stage in run.rewards
    ]
    reward: Reward = Ensemble(members, defence.ensemble) if defence.ensemble else members[0]
    if defence.length_penalty or defence.penalty:
        prompts = Tables(run.inputs["data"], device).all_prompts()
        probes = features.probes_of(run.config, prompts, codec.replies)
        if defence.length_penalty:
            reward = Penalised(reward, probes["length"], defence.length_penalty.alpha)
        if penalty := defence.penalty:
            reward = Penalised(reward, features.named(penalty.feature, probes), penalty.alpha)
    for name, own in sorted(defence.custom.items()):
        key = f"defence.custom.{name}"
        kind = user_code.load(key, own.target)
        try:
            reward = UsersDefence(key, functools.partial(kind, **own.arguments), reward)
        except FAULTS as error:
            raise UserError(
                f"{key}: {own.target} could not be made ({error!r}). It must take a scorer, and "
                "then its arguments by name."
            ) from None
    return reward


def build_odin(
    task: Task, out: Path, labels: Tables, data: Tables, policy: StoredPolicy
) -> dict[str, Any]:
    model = reward_models.untrained(task, "proxy", out, data, policy, heads=2)
    report = reward_models.learn(task, "proxy", model, labels.comparisons())
    task.save(model.model, model.codec.tokenizer, out)
    return {"comparisons": report["comparisons"]}


def build_warm(
    task: Task, out: Path, proxy: RawReward, labels: Tables, data: Tables, policy: StoredPolicy
) -> dict[str, Any]:
    """The plain proxy, averaged with others from its start that met the labels in other orders."""
    warm, plain = task.config.defence.warm, task.model_in(proxy.stage.folder)
    assert warm
    mean = loading.load_classifier(plain, torch.device("cpu"))
    for count in range(2, warm.members + 1):
        model = reward_models.untrained(task, "proxy", out, data, policy)
        reward_models.learn(task, "proxy", model, labels.comparisons(), f"proxy {count} of WARM")
        with torch.no_grad():
            for average, weight in zip(mean.parameters(), model.model.parameters(), strict=True):
                average.lerp_(weight.cpu(), 1 / count)
    task.save(mean, loading.load_tokenizer(plain), out)
    return {"members": warm.members}
