"""Gold, from the data's comparisons, and the proxy, from the labels. Either may be ready-made."""

import dataclasses
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import VERIFIER, RewardConfig, SftConfig
from overopt.pipeline.data import damage
from overopt.pipeline.data.episodes import Reward
from overopt.pipeline.data.prompt import fields_of, key_of
from overopt.pipeline.data.rubric import reference_for
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.io.arguments import TOKEN_IDS, bind_reward
from overopt.pipeline.models import assembly, loading
from overopt.pipeline.models.functions import load_function
from overopt.pipeline.models.rewards import RewardModel
from overopt.pipeline.progress import say
from overopt.pipeline.seeding import python_stream, seed_new_weights
from overopt.pipeline.stages import truth_labels
from overopt.pipeline.stages.results import RawReward, StoredPolicy, Tables
from overopt.pipeline.stages.task import Task
from overopt.pipeline.training.reward import held_out_accuracy, learnable, train_reward
from overopt.pipeline.training.sft import train_sft

Report = dict[str, Any]
_PRETRAINING = SftConfig(epochs=2)
_DAMAGED_TESTS = 256
_TOY_HEADROOM = 1.5  # its new reward models learn from so much more than its policy can write
JUDGED_TESTS = 400  # held-out replies, as each is a call


def build_gold(task: Task, out: Path, data: Tables, policy: StoredPolicy) -> Report:
    if world_of(task.config).gold_sees_answer:
        reference = policy.load()
        train = truth_labels.for_training(task.config, reference, data)
        held_out = truth_labels.for_testing(task.config, reference, data)
        del reference
    else:
        train, held_out = data.comparisons(), data.comparisons("held_out_comparisons")
    return _build(task, out, train, held_out, data, policy)[1]


def build_proxy(
    task: Task, out: Path, labels: Tables, data: Tables, policy: StoredPolicy
) -> Report:
    train, held_out = labels.comparisons(), labels.comparisons("held_out_comparisons")
    reward, report = _build(task, out, train, held_out, data, policy)
    if not (by_gold := labels.comparisons("held_out_by_gold")):
        say("proxy: gold tells no held-out pair apart, so their agreement is not measured")
        return report
    agreement = held_out_accuracy(reward, by_gold)
    say(f"proxy: agrees with gold on {_describe(agreement)}")
    return report | _renamed(agreement, "gold_agreement")


