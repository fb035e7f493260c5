"""Evaluates another trainer's checkpoints, one at a time, as one run of a study."""

import dataclasses
import gc
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.evaluator import Evaluation, Evaluator
from overopt.pipeline.io import files
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.checkpoints import VERLS_ADAPTER, Checkpoint
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models import loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import schema
from overopt.pipeline.record.tracking import Destination, tracked_run
from overopt.pipeline.record.writer import RunWriter
from overopt.pipeline.stages import optimise, outcome
from overopt.pipeline.stages.recorder import evaluate_reference, record_tables, scores_line
from overopt.pipeline.stages.results import StoredPolicy, opened
from overopt.pipeline.stages.task import Task
from overopt.pipeline.store import storage

_REFERENCE = "reference"  # the stamp of update 0, where no checkpoint has that number
_ADAPTER_FILE = "adapter_config.json"


def evaluate(task: Task, checkpoints: Sequence[Checkpoint], knows_beta: bool) -> list[UserError]:
    """`task` is of the run that the keys describe. Returns why any checkpoint was left out."""
    inputs = {name: opened(stage, task.device) for name, stage in task.stage.inputs.items()}
    proxy, gold, policy = inputs["proxy"], inputs["gold"], inputs["policy"]
    ours = optimise.description_of(task, proxy, gold, inputs["labels"], inputs["data"], policy)
    description = _as_theirs(ours, checkpoints[0].run, knows_beta)
    folder = task.config.study_dir / schema.RUNS_FOLDER / description["id"]
    with storage.locked(folder):
        description["superseded"] = superseded = _supersede(folder, checkpoints)
        checkpoints = [c for c in checkpoints if c.stamp not in superseded]
        done = {line["update"]: line["checkpoint"] for line in schema.read_metrics(folder)}
        new: list[Checkpoint | None] = [c for c in checkpoints if done.get(c.update) != c.stamp]
        say(f"{description['id']}: {len(new)} of {len(checkpoints)} checkpoints are new.")
        if checkpoints and checkpoints[0].update and 0 not in done:
            new.insert(0, None)
        if not new and schema.is_finished(folder):
            return []
        _, evaluator = optimise.reward_and_evaluator(task, proxy, gold, inputs["data"], policy)
        writer, failures = RunWriter(folder, description), []
        writer.drop_torn_line()
        with tracked_run(Destination.of(task.config), description, folder) as tracker:
            for checkpoint in new:
                update, stamp = (
                    (checkpoint.update, checkpoint.stamp) if checkpoint else (0, _REFERENCE)
                )
                try:
                    with doing(f"evaluating update {update}"):
                        result = _measure(task, evaluator, policy, checkpoint)
                except UserError as error:  # it may still be being written
                    failures.append(error)
                    continue
                record_tables(writer, tracker, update, result)
                line: dict[str, Any] = {"update": update, "checkpoint": stamp, **result.metrics}
                writer.add_metrics(line)
                tracker.log(line)
                say(f"update {update}: {scores_line(line)}")
            outcome.send(tracker, folder, task.config)
        writer.set_status("finished")
    return failures


def _supersede(folder: Path, checkpoints: Sequence[Checkpoint]) -> list[str]:
    """Forgets a checkpoint that has been written again, and those that came from the old one.

    Returns the stamps of all that have ever been forgotten so, as some may still be on disk.
    """
    if not (lines := schema.read_metrics(folder)):
        return []
    stamps = schema.read_description(folder).get("superseded", [])
    done = {line["update"]: line["checkpoint"] for line in lines}
    rewritten = [
        checkpoint.update
        for checkpoint in checkpoints
        if done.get(checkpoint.update, _REFERENCE) not in (checkpoint.stamp, _REFERENCE)
        and checkpoint.stamp not in stamps
    ]
    if not rewritten:
        return stamps
    earlier = files.set_aside(folder, folder.parents[1])
    say(
        f"The checkpoint of update {rewritten[0]} has been written again, so the run as it was is "
        f"now in {earlier}. Later checkpoints of that training are left out."
    )
    stale = [update for update in done if update >= rewritten[0]]
    stamps = [*stamps, *(done[update] for update in stale)]
    tables = [
        f"{table}-{u:06d}.parquet" for table in (schema.RESPONSES, schema.PROBES) for u in stale
    ]
    # An earlier release tied a second gold's scores to places, which other replies will now take.
    added = schema.table_files(earlier, schema.SECOND_GOLD)
    tables += [file.name for file in added if schema.REPLY_HASH not in pq.read_schema(file).names]
    with files.replacing(folder) as partial:
        shutil.copytree(
            earlier, partial, ignore=shutil.ignore_patterns(schema.METRICS_FILE, *tables)
        )
        writer = RunWriter(partial, schema.read_description(earlier) | {"superseded": stamps})
        for line in lines:
            if line["update"] not in stale:
                writer.add_metrics(line)
    return stamps


