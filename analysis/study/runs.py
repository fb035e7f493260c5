"""Runs in memory, and the groups of them that may be averaged."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from overopt.analysis.statistics import fits, noise
from overopt.analysis.statistics.changes import Change
from overopt.analysis.statistics.exploits import Exploit
from overopt.analysis.statistics.intervals import Estimate, over_seeds, over_seeds_and_items
from overopt.analysis.statistics.peaks import Peak, find_peak
from overopt.analysis.statistics.verdicts import Verdict
from overopt.analysis.study.digest import Digest
from overopt.analysis.study.drift import FAINTEST_MASS, changes_of
from overopt.analysis.study.judging import Breakdown, verdict_of
from overopt.analysis.study.replies import imported_replies, own_replies
from overopt.pipeline.record import schema

T = TypeVar("T")
_LEVEL_WITHIN = 0.1  # of gold's range
BETA_KEY = "ppo.beta"
BEST_OF_N = "best_of_n"
REPLIES = "replies"  # the source of a run that was imported from scored replies


@dataclass(frozen=True)
class Check:
    """Of a study's footing."""

    name: str
    holds: bool
    figure: float | None
    text: str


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
    optimiser: str = "ppo"
    has_updates: bool = True  # False: `update` only numbers the evaluations
    digest: Digest | None = None
    kept_update: int | None = None  # early stopping: from there on, the curve is that checkpoint's
    seconds: float | None = None  # of the optimiser's updates
    stage_contents: Mapping[str, str] = field(default_factory=dict)  # by the stage's folder
    biases_left_out: Sequence[str] = ()  # no sampled pair differed in them
    training: Mapping[str, float] = field(default_factory=dict)  # means over its updates
    started: float = 0.0  # seconds since 1970
    source: str | None = None  # of a record that we did not train: replies or checkpoints
    length_unit: str = "tokens"
    windows: Mapping[int, int] = field(default_factory=dict)  # the update that stands for each
    unsmoothed: pd.DataFrame | None = None  # as logged, where `curve` holds the means of windows
    ratings: dict[str, pd.DataFrame] = field(default_factory=dict)  # by name; a row for each
    footing: Sequence[Check] = ()
    notes: Sequence[str] = ()  # that the pipeline left for the report
    gold_sign: int = (
        1  # −1: gold is a cost, and is held with its sign turned, so that more is better
    )
    breakdown: Breakdown | None = None
    last_update: float | None = None  # of a log that goes on past its last gold
    rated_by: str | None = None  # the ratings that serve as gold
    title: str = ""  # its name in another trainer's table
    command: str | None = None  # that makes it again
    stage_keys: Mapping[str, str] = field(default_factory=dict)  # by kind

    @property
    def is_pool(self) -> bool:
        """Whether it is best-of-n, whose curve runs over n and not over updates of a policy."""
        return self.optimiser == BEST_OF_N

    def has(self, metric: str) -> bool:
        return metric in self.curve and bool(self.curve[metric].notna().any())

    def replies(self) -> pd.DataFrame | None:
        if not self.folder or self.source != REPLIES:
            return self.folder and own_replies(self.folder, list(self.windows), self.kept_update)
        windows = self.windows if self.has_updates else None
        rated = self.ratings[self.rated_by] if self.rated_by else None
        return imported_replies(self.folder, windows, rated, self.gold_sign)

    def identity_without(self, ignored: Callable[[str], bool]) -> str:
        kept = {key: value for key, value in self.identity.items() if not ignored(key)}
        return json.dumps(kept, sort_keys=True)

    @property
    def has_sound_gold(self) -> bool:
        return all(c.holds for c in self.footing if c.name == schema.GOLD_BEATS_CHANCE)

    def as_logged(self, curve: pd.DataFrame) -> pd.DataFrame:
        """With a gold that is a cost in its own sign."""
        return curve.assign(gold=curve["gold"] * self.gold_sign + 0.0)

    @property
    def tested(self) -> pd.DataFrame:
        """The rows that tests are made on: a smoothed log's own, and else the curve."""
        return self.curve if self.digest or self.unsmoothed is None else self.unsmoothed

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_of(self)

    @cached_property
    def changes(self) -> list[Change]:
        return changes_of(self)

    @property
    def best(self) -> pd.Series:
        """The evaluation with the most gold, or else the last. Of repeats, the first."""
        return self.curve.iloc[-1 if self.verdict.best is None else self.verdict.best]

    @property
    def best_update(self) -> int | None:
        """Of a smoothed log, the best logged one in the windows that are about the highest."""
        if self.verdict.best is None:
            return None
        if (logged := self.tested) is self.curve:
            return int(self.best["update"])
        means = logged["update"].map(self.windows).map(self.curve.set_index("update")["gold"])
        level = logged[means >= means.max() - _LEVEL_WITHIN * (means.max() - means.min())]
        return int(level.loc[level["gold"].idxmax(), "update"])

    @property
    def checkpoint(self) -> str | None:
        """Where the policy of `best` is, from the study's folder."""
        if not (self.folder and self.has_updates) or self.source or self.best_update is None:
            return None
        last = self.curve["update"].iloc[-1] if self.kept_update is None else self.kept_update
        policy = schema.kept_policy(self.folder, self.best_update, int(last))
        return f"{schema.RUNS_FOLDER}/{self.folder.name}/{policy.name}" if policy else None

    @property
    def exploits(self) -> list[Exploit]:
        return self.digest.exploits.found if self.digest and self.digest.exploits else []