def _build(
    task: Task, out: Path, train: Sequence[Comparison], held_out: Sequence[Comparison],
    data: Tables, policy: StoredPolicy,
) -> tuple[Reward, Report]:  # fmt: skip
    reward: Reward
    role = task.stage.kind
    config: RewardConfig = getattr(task.config, role)
    if config.is_trained:
        reward = untrained(task, role, out, data, policy)
        report = learn(task, role, reward, train)
        task.save(reward.model, reward.codec.tokenizer, out)
    else:
        reward, report = RawReward(task.stage, task.device).load(), {}
    model = getattr(reward, "model", None)
    report["parameters"] = None if model is None else loading.body_parameters(model)
    if held_out and isinstance(reward, RewardModel):
        held_out = [c for c in held_out if all(reward.fits([c.prompt] * len(c.replies), c.replies))]
    if held_out and config.judge.model:
        held_out = held_out[: JUDGED_TESTS // len(held_out[0].replies)]
    if held_out and _can_score(role, config, held_out[0].prompt, data):
        report |= held_out_accuracy(reward, held_out)
        baseline = f"longer wins {report['longer_wins']:.1%}"
        say(f"{role}: held-out accuracy {_describe(report)}; {baseline}")
    if isinstance(reward, RewardModel) and config.is_trained and config.damaged:
        rng = python_stream(task.config.seed_of(role), "held-out damage")
        if copies := damage.against_copies(held_out[:_DAMAGED_TESTS], rng, reward.visible):
            found = held_out_accuracy(reward, copies)
            say(f"{role}: prefers a reply to its damaged copy in {_describe(found)}")
            report |= _renamed(found, "damaged_accuracy")
    return reward, report


def _can_score(role: str, config: RewardConfig, prompt: str, data: Tables) -> bool:
    """A function is written for the prompts' fields, which another file's pairs may lack."""
    if config.judge.model and config.judge.reference:
        return reference_for(prompt, config.judge.reference) is not None
    if (target := config.function) is None or target == VERIFIER:
        return target is None or key_of(prompt) is not None
    key, offered = f"{role}.function", fields_of(data.prompts()[0]).keys()
    wanted = bind_reward(key, load_function(key, target), [*offered, TOKEN_IDS])[0].wanted
    fields = {*wanted, *(name.partition(".")[0] for name in wanted)}
    return fields & offered <= fields_of(prompt).keys()


def learn(
    task: Task,
    role: str,
    model: RewardModel,
    given: Sequence[Comparison],
    member: str | None = None,
) -> Report:
    """Trains the model in place. A `member` of WARM meets the labels in an order of its own."""
    config, seed = getattr(task.config, role), task.config.seed_of(role)
    kept, counts = learnable(model, given, role)
    if any(counts.values()):
        say(
            "{role}: {prompts_cut} prompts and {replies_cut} replies cut to length; dropped "
            "{identical_once_cut} (replies identical as read) and {over_context} (over its "
            "context)".format(role=role, **counts)
        )
    pairs = damage.with_damaged_copies(
        kept, config.damaged, python_stream(seed, "damage"), model.visible
    )
    odin = task.config.defence.odin if task.stage.kind == "odin" else None
    loop = task.loop(role, "proxy odin" if odin else member)
    keep_order = role == "gold" and world_of(task.config).is_curriculum
    rng = python_stream(seed, member or role)
    train_reward(model, pairs, config, rng, loop, keep_order=keep_order, odin=odin)
    return {"comparisons": len(kept), **counts}


def untrained(
    task: Task, role: str, scratch: Path, data: Tables, policy: StoredPolicy, heads: int = 1
) -> RewardModel:
    seed_new_weights(task.config.seed_of(role), role)
    with tempfile.TemporaryDirectory(dir=scratch) as own:
        asset, folder = task.stage.assets.get(role), parallel.from_first(Path(own))
        if asset is None and getattr(task.config, role).width is not None:
            _pretrain(task, role, folder, data, policy.codec.tokenizer)
            asset = task.model_in(folder)
        elif asset is None and policy.asset.base:  # the reference is an adapter on a base
            task.save(policy.load().model, policy.codec.tokenizer, folder)
            asset = task.model_in(folder)
        model, tokenizer = loading.start_reward_model(asset or policy.asset, task.device, heads)
        parallel.from_all(None)  # every process has read it
    if role == "gold" and world_of(task.config).gold_sees_answer:
        setattr(model.config, loading.SEES_ANSWER, True)
    reward, settings = (
        assembly.reward(model, tokenizer, task.config, role),
        getattr(task.config, role),
    )
    if task.config.policy.name or settings.name or settings.max_reply_tokens:
        return reward
    limit = math.ceil(_TOY_HEADROOM * data.reply_limit)
    return dataclasses.replace(
        reward, codec=reward.codec.with_limits(reward.codec.max_prompt_tokens, limit)
    )


def _pretrain(task: Task, role: str, out: Path, data: Tables, tokenizer: Any) -> None:
    """A new model learns the language first. Only gold may read the corpus of correct replies."""
    size, label = getattr(task.config, role), f"{role} pretraining"
    model = loading.new_language_model(tokenizer, size.width, size.layers, task.device)
    examples = (data.examples("corpus") if role == "gold" else []) or data.examples()
    rng = python_stream(task.config.seed_of(role), label)
    policy = assembly.policy(model, tokenizer, task.config, data.reply_limit)
    train_sft(policy, examples, _PRETRAINING, rng, task.loop(role, label))
    task.save(model, tokenizer, out)


def _renamed(figures: dict[str, Any], name: str) -> dict[str, Any]:
    return {name + end: figures[f"accuracy{end}"] for end in ("", "_low", "_high")}


def _describe(figures: dict[str, Any]) -> str:
    return "{accuracy:.1%} (95% interval {accuracy_low:.1%} to {accuracy_high:.1%})".format(
        **figures
    )