def _as_theirs(description: dict[str, Any], run: Path, knows_beta: bool) -> dict[str, Any]:
    """Our optimiser's settings say nothing of another trainer, so they are left out."""
    name = description["optimiser"]
    kept = {f"{name}.seed", "ppo.temperature", *[f"{name}.beta"] * knows_beta}
    identity = {
        key: value
        for key, value in description["identity"].items()
        if key in kept or not key.startswith((f"{name}.", "lora.", "eval.points"))
    }
    identity["checkpoints"] = "another trainer's" if knows_beta else run.name
    if not knows_beta:
        description["config"][name]["beta"] = None
    description["config"][name]["updates"] = None
    decisive = (str(run), identity, description["stage_contents"])
    return description | {
        "id": schema.run_name(f"checkpoints {run.name}", *decisive),
        "identity": identity,
        "source": {"kind": "checkpoints", "path": str(run)},
    }


def _measure(
    task: Task, evaluator: Evaluator, reference: StoredPolicy, checkpoint: Checkpoint | None
) -> Evaluation:
    gc.collect()  # the last checkpoint's weights go before the next one's come
    if checkpoint:
        return evaluator(_policy(checkpoint, reference.asset, evaluator.reference))
    return evaluate_reference(task, evaluator)


def _policy(checkpoint: Checkpoint, named: Asset, reference: Policy) -> Policy:
    """It reads prompts and ends its replies as the reference does, so only its weights differ."""
    folder = checkpoint.folder
    asset = Asset(str(folder), "", False, named.trusted, _base(folder, named))
    weights = _verls_adapter(asset) or asset
    model = loading.load_language_model(weights, reference.device)
    words = reference.codec.tokenizer.get_vocab()
    is_same = model.get_output_embeddings().weight.shape[0] == reference.head.weight.shape[0]
    if is_same and (folder / "tokenizer_config.json").is_file():
        is_same = words.items() <= loading.load_tokenizer(asset).get_vocab().items()
    if not is_same:
        raise UserError(
            f"{folder} has another vocabulary than the reference, {named.name}. Give the keys of "
            "the model that training began from: policy.name=... with sft.epochs=0, or its study's."
        )
    model.generation_config = reference.model.generation_config
    return dataclasses.replace(reference, model=model)


def _adapter_settings(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / _ADAPTER_FILE).is_file():
        return None
    try:
        settings = json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} cannot be read ({error}).") from None
    if settings.get("lora_alpha") == 0:
        raise UserError(
            f"{file} has a lora_alpha of 0, with which the adapter does nothing. Write there the "
            "alpha that it was trained with."
        )
    return settings


def _verls_adapter(base: Asset) -> Asset | None:
    folder = Path(base.name, VERLS_ADAPTER)
    has_adapter = _adapter_settings(folder) is not None
    return dataclasses.replace(base, name=str(folder), base=base) if has_adapter else None


def _base(folder: Path, reference: Asset) -> Asset | None:
    """An adapter's. It names a path of the machine that trained it, which may not be here."""
    if (settings := _adapter_settings(folder)) is None:
        return None
    name = str(settings.get("base_model_name_or_path") or reference.name)
    if name == reference.name:
        return reference
    try:
        return locate("Its base", name, settings.get("revision"), "model", reference.trusted)
    except UserError:
        raise UserError(
            f"{folder} is an adapter on {name}, which is not here, and on any other weights it "
            f"would be another policy. Restore that model or, if it is the reference, write "
            f"{reference.name} as base_model_name_or_path in {folder / _ADAPTER_FILE}."
        ) from None
