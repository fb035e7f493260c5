"""A stage: a function of some settings and of named inputs, stored under a key made from them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import OPTIMISERS, Config
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.fingerprints import content_hash
from overopt.pipeline.record import policies, schema
from overopt.pipeline.store import storage

RUN = "optimise"  # the kind of stage whose result is a run's record
_SEEDS = tuple(f"{name}.seed" for name in OPTIMISERS)

# Each kind's version, to be raised when a change of code changes its result, and the config keys
# or sections that it reads. Calibration is apart from its model, so it changes without retraining.
KINDS: dict[str, tuple[int, Sequence[str]]] = {
    "data": (1, ["data"]),
    "sft": (2, ["policy", "sft"]),
    "gold": (1, ["gold"]),
    "gold-calibration": (1, ["calibration", "scoring_precision", "ppo.temperature"]),
    "labels": (1, ["labels"]),
    "proxy": (1, ["proxy"]),
    "proxy-calibration": (1, []),
    RUN: (1, ["optimiser", *OPTIMISERS, "lora", "defence", "eval", "probes"]),
    # Reward models that take the proxy's place under a defence.
    "odin": (1, ["proxy", "defence.odin"]),
    "odin-calibration": (1, []),
    "warm": (1, ["defence.warm"]),
    "warm-calibration": (1, []),
    "relabels": (1, ["defence.relabel"]),  # earlier labels, with new ones on a trained policy
    "trusted": (1, ["defence.trusted"]),  # the labels, corrected from a few that are trusted
    # The parts of a stage that need no proxy or labeller, which many jobs have in common.
    "reference-pairs": (
        1,
        [f"labels.{k}" for k in ("pairs", "held_out_pairs", "seed", "unsampled")],
    ),
    "reference-evaluation": (3, ["eval", "probes", *_SEEDS]),
    "reference-pool": (2, ["eval.prompts", "best_of_n.samples", "best_of_n.seed"]),
}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str
    config: Config
    assets: Mapping[str, Asset]  # data, demonstrations, prompts, corpus, policy, gold, proxy
    changed: Mapping[str, Any]  # the settings that differ from their defaults
    inputs: Mapping[str, "Stage"] = field(default_factory=dict)  # by its builder's parameters
    rewards: Sequence["Stage"] = ()  # what a run optimises; `defence` decides these, and is keyed

    @cached_property
    def settings(self) -> dict[str, Any]:
        version, read = KINDS[self.kind]
        if self.kind == "data" and "policy" in self.assets:  # its rows are fitted to the policy
            read = [*read, "policy"]
        beginnings = tuple(f"{name}." for name in read)
        own = {
            key: value for key, value in self.changed.items() if f"{key}.".startswith(beginnings)
        }
        return own | {f"version.{self.kind}": version}

    @property
    def section(self) -> str:
        """Of the config, which says how it is trained. A defence's model trains as a proxy."""
        own = {RUN: self.config.optimiser, "odin": "proxy", "warm": "proxy"}
        return own.get(self.kind, self.kind)

    @cached_property
    def upstream(self) -> list["Stage"]:
        """Every stage that this one needs, once, in running order."""
        direct = (*self.inputs.values(), *self.rewards)
        return list({s.key: s for stage in direct for s in (*stage.upstream, stage)}.values())

    @cached_property
    def _keyed_inputs(self) -> list["Stage"]:
        """The first, and those that its key does not already cover."""
        inputs = list(self.inputs.values())
        covered = {stage.key for first in inputs[:1] for stage in first.upstream}
        return [stage for stage in inputs if stage.key not in covered]

    @cached_property
    def key(self) -> str:
        return _digest([self.settings, [stage.key for stage in self._keyed_inputs]])

    @cached_property
    def folder(self) -> Path:
        config = self.config
        if self.kind != RUN:
            return config.store_dir / f"{self.kind}-{self.key}"
        labels = "biased" if any(config.labels.bias.values()) else "unbiased"
        if not config.uses_labeller:
            labels = "data" if config.proxy.is_trained else "given"
        beta = f"-beta{config.training.beta:g}" if hasattr(config.training, "beta") else ""
        defences = "".join(f"-{name}" for name, on in vars(config.defence).items() if on)
        seed = config.seed_of(config.optimiser)
        name = f"{config.optimiser}{defences}-{labels}{beta}-seed{seed}-{self.key[:8]}"
        return config.study_dir / schema.RUNS_FOLDER / name

    def shared_part(self, kind: str, prompts: Sequence[str] = ()) -> "Stage":
        """Jobs may differ in their `prompts`, as a proxy with a short context leaves some out."""
        changed = {**self.changed, "eval.prompts.asked": _digest(prompts)}
        inputs = {name: self.inputs[name] for name in ("gold", "data", "policy")}
        return Stage(kind, self.config, self.assets, changed, inputs)

    def stored_inputs(self) -> str:
        """A hash of what is stored upstream. A seal covers its own inputs, so none is followed."""
        stored = [stage for stage in self.upstream if stage.kind != RUN]
        before = stored if self.kind == RUN else self._keyed_inputs
        return _digest([stage.seal() for stage in before])

    def seal(self) -> tuple[str | None, str | None]:
        """Hashes of the result and of its inputs. To a later stage, a run is its kept policy."""
        if self.kind == RUN:
            return content_hash(self.folder / schema.POLICY), self.stored_inputs()
        return storage.seal_of(self.folder)

    def is_stored(self) -> bool:
        if self.kind == RUN:
            return schema.is_finished(self.folder) and policies.are_on_disk(
                self.folder, self.config
            )
        return storage.holds(self.folder, self.stored_inputs())
