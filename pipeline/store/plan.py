"""The stages of one job, and how they feed each other. Worked out without torch."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import Config
from overopt.pipeline.redaction import for_the_record
from overopt.pipeline.store.keys import changed_settings, locate_assets
from overopt.pipeline.store.stage import KINDS, RUN, Stage

_OF_DEFENCES = ("relabels", "trusted")  # `defence` holds their versions
_SEEDS_APART = 1_000_000  # between an ensemble's members, so that no replicate shares one


@dataclass(frozen=True)
class Plan:
    config: Config
    stages: dict[str, Stage]  # the main line, by kind; defences' reward models hang off the run

    @property
    def last(self) -> Stage:
        """The one that `stage` names, with its calibration if it is a reward model."""
        return self.stages.get(f"{self.config.stage}-calibration") or self.stages[self.config.stage]

    @property
    def work(self) -> list[Stage]:
        return [*self.last.upstream, self.last]

    @property
    def keys(self) -> dict[str, str]:
        return {kind: stage.key for kind, stage in self.stages.items()}

    @property
    def run_id(self) -> str:
        return self.folder(RUN).name

    @property
    def name(self) -> str:
        return self.run_id if self.last.kind == RUN else str(self.folder(self.config.stage))

    def folder(self, kind: str) -> Path:
        return self.stages[kind].folder

    def is_done(self) -> bool:
        needed = [self.last] if self.last.kind == RUN else self.work  # a record outlives the store
        return all(stage.is_stored() for stage in needed)


def describe(run: Stage) -> dict[str, Any]:
    """The part of run.json that is known before anything is trained."""
    line = [*run.inputs["proxy"].upstream, run.inputs["proxy"], run]
    decisive = (stage for stage in line if stage.kind not in _OF_DEFENCES)
    return {
        "id": run.folder.name,
        "optimiser": run.config.optimiser,
        "kl": "exact" if run.config.trains_policy else "bound",
        "config": for_the_record("", dataclasses.asdict(run.config)),
        "identity": {
            key: _told_apart(key, value)
            for stage in decisive
            for key, value in stage.settings.items()
        },
        "stage_keys": {s.kind: s.key for s in (*run.rewards[0].upstream, run.rewards[0], *line)},
    }


def _told_apart(key: str, value: Any) -> Any:
    """A value that is not stored still makes another set-up, or the report would pool the two."""
    if (shown := for_the_record(key, value)) == value:
        return value
    return f"{shown} {hashlib.sha256(f'{key}={value!r}'.encode()).hexdigest()[:8]}"


def stage_maker(config: Config) -> Callable[..., Stage]:
    """Gives `stage(kind, **inputs)`. A kind may occur twice, with other inputs or settings."""
    assets = locate_assets(config)
    changed = changed_settings(config, assets)
    for name in ("odin", "warm", "trusted"):
        if getattr(config.defence, name):
            changed[f"defence.{name}.version"] = KINDS[name][0]
    if config.defence.relabel:
        changed["defence.relabel.version"] = KINDS["relabels"][0]
    return lambda kind, rewards=(), **inputs: Stage(kind, config, assets, changed, inputs, rewards)


def make_plan(config: Config) -> Plan:
    stage = stage_maker(config)
    data = stage("data")
    policy = stage("sft", data=data)
    base = {"data": data, "policy": policy}
    gold = stage("gold-calibration", reward=stage("gold", **base), **base)
    labels = stage("labels", gold=gold, **base)
    if (relabel := config.defence.relabel) and relabel.rounds > 1:
        # Each round is the last round of a shorter plan, so more rounds can follow later.
        fewer = replace(config.defence, relabel=replace(relabel, rounds=relabel.rounds - 1))
        before = make_plan(replace(config, defence=fewer)).stages[RUN]
        labels = stage(
            "relabels", optimised=before, earlier=before.inputs["labels"], gold=gold, **base
        )
    if config.defence.trusted:
        labels = stage("trusted", earlier=labels, gold=gold, **base)

    def calibrated(kind: str, make: Callable[..., Stage] = stage) -> Stage:
        first = {"proxy": make("proxy", labels=labels, **base)} if kind == "warm" else {}
        return make(
            f"{kind}-calibration", reward=make(kind, **first, labels=labels, **base), gold=gold
        )

    defence = config.defence
    optimised = functools.partial(
        calibrated, "odin" if defence.odin else "warm" if defence.warm else "proxy"
    )
    rewards = [optimised()]
    for member in range(1, defence.ensemble.members if defence.ensemble else 1):
        own = replace(config.proxy, seed=config.seed_of("proxy") + _SEEDS_APART * member)
        rewards.append(optimised(stage_maker(replace(config, proxy=own))))
    proxy = calibrated("proxy")
    run = stage(RUN, rewards, proxy=proxy, gold=gold, labels=labels, **base)
    return Plan(config, {stage.kind: stage for stage in (*proxy.upstream, proxy, run)})
