"""The constants that put a reward model in standard deviations of the reference policy."""

from pathlib import Path
from typing import Any

import torch

from overopt.pipeline import parallel
from overopt.pipeline.data.episodes import Reward, episodes_of, require_enough
from overopt.pipeline.data.tables import read_columns, write_columns
from overopt.pipeline.maths.scores import within_prompt_std
from overopt.pipeline.models.sampling import repeat_each, sample
from overopt.pipeline.models.scorers import SMALLEST_STD, as_tensor, calibration
from overopt.pipeline.progress import say
from overopt.pipeline.seeding import python_stream, torch_stream
from overopt.pipeline.stages import retesting
from overopt.pipeline.stages.results import RawReward, StoredPolicy, StoredReward, Tables
from overopt.pipeline.stages.task import Task

SAMPLES_FILE = "samples.json"
_MOST_ROUNDS = 8  # a verifier may pass so few replies that the first round holds none
_MOST_ROUNDING = 0.05  # SDs


def build_gold(
    task: Task, out: Path, reward: RawReward, data: Tables, policy: StoredPolicy
) -> dict[str, Any]:
    config, seed = task.config.calibration, task.config.seed_of("gold")
    rng, stream = python_stream(seed, "calibration"), torch_stream(seed, "calibration")
    reference, gold = policy.load(), reward.load()
    prompts: list[str] = []
    replies: list[str] = []
    scores, ended = torch.empty(0, config.samples), 0
    choices = reward.readable(data.prompts())
    for _ in range(_MOST_ROUNDS):
        asked = repeat_each(rng.choices(choices, k=config.prompts), config.samples)
        samples = sample(reference, asked, stream)
        texts, ended = samples.texts, ended + int(samples.finished.sum())
        prompts, replies = prompts + asked, replies + texts
        scores = torch.cat([scores, _scores("gold", gold, asked, texts).view(-1, config.samples)])
        if within_prompt_std(scores) > SMALLEST_STD:
            break
    write_columns(out / SAMPLES_FILE, {"prompts": prompts, "replies": replies})
    del gold, reference
    constants = _constants(task, reward, prompts, replies, scores)
    return constants | {"replies_ended": ended / len(replies)}


def build_on_golds_samples(
    task: Task, _out: Path, reward: RawReward, gold: StoredReward
) -> dict[str, Any]:
    samples = read_columns(gold.stage.folder / SAMPLES_FILE)
    scores = _scores(reward.stage.section, reward.load(), samples["prompts"], samples["replies"])
    return _constants(task, reward, samples["prompts"], samples["replies"], scores)


def _scores(role: str, reward: Reward, prompts: list[str], replies: list[str]) -> torch.Tensor:
    scores = reward(episodes_of(prompts, replies))
    require_enough(f"In calibration, {role}", scores.reason_by_row)
    return as_tensor(scores)


def _constants(
    task: Task, reward: RawReward, prompts: list[str], replies: list[str], scores: torch.Tensor
) -> dict[str, Any]:
    """They are those of bfloat16 if that was asked for, and if it hardly changes these scores."""
    role, shape = reward.stage.section, (-1, task.config.calibration.samples)
    exact = calibration(role, scores.view(shape))
    parallel.on_first(lambda: retesting.keep_sample(task.config, role, prompts, replies))
    if task.config.scoring_precision == "float32" or not getattr(task.config, role).is_model:
        return exact
    rounded = _scores(role, reward.load("bfloat16"), prompts, replies)
    trial = {"rounding_error": (rounded - scores.flatten()).std().item() / exact["std"]}
    if trial["rounding_error"] <= _MOST_ROUNDING:
        return calibration(role, rounded.view(shape)) | trial | {"precision": "bfloat16"}
    say(
        f"{role} stays in float32, as bfloat16 moves its scores by {trial['rounding_error']:.2g} SD"
    )
    return exact | trial
