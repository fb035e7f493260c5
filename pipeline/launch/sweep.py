"""The jobs of a sweep, and running one of them."""

import gc
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from overopt.pipeline import progress
from overopt.pipeline.config.composing import settings_of
from overopt.pipeline.config.validation import parse
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.launch import failures, sharing
from overopt.pipeline.progress import doing, say, track
from overopt.pipeline.record import schema
from overopt.pipeline.store.plan import Plan, make_plan
from overopt.pipeline.store.stage import RUN

_MOST_JOBS = 5000


def plan_of(composed: DictConfig) -> Plan:
    return make_plan(parse(settings_of(composed)))


def overrides_of(command: DictConfig) -> dict[str, Override]:
    """By key: with -m the preset's grid, and then the command line, which replaces it."""
    is_sweep = command.hydra.mode == RunMode.MULTIRUN
    grid = (is_sweep and command.hydra.sweeper.get("params")) or {}
    typed = OmegaConf.to_container(command.hydra.overrides.task)
    arguments = [*(f"{key}={values}" for key, values in grid.items()), *map(str, typed or ())]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    return {override.get_key_element(): override for override in parser.parse_overrides(arguments)}


def plans_of(sweep: DictConfig, config_name: str) -> list[Plan]:
    """Of the jobs that Hydra's sweeper is about to launch."""
    axes = {key: _choices(key, override) for key, override in overrides_of(sweep).items()}
    if math.prod(map(len, axes.values())) > _MOST_JOBS:
        swept = " × ".join(key for key, choices in axes.items() if len(choices) > 1)
        raise UserError(
            f"{swept} makes over {_MOST_JOBS:,} jobs, the limit for one command. Split the sweep: "
            "commands with the same study add to it."
        )
    return list(map(plan_of, _composed(sweep, config_name, axes)))


def _choices(key: str, override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    values = itertools.islice(override.sweep_string_iterator(), _MOST_JOBS + 1)
    if not (choices := [f"{key}={value}" for value in values]):
        raise UserError(f"{override.input_line} stands for no value, so no job would run.")
    return choices


def _composed(
    sweep: DictConfig, config_name: str, axes: dict[str, list[str]]
) -> Iterator[DictConfig]:
    """Composing is slow, so jobs that differ only in single values take turns in one config."""
    known = flatten(settings_of(sweep))
    values: dict[str, tuple[str, Any]] = {}
    for key in (k for k in axes if k in known and not any(k.startswith(f"{o}.") for o in axes)):
        parsed = [own.value() for own in OverridesParser.create().parse_overrides(axes[key])]
        if not any(isinstance(value, dict | list) for value in parsed):
            values |= {
                choice: (key, value) for choice, value in zip(axes[key], parsed, strict=True)
            }
    configs: dict[tuple[str, ...], DictConfig] = {}
    for job in track(list(itertools.product(*axes.values())), "planning jobs"):
        shape = tuple(choice for choice in job if choice not in values)
        if shape not in configs:
            configs[shape] = hydra.compose(config_name, list(job))
        for choice in filter(values.__contains__, job):
            OmegaConf.update(configs[shape], *values[choice])
        yield configs[shape]


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make a great many objects and no garbage, so the collector is kept off them."""
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # in later jobs, there may be garbage
            gc.freeze()
        gc.enable()


def _final_gold(plan: Plan) -> float:
    if plan.last.kind != RUN:
        return math.nan
    folder = plan.last.folder
    golds = {n["update"]: n.get("eval/gold") for n in schema.read_metrics(folder) if "eval/kl" in n}
    stop = schema.read_description(folder).get("early_stop")
    gold = golds.get(stop["kept_update"] if stop else max(golds, default=None))
    return math.nan if gold is None else gold


def run_job(composed: DictConfig) -> float:
    """Returns its final gold, for a sweeper. A failure is reported, and the other jobs go on."""
    if composed.get("dry_run") or "study" not in (HydraConfig.get().callbacks or ()):
        raise UserError("This job was not checked, so it is not run. Keep hydra.callbacks.study.")
    plan = None
    try:
        running, share = HydraConfig.get(), sharing.announced()
        os.chdir(running.runtime.cwd)  # a cluster's worker starts elsewhere
        share.end_with_parent()
        if not share.has_planned(found := plan_of(composed)):
            raise UserError(
                "A data file, model or function of yours changed after this sweep began, so this "
                "job is not run. Undo the change, or keep it, and run the same command again."
            )
        plan = found
        number = int(running.job.num) + 1 if running.mode == RunMode.MULTIRUN else 1
        place = f"[{number}/{share.jobs or '?'}] "
        progress.speak_as(place if share.side_by_side > 1 else "")
        prefix = "" if share.side_by_side > 1 else place
        if plan.is_done():
            say(f"{prefix}{plan.name}: already done")
            return _final_gold(plan)
        say(prefix + plan.name)
        with doing("loading torch"), without_collecting():
            from overopt.pipeline.launch import job

        with naming_lack_of_room(plan.last.folder):  # for any write that does not name its file
            job.run(plan, share)
        return math.nan if sharing.torchrun_rank() else _final_gold(plan)
    except FAULTS as error:
        rank = sharing.torchrun_rank()
        progress.mute(False)
        failures.report(None if rank else plan, error)
        if rank is not None:  # the others are waiting for this process, so torchrun must end them
            os._exit(1)
        return math.nan
