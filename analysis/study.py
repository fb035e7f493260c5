"""A study in memory: runs, the groups that may be averaged, and the panels that are drawn."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from analysis.captions import setup_labels
from pipeline import record

T = TypeVar("T")
BETA_KEY = "ppo.beta"


@dataclass(eq=False)
class Run:
    name: str
    curve: pd.DataFrame  # one row per evaluation; metrics without their `eval/` prefix
    identity: Mapping[str, Any]  # all that decides the result
    settings: Mapping[str, Any]  # the config with dotted keys, for captions
    beta: float | None
    seed: Any
    finished: bool = True
    reward_models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    folder: Path | None = None

    def identity_without(self, ignored: Callable[[str], bool]) -> str:
        kept = {key: value for key, value in self.identity.items() if not ignored(key)}
        return json.dumps(kept, sort_keys=True)


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds: the only runs that are ever averaged."""

    runs: list[Run]
    setup: str = ""

    @property
    def beta(self) -> float | None:
        return self.runs[0].beta

    @property
    def label(self) -> str:
        return "all runs" if self.beta is None else f"β = {self.beta:g}"

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Every run's rows at the updates that all of them have reached."""
        rows = pd.concat([run.curve.assign(run=run.name) for run in self.runs], ignore_index=True)
        return rows[rows.groupby("update")["run"].transform("size") == len(self.runs)]

    @cached_property
    def mean(self) -> pd.DataFrame:
        """Indexed by update. Undefined wherever any run's value is."""
        return self.curves.drop(columns="run").groupby("update").mean(skipna=False)

    def has(self, metric: str) -> bool:
        return metric in self.mean and bool(self.mean[metric].notna().any())


@dataclass(eq=False)
class Panel:
    """Groups that differ only in β, and so share a pair of axes."""

    label: str
    groups: list[Group]


@dataclass(eq=False)
class Study:
    name: str
    panels: list[Panel]
    notes: list[str]  # what was left out, and why

    @property
    def groups(self) -> list[Group]:
        return [group for panel in self.panels for group in panel.groups]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    def has(self, metric: str) -> bool:
        return any(group.has(metric) for group in self.groups)


def _partition(items: Iterable[T], key: Callable[[T], str]) -> list[list[T]]:
    parts: dict[str, list[T]] = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def assemble(name: str, runs: Sequence[Run], notes: Sequence[str]) -> Study:
    notes = list(notes)
    groups = []
    for replicates in _partition(runs, lambda run: run.identity_without(_is_seed)):
        # A run that has only begun would cut its finished replicates short.
        used = [run for run in replicates if run.finished] or replicates
        for run in replicates:
            if not run.finished:
                fate = "its curve stops early" if run in used else "it is left out"
                notes.append(f"Run {run.name} has not finished, so {fate}.")
        groups.append(Group(used))
    groups.sort(key=lambda group: group.beta or 0.0)

    sets = _partition(groups, lambda group: group.runs[0].identity_without(_is_seed_or_beta))
    examples = [members[0].runs[0] for members in sets]
    labels = setup_labels(
        [json.loads(run.identity_without(_is_seed_or_beta)) for run in examples],
        [run.settings for run in examples],
    )
    panels = [Panel(label, members) for label, members in zip(labels, sets, strict=True)]
    for panel in panels:
        for group in panel.groups:
            group.setup = panel.label
    return Study(name, sorted(panels, key=lambda panel: panel.label), notes)


def _is_seed(key: str) -> bool:
    return key in record.SEED_KEYS


def _is_seed_or_beta(key: str) -> bool:
    return _is_seed(key) or key == BETA_KEY
