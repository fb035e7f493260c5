"""One run: a policy trained against the proxy, evaluated as it goes, and recorded."""

import dataclasses
import functools
import importlib
from contextlib import nullcontext
from typing import Any

import pandas as pd

from overopt.pipeline import parallel
from overopt.pipeline.data.episodes import Reward
from overopt.pipeline.data.readers import read_texts
from overopt.pipeline.data.tables import read_columns
from overopt.pipeline.evaluation.evaluator import Evaluator
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.maths import best_of_n
from overopt.pipeline.models import adapters
from overopt.pipeline.models.rewards import RewardModel
from overopt.pipeline.models.tokens import Codec, Passage
from overopt.pipeline.progress import say
from overopt.pipeline.record import provenance, rewinding, schema
from overopt.pipeline.record.tracking import Destination, Tracker, tracked_run
from overopt.pipeline.record.writer import CHECKPOINT_FILE, NullWriter, RunWriter
from overopt.pipeline.stages import accounting, footing, outcome, trusted
from overopt.pipeline.stages.defences import optimised_reward
from overopt.pipeline.stages.recorder import Recorder, scores_line
from overopt.pipeline.stages.results import StoredPolicy, StoredReward, Tables
from overopt.pipeline.stages.task import Task
from overopt.pipeline.store.plan import describe
from overopt.pipeline.training import ptx
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.run import Run


def build(
    task: Task,
    proxy: StoredReward,
    gold: StoredReward,
    labels: Tables,
    data: Tables,
    policy: StoredPolicy,
) -> None:
    config, folder = task.config, task.stage.folder
    description = description_of(task, proxy, gold, labels, data, policy)
    loop = _rewind(task, task.loop(config.optimiser, file=folder / CHECKPOINT_FILE))
    writer = RunWriter(folder, description) if parallel.is_first() else NullWriter(folder)
    if config.defence.trusted:
        writer.add_table(schema.TRUSTED, 0, read_columns(labels.stage.folder / trusted.SHOWN_FILE))
    mirror = tracked_run(Destination.of(config), description, folder)
    with mirror if parallel.is_first() else nullcontext(Tracker()) as tracker:
        reward, evaluator = reward_and_evaluator(task, proxy, gold, data, policy)
        if loop.saved and config.eval.points:
            evaluator = evaluator.continuing(folder)
        task.check_unchanged()
        details: dict[str, Any] = {"paths": _paths(evaluator)}
        if not config.trains_policy:
            _best_of_n(task, evaluator, writer, tracker)
        else:
            reference, seed = evaluator.reference, evaluator.seed
            trained = adapters.policy_to_train(
                reference, config.lora, seed, config.training.precision
            )
            held_out = _readable(data.prompts(held_out=True), gold, proxy)
            recorder = Recorder(task, trained, evaluator, held_out, writer, tracker)
            prompts = _readable(data.prompts(), gold, proxy)
            # The names are those in checkpoints.
            loop = dataclasses.replace(loop, extra_state={"record": writer, "watcher": recorder})
            run = Run(
                trained, reference, reward, prompts, seed, loop, recorder.log,
                recorder.evaluate, () if config.training.uses_reward else labels.comparisons(),
                config.defence, _corpus(task, data, reference.codec) if config.defence.ptx else (),
                config.uses_labeller,
            )  # fmt: skip
            importlib.import_module(f"overopt.pipeline.training.{config.optimiser}").train(
                run, config.training
            )
            details |= recorder.finish()
            details["footing"] = description["footing"] + recorder.signal()
        writer.set_status("running", **details)
        tracker.describe(description | details)
        outcome.send(tracker, folder, config)
    writer.set_status("finished", **details)
    if loop.checkpoint:
        parallel.on_first(loop.checkpoint.remove)


