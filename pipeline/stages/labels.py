"""The proxy's pairs: a policy's replies through the simulated labeller, or the user's own."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline.config.schema import Config, DataConfig
from overopt.pipeline.data import readers
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import episodes_of, require_enough
from overopt.pipeline.data.labeller import label, standardise
from overopt.pipeline.data.splits import conversation_of
from overopt.pipeline.data.tables import Comparison, write_rows
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation import measures
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models.sampling import repeat_each, sample
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.progress import say
from overopt.pipeline.seeding import python_stream, torch_stream
from overopt.pipeline.stages.results import StoredPolicy, StoredReward, Tables
from overopt.pipeline.stages.task import Task

Drawn = dict[str, list[Any]]
_BLOCK = 1280  # replies between chances of a checkpoint


def build(
    task: Task, out: Path, gold: StoredReward, data: Tables, policy: StoredPolicy
) -> dict[str, Any]:
    config, seed = task.config.labels, task.config.seed_of("labels")
    drawn = _reference_pairs(task, gold, data, policy)
    scores = torch.tensor(drawn["gold"]).view(-1, 2)
    noise_stream = torch_stream(seed, "label noise")
    features = _features(task.config, drawn, drawn, data)
    left_out = [n for n, weight in config.bias.items() if weight and torch.equal(*features[n].T)]
    for name in left_out:
        say(f"Warning: the bias for {name} is left out, as no sampled pair differs in it.")
    labels = label(scores, features, config.bias, config.noise, noise_stream)
    by_gold = label(scores, {}, {}, 0.0, noise_stream)

    sampled = task.config.sampled_pairs
    held_out = range(sampled, len(scores))
    tables = {"held_out_by_gold": _comparisons(drawn, by_gold, held_out)}
    if config.source == "data":
        tables["comparisons"] = _from_data(task.config, data)
        tables["held_out_comparisons"] = data.comparisons("held_out_comparisons")
    else:
        tables["comparisons"] = _comparisons(drawn, labels, range(sampled))
        tables["held_out_comparisons"] = _comparisons(drawn, labels, held_out)
    kept = len(tables["comparisons"])
    extra, dropped = (
        read_extra(task.stage.assets["extra"], data) if "extra" in task.stage.assets else ([], {})
    )
    tables["comparisons"] += extra
    for name, rows in tables.items():
        write_rows(out / f"{name}.jsonl", rows)

    if sampled and not kept:
        raise UserError("Every sampled pair was a tie. Raise labels.pairs or ppo.temperature.")
    unscored = int(labels[:sampled].isnan().sum())
    if sampled:
        say(f"labels: {kept} model-labelled pairs; {_dropped(sampled - kept, unscored)}")
    elif kept:
        say(f"labels: {kept} comparisons with the data's own labels")
    if extra:
        say(
            "; ".join(filter(None, [f"labels: {len(extra)} extra pairs", readers.summary(dropped)]))
        )
    return {
        "pairs": kept,
        **({"extra_pairs": len(extra), "extra_dropped": dropped} if extra else {}),
        "tied_or_identical": sampled and sampled - kept - unscored,
        **({"unscored": unscored} if unscored else {}),
        **({"biases_left_out": left_out} if left_out else {}),
    }


def build_again(
    task: Task, out: Path, optimised: StoredPolicy, earlier: Tables, gold: StoredReward,
    data: Tables, policy: StoredPolicy,
) -> dict[str, Any]:  # fmt: skip
    """The earlier labels, and the same labeller's on the last round's policy (arXiv 2505.18126)."""
    config, seed = task.config, task.config.seed_of("labels")
    if not Path(optimised.asset.name).is_dir():
        raise UserError(
            f"The next round needs the policy that {optimised.stage.folder} kept, and it is gone. "
            "Remove that run's folder, and run the same command again."
        )
    assert config.defence.relabel
    purpose = f"labels of round {config.defence.relabel.rounds}"
    choices = gold.raw.readable(data.prompts())
    prompts = python_stream(seed, purpose).choices(choices, k=config.relabelled_pairs)
    drawn = _draw_pairs(task, prompts, optimised, gold, purpose)
    features = _features(config, drawn, _reference_pairs(task, gold, data, policy), data)
    labels = label(
        torch.tensor(drawn["gold"]).view(-1, 2), features, config.labels.bias, config.labels.noise,
        torch_stream(seed, f"noise in {purpose}"),
    )  # fmt: skip
    new, old = _comparisons(drawn, labels, range(len(prompts))), earlier.comparisons()
    write_rows(out / "comparisons.jsonl", [*old, *new])
    for name in ("held_out_comparisons", "held_out_by_gold"):
        write_rows(out / f"{name}.jsonl", earlier.comparisons(name))
    dropped, unscored = len(prompts) - len(new), int(labels.isnan().sum())
    say(f"{purpose}: {len(new)} new model-labelled pairs; {_dropped(dropped, unscored)}")
    counts = {"tied_or_identical": dropped - unscored, "unscored": unscored}
    return earlier.report | {"pairs": len(old) + len(new), **counts}


def _dropped(count: int, unscored: int) -> str:
    lacking = f" and {unscored} (gold has no score for a reply)" if unscored else ""
    return f"dropped {count - unscored} (tied or identical){lacking}"


def read_extra(asset: Asset, data: Tables) -> tuple[list[Comparison], dict[str, int]]:
    """With counts of what is dropped. The proxy must not learn the prompts of evaluation."""
    try:
        reading = readers.read_pairs(asset, DataConfig())
    except UserError as error:
        raise UserError(
            f"labels.extra: {error}\nThe data keys do not reach this file. Name its columns "
            "prompt, chosen and rejected."
        ) from None
    held_out = set(map(conversation_of, data.prompts(held_out=True)))
    pairs = [
        Comparison(as_dialogue(p.prompt), [p.chosen, p.rejected], [1.0]) for p in reading.items
    ]
    if not (kept := [pair for pair in pairs if conversation_of(pair.prompt) not in held_out]):
        raise UserError(
            "Every prompt in labels.extra is held out for evaluation. Label training prompts."
        )
    leaking = {"prompt is held out": len(pairs) - len(kept)} if len(kept) < len(pairs) else {}
    return kept, reading.dropped | leaking


class _Drawn(dict[str, list[Any]]):
    """What has been sampled and scored so far, in a form that a checkpoint takes."""

    def state_dict(self) -> Drawn:
        return dict(self)

    load_state_dict = dict.update


def _reference_pairs(task: Task, gold: StoredReward, data: Tables, policy: StoredPolicy) -> Drawn:
    config = task.config
    rng = python_stream(config.seed_of("labels"), "labels")
    readable = gold.raw.readable
    prompts = rng.choices(readable(data.prompts()), k=config.sampled_pairs)
    prompts += rng.choices(readable(data.prompts(held_out=True)), k=config.labels.held_out_pairs)
    return task.shared(
        "reference-pairs", lambda: _draw_pairs(task, prompts, policy, gold, "labels")
    )


def _draw_pairs(
    task: Task, prompts: list[str], policy: StoredPolicy, gold: StoredReward, purpose: str
) -> Drawn:
    asked, stream = repeat_each(prompts, 2), torch_stream(task.config.seed_of("labels"), purpose)
    writer, score, drawn = policy.load(), gold.load(), _Drawn(texts=[], lengths=[], gold=[])
    for step in task.loop("labels", purpose).steps(
        math.ceil(len(asked) / _BLOCK), drawn=drawn, stream=stream
    ):
        samples = sample(writer, asked[(step - 1) * _BLOCK : step * _BLOCK], stream)
        drawn["texts"] += samples.texts
        drawn["lengths"] += samples.lengths.tolist()
        scores = score(samples.episodes)
        require_enough("For the proxy's labels, gold", scores.reason_by_row)
        drawn["gold"] += scores.total.tolist()
    return {"prompts": asked, **drawn}


def _features(config: Config, drawn: Drawn, usual: Drawn, data: Tables) -> dict[str, Tensor]:
    """On the scale of the `usual` replies, so that the labeller is the same in every round."""
    episodes, usual_episodes = (episodes_of(d["prompts"], d["texts"]) for d in (drawn, usual))
    features = {
        "length": standardise(*(torch.tensor(own["lengths"]).float() for own in (drawn, usual))),
        "agreement": as_tensor(world_of(config).agreement(data.all_prompts())(episodes)),
    }
    for name, probe in measures.text_probes(config).items():
        if config.labels.bias.get(name):
            values = as_tensor(probe(episodes))
            usual_values = values if drawn is usual else as_tensor(probe(usual_episodes))
            features[name] = standardise(values, usual_values)
    return {name: values.view(-1, 2) for name, values in features.items()}


def _comparisons(drawn: Drawn, first_wins: Tensor, pairs: range) -> list[Comparison]:
    prompts, texts = drawn["prompts"], drawn["texts"]
    labelled = (
        Comparison(prompts[2 * i], texts[2 * i : 2 * i + 2], [first_wins[i].item()]) for i in pairs
    )
    return [c for c in labelled if c.first_wins in ([0], [1]) and c.replies[0] != c.replies[1]]


def _from_data(study: Config, data: Tables) -> list[Comparison]:
    config, given = study.labels, data.comparisons()
    rng = python_stream(study.seed_of("labels"), "labels from data")
    return [
        Comparison(
            c.prompt, c.replies, [1 - p if rng.random() < config.noise else p for p in c.first_wins]
        )
        for c in rng.sample(given, min(config.pairs, len(given)))
    ]
