"""Runs the stages of one job, building only those that are not stored."""

import gc
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import Config
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import processes
from overopt.pipeline.launch.sharing import Share, free_gpus, torchrun_rank
from overopt.pipeline.launch.sizes import Sizes
from overopt.pipeline.models import allocator, checks, loading
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import schema
from overopt.pipeline.stages import (
    calibration,
    data,
    defences,
    footing,
    labels,
    optimise,
    preflight,
    reward_models,
    sft,
    trusted,
)
from overopt.pipeline.stages.results import REPORT_FILE, opened
from overopt.pipeline.stages.task import Task
from overopt.pipeline.store import storage
from overopt.pipeline.store.plan import Plan
from overopt.pipeline.store.stage import RUN, Stage
from overopt.pipeline.training.checkpoint import is_out_of_memory

_BUILDERS: dict[str, Callable[..., dict[str, Any]]] = {
    "data": data.build,
    "sft": sft.build,
    "gold": reward_models.build_gold,
    "gold-calibration": calibration.build_gold,
    "calibration": calibration.build_on_golds_samples,  # of any other reward
    "labels": labels.build,
    "relabels": labels.build_again,
    "trusted": trusted.build,
    "proxy": reward_models.build_proxy,
    "odin": defences.build_odin,
    "warm": defences.build_warm,
}
_ALONE = Share()


def run(plan: Plan, share: Share = _ALONE, work: Sequence[Stage] = ()) -> None:
    """All of the plan, or only these stages."""
    work = work or plan.work
    loading.quieten()
    with doing("checking the models"):
        checks.check_all(plan.last.assets, plan.config)
    devices = _devices(plan.config)
    _check_memory(plan, work, devices[0])
    if devices[0].type == "cpu" or share.side_by_side == 1:
        processes.run(partial(_build_all, plan, work, share), devices)
        return
    for stage in work:
        # A job waits for its turn at a stage before it takes GPUs, and frees them after it.
        first = stage.shared_part("reference-pairs") if stage.kind == "labels" else stage
        with storage.locked(first.folder.with_name(f"{first.folder.name}.turn")):
            if stage.kind not in ("data", RUN) and stage.is_stored():
                footing.after_stage(stage.kind, opened(stage, devices[0]).report, plan.config)
            elif stage.kind == "data" or not stage.is_stored():
                gpus = free_gpus(plan.config.store_dir, torch.cuda.device_count(), len(devices))
                with doing("using a GPU"), gpus as held:
                    own = [torch.device("cuda", index) for index in held]
                    processes.run(partial(_build_all, plan, [stage], share), own)


def _check_memory(plan: Plan, work: Sequence[Stage], device: torch.device) -> None:
    """Only what is certain to be too much: the weights, and what training keeps for each."""
    sizes, memory = Sizes(plan), allocator.memory_of(device)
    for stage in work:
        if (needed := sizes.least_memory(stage)) > memory and not stage.is_stored():
            role = "policy" if stage.kind in ("sft", RUN) else stage.section
            raise UserError(
                f"Training the {role} model needs at least {needed / 2**30:,.0f} GiB, and this "
                f"{device.type} has {memory / 2**30:,.0f}. Choose a smaller one ({role}.name, "
                ".width or .layers), or use lora.rank or sharding=fsdp. dry_run=true has the bill."
            )


def _devices(config: Config) -> list[torch.device]:
    """Of this machine's processes. Under torchrun, of this process alone."""
    device, places = loading.choose_device(config.wanted_device), range(config.processes)
    if torchrun_rank() is not None:
        places = range(local := int(os.environ["LOCAL_RANK"]), local + 1)
    if device.type == "cpu":
        return [device for _ in places]
    if places[-1] >= (gpus := torch.cuda.device_count()):
        raise UserError(f"Each process needs a GPU, and this machine has {gpus}. Use fewer.")
    return [torch.device("cuda", index) for index in places]


def _build_all(plan: Plan, stages: Sequence[Stage], share: Share, device: torch.device) -> None:
    config, threads_before = plan.config, torch.get_num_threads()
    loading.quieten()
    allocator.reuse_freed_memory()
    torch.backends.cuda.matmul.allow_tf32 = config.tf32
    sharing_cores = 1 if torchrun_rank() is not None else config.processes
    try:
        for stage in stages:
            kind, section = stage.kind, stage.section
            threads = config.threads or share.threads(kind, sharing_cores) or threads_before
            torch.set_num_threads(threads)
            precision = getattr(getattr(config, section, None), "precision", "")
            allocator.use_onednn_only_for(precision, config.scoring_precision)
            with _naming_memory(kind, section if precision else None), doing(kind):
                build(stage, device)
            if kind != RUN:
                footing.after_stage(kind, opened(stage, device).report, config)
            if kind == "data" and stage is not plan.last:
                with _naming_memory("trying the models", None), doing("trying the models"):
                    parallel.on_first(partial(preflight.check, plan, opened(stage, device)))
            elif stage.key == plan.stages["proxy"].key:
                _compare_sizes(plan, device)
    except Exception as error:
        for cause in filter(None, (error, error.__context__)):
            traceback.clear_frames(cause.__traceback__)  # they hold the models
        raise
    finally:  # the jobs of a sweep may share this process, and the next may take this GPU
        torch.set_num_threads(threads_before)
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def _naming_memory(step: str, section: str | None) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        more = f" Try {section}.precision=bfloat16." if section else ""
        if section == "ppo":
            more += " ppo.value_model=shared and offload_gold=true each spare a model."
        raise UserError(
            f"Out of memory in {step}. Set or lower micro_batch, or set "
            "gradient_checkpointing=true, which keep the result; or lower "
            f"policy.max_reply_tokens.{more} "
            "dry_run=true shows the bill."
        ) from None


def build(stage: Stage, device: torch.device) -> None:
    """Unless it is stored. Its inputs must be."""
    task = Task(stage, device)
    inputs = {name: opened(earlier, device) for name, earlier in stage.inputs.items()}
    if stage.kind == RUN:
        with storage.locked(stage.folder) if parallel.is_first() else nullcontext():
            if not parallel.on_first(stage.is_stored):
                optimise.build(task, **inputs)
        return
    builder = _BUILDERS.get(stage.kind) or _BUILDERS[stage.kind.partition("-")[2]]
    task.ensure(
        stage, lambda out: schema.write_json(out / REPORT_FILE, builder(task, out, **inputs))
    )


def _compare_sizes(plan: Plan, device: torch.device) -> None:
    gold, proxy = (opened(plan.stages[r], device).report["parameters"] for r in ("gold", "proxy"))
    if gold and proxy and gold <= proxy:
        say(
            f"Warning: gold ({gold:,} parameters) is not larger than the proxy ({proxy:,}), so "
            "it is a poor stand-in for true quality. Choose a larger gold or a smaller proxy."
        )