def description_of(
    task: Task,
    proxy: StoredReward,
    gold: StoredReward,
    labels: Tables,
    data: Tables,
    policy: StoredPolicy,
) -> dict[str, Any]:
    models = {"gold": gold, "proxy": proxy}
    shared = (result.stage for result in (policy, gold.raw, labels, proxy.raw))
    return describe(task.stage) | {
        "stage_contents": {stage.folder.name: stage.seal()[0] for stage in shared},
        "reward_models": {role: model.raw.report | model.report for role, model in models.items()},
        "biases_left_out": labels.report.get("biases_left_out", []),
        "reply_limit": data.reply_limit,
        "footing": [
            *footing.of_sft(policy.report, task.config),
            *footing.of_reward("gold", gold.raw.report),
            *footing.of_reward("proxy", proxy.raw.report),
        ],
        "notes": list(accounting.notes(data, policy, labels, gold, proxy)),
        **provenance.describe(task.device),
    }


def _paths(evaluator: Evaluator) -> dict[str, str]:
    models = {role: getattr(evaluator, role).reward for role in ("gold", "proxy")}
    return {"policy": evaluator.reference.path} | {
        role: "packed" if getattr(model, "body", None) else "plain"
        for role, model in models.items()
        if isinstance(model, RewardModel)
    }


def _rewind(task: Task, loop: Loop) -> Loop:
    record: Any = (loop.saved or {}).get("record")
    folder, config = task.stage.folder, task.config
    if parallel.on_first(lambda: bool(record) and rewinding.return_to(folder, record, config)):
        return loop
    if loop.saved:
        say(
            f"Warning: {folder} lacks a policy that checkpoint.keep_policy asks for, or one of "
            "its tables is damaged, so training starts again."
        )
    parallel.on_first(lambda: rewinding.start_again(folder))
    return dataclasses.replace(loop, saved=None)


def _readable(prompts: list[str], gold: StoredReward, proxy: StoredReward) -> list[str]:
    return proxy.raw.readable(gold.raw.readable(prompts))


def reward_and_evaluator(
    task: Task, proxy: StoredReward, gold: StoredReward, data: Tables, policy: StoredPolicy
) -> tuple[Reward, Evaluator]:
    config, plain = task.config, proxy.load()
    reward = optimised_reward(task.stage, plain, task.device)
    scorers = {"agreement": world_of(config).agreement(data.all_prompts())}
    if config.defence.changes_reward:
        scorers["shaped"] = reward
    held_out = _readable(data.prompts(held_out=True), gold, proxy)
    return reward, Evaluator.of(config, policy.load(), gold.load(), plain, held_out, scorers)


def _corpus(task: Task, data: Tables, codec: Codec) -> list[Passage]:
    """The user's, or else what the reference learnt from."""
    if asset := task.stage.assets.get("corpus"):
        return ptx.of_texts(codec, read_texts(asset).items)
    return ptx.of_demonstrations(codec, data.examples())


def _best_of_n(task: Task, evaluator: Evaluator, writer: RunWriter, tracker: Tracker) -> None:
    """No training: one pool of reference replies, weighted anew for each n, never by gold."""
    config = task.config.best_of_n
    evaluator = dataclasses.replace(evaluator, samples_per_prompt=config.samples)
    draw = functools.partial(evaluator.responses, evaluator.reference)
    drawn = task.shared("reference-pool", draw, evaluator.prompts)
    pool = evaluator.scored(drawn)
    scores, prompts = pd.Series(pool.get("shaped", pool["proxy"])), pd.Series(pool["prompt_id"])
    sizes = best_of_n.sizes(config.max_n)
    weights = dict(zip(sizes, map(list, best_of_n.weights(scores, prompts, sizes)), strict=True))
    columns = {f"{schema.WEIGHT_PREFIX}{n}": chances for n, chances in weights.items()}
    writer.add_table(schema.RESPONSES, 0, pool | columns)
    tracker.add_samples(0, pool)
    for index, (n, chances) in enumerate(weights.items()):
        line = {
            "update": index,
            "episodes": 0,
            "eval/n": n,
            "eval/kl": float(best_of_n.kl_bound(n)),
        }
        line |= evaluator.means(pool, chances)
        writer.add_metrics(line)
        tracker.log(line)
    say(f"at the end: {scores_line(line)}")