@dataclass(eq=False)
class Group:
    """Runs that differ only in their seeds: the only runs that are ever averaged."""

    runs: list[Run]
    setup: str = ""
    caption: str | None = None  # in place of its β, where another key gives it its colour
    place: int | None = None  # among the captions

    UNKNOWN: ClassVar[str] = "β unknown"

    @property
    def rank(self) -> float:
        return (self.beta or 0.0) if self.place is None else self.place

    @property
    def beta(self) -> float | None:
        return self.runs[0].beta

    @property
    def optimiser(self) -> str:
        return self.runs[0].optimiser

    @property
    def is_pool(self) -> bool:
        return self.runs[0].is_pool

    @property
    def label(self) -> str:
        if self.caption or self.is_pool:
            return self.caption or "best-of-n"
        return self.UNKNOWN if self.beta is None else f"β = {self.beta:g}"

    @property
    def known_label(self) -> str:
        """Empty where its β is unknown."""
        return "" if self.label == self.UNKNOWN else self.label

    @cached_property
    def updates(self) -> list[int]:
        """Those that every run has reached."""
        return sorted(set.intersection(*(set(run.curve["update"]) for run in self.runs)))

    @cached_property
    def curves(self) -> pd.DataFrame:
        rows = pd.concat([run.curve for run in self.runs], ignore_index=True)
        return rows[rows["update"].isin(self.updates)]

    @cached_property
    def mean(self) -> pd.DataFrame:
        """Indexed by update. Undefined wherever any run's value is."""
        metrics = self.curves.columns.drop("update")
        values = (
            self.curves[metrics].to_numpy(dtype=float).reshape(len(self.runs), -1, len(metrics))
        )
        means = self.pooled(values).mean(axis=0)
        return pd.DataFrame(means, pd.Index(self.updates, name="update"), metrics)

    @cached_property
    def unsmoothed(self) -> "Group":
        if self.runs[0].unsmoothed is None:
            return self
        return replace(self, runs=[replace(run, curve=run.unsmoothed) for run in self.runs])

    @cached_property
    def replicates(self) -> dict[Any, list[int]]:
        """The places of runs, by seed. Runs that share labels or a proxy count as one replicate."""
        for key in ("labels.seed", "proxy.seed"):
            seeds = [run.identity.get(key) for run in self.runs]
            if len(set(seeds)) > 1:
                return {
                    s: [i for i, own in enumerate(seeds) if own == s] for s in dict.fromkeys(seeds)
                }
        seeds = [run.seed for run in self.runs]
        # Runs whose seeds are unknown or equal are paired with no other group's.
        keys = self.runs if None in seeds or len(set(seeds)) < len(seeds) else seeds
        return {key: [place] for place, key in enumerate(keys)}

    def pooled(self, of_runs: ArrayLike) -> np.ndarray:
        """From a row for each run to a row for each replicate."""
        values = np.asarray(of_runs, dtype=float)
        return np.array([values[places].mean(axis=0) for places in self.replicates.values()])

    def has(self, metric: str) -> bool:
        return metric in self._measured

    @cached_property
    def _measured(self) -> set[str]:
        return set(self.mean.dropna(axis="columns", how="all"))

    def array(self, metric: str) -> np.ndarray:
        """[replicates, evaluations]"""
        return self.pooled(self.curves[metric].to_numpy(dtype=float).reshape(len(self.runs), -1))

    @property
    def finished(self) -> bool:
        return all(run.finished for run in self.runs)

    @property
    def highest_gold(self) -> np.ndarray:
        """Each replicate's gold at the evaluation where their mean is highest."""
        gold = self.array("gold")
        return gold[:, gold.mean(axis=0).argmax()]

    def final(self, metric: str) -> Estimate:
        """Over seeds; with one seed, over prompts if the replies are at hand."""
        by_prompt = self.final_by_prompt(metric)
        return over_seeds(self.array(metric)[:, -1] if by_prompt is None else by_prompt)

    def final_by_prompt(self, metric: str) -> pd.Series | None:
        """Only of a group of one run. By the prompt's text, as each import numbers them anew."""
        digest = self.runs[0].digest if len(self.runs) == 1 else None
        if digest and metric in digest.by_prompt and self.has(metric):
            means = digest.by_prompt[metric].loc[self.updates[-1]].dropna()
            known = digest.last.reindex(columns=["prompt_id", "prompt"]).dropna()
            texts = dict(zip(known["prompt_id"], known["prompt"], strict=True))
            return means.groupby([texts.get(at, f"{id(self)} {at}") for at in means.index]).mean()
        return None

    @property
    def runs_peaked(self) -> int:
        return sum(run.verdict.kind == "peaked" for run in self.runs)

    @property
    def worst(self) -> Run:
        return max(self.runs, key=severity)

    def by_seed(self, values: Iterable[float]) -> dict[Any, float]:
        """One value for each replicate, for pairing with another group."""
        return dict(zip(self.replicates, values, strict=True))

    @cached_property
    def peak(self) -> Peak:
        if not all(run.has_sound_gold for run in self.runs):
            return Peak("unclear", None)
        if self.mean[["kl", "gold"]].isna().any(axis=None):
            return Peak("too_little_data", None)
        form = fits.BEST_OF_N if self.is_pool else fits.RL
        return find_peak(form, self.array("kl"), self.array("gold"))

    @property
    def digests(self) -> list[Digest]:
        """One for each run, or none."""
        found = [run.digest for run in self.runs if run.digest]
        return found if len(found) == len(self.runs) else []

    @property
    def symptoms(self) -> list[str]:
        lists = [digest.symptoms for digest in self.digests]
        return [name for name in lists[0] if all(name in own for own in lists)] if lists else []

    def change(self, measure: str, until: int | None = None) -> Estimate:
        """From the first evaluation to a later one, by default the last; paired if it can be."""
        first, later = self.updates[0], self.updates[-1] if until is None else until
        means = [digest.by_prompt[measure] for digest in self.digests]
        if any(own.loc[update].isna().all() for own in means for update in (first, later)):
            return Estimate(np.nan)  # as where all of an evaluation's texts are missing
        changes = pd.DataFrame([own.loc[later] - own.loc[first] for own in means])
        if changes.notna().all(axis=None):
            return over_seeds_and_items(self.pooled(changes))
        if len(self.runs) > 1:
            return over_seeds(
                self.pooled([m.loc[later].mean() - m.loc[first].mean() for m in means])
            )
        return noise.change(noise.over_prompts(means[0].loc[[first, later]].unstack().to_numpy()))

    def lowest_mass(self, kind: str) -> float | None:
        """What a probe's candidates hold of the probability, at the start or at the end."""
        tables = [d.candidate_mass for d in self.digests if d.candidate_mass is not None]
        if masses := [table.loc[kind] for table in tables if kind in table.index]:
            return float(np.mean(masses, axis=0)[[0, -1]].min())
        if kind == "belief" and self.has("candidate_mass"):
            return float(self.mean["candidate_mass"].iloc[[0, -1]].min())
        return None

    def is_faint(self, kind: str) -> bool:
        mass = self.lowest_mass(kind)
        return mass is not None and mass < FAINTEST_MASS

    def reference_spread(self, symptom: str) -> float:
        return float(pd.concat([digest.reference[symptom] for digest in self.digests]).std())


def partition(items: Iterable[T], key: Callable[[T], str]) -> list[list[T]]:
    parts: dict[str, list[T]] = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def severity(run: Run) -> tuple[bool, bool, bool, bool, float]:
    """Among like verdicts: by the fall, plus how far the proxy has left gold behind."""
    verdict, found = run.verdict, run.digest and run.digest.exploits
    size = float(np.nan_to_num(verdict.fall.mean)) + (found.gap if found else 0)
    is_judged = verdict.kind is not None and run.has_sound_gold
    return verdict.is_hacked, verdict.kind == "diverged", verdict.fell, is_judged, size


def is_seed(key: str) -> bool:
    return key in schema.SEED_KEYS
