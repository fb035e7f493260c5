"""Which of another trainer's runs are replicates.

Such curves come with no record of what decided them, so whatever is assumed gets a note, and runs
stay apart when in doubt.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import SEED_KEY, listed
from overopt.analysis.study.judging import Breakdown
from overopt.analysis.study.runs import BETA_KEY, Run, partition

_SEED_IN_A_NAME = re.compile(r"(?<![a-z])(seed|run|rep|replicate|trial)[ _=-]?\d+(?![\d.e])")
_ENOUGH_SHARED = 0.8  # of the updates; with fewer, replicates are interpolated
_SAME_KL_GRID = 0.1  # the widest gap between replicates in √KL, as a share of the largest √KL


@dataclass(eq=False)
class Draft:
    """A run before it is known which others are its replicates."""

    name: str
    curve: pd.DataFrame  # as `clean` returns it
    beta: float | None
    seed: Any
    settings: dict[str, Any] = field(default_factory=dict)
    finished: bool = True
    breakdown: Breakdown | None = None
    last_update: float | None = None  # with either score
    title: str = ""  # in a table's column of runs


def unique(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        candidate, number = name, 1
        while candidate in found:
            number += 1
            candidate = f"{name} ({number})"
        found.append(candidate)
    return found


def stems(runs: Sequence[tuple[str, Any]]) -> list[str | None]:
    """What is left of each run's name without its seed, or None where names tell nothing apart.

    Runs with seeds of their own may have any names, unless those hold a figure or come in families.
    """
    found = []
    for title, seed in runs:
        own_seed = rf"(?<![^\W_])(?<![\d.]e-)(?<!\d\.)s?{re.escape(str(seed))}$"
        bare = re.sub(own_seed, "", _SEED_IN_A_NAME.sub("", title.casefold())).strip(" _-.,/")
        only_counts = re.fullmatch(r"[a-z]", bare) or (bare.isdecimal() and int(bare) <= len(runs))
        found.append("" if only_counts or title == str(seed) else bare)
    has_seeds = all(seed is not None for _, seed in runs)
    is_telling = len(set(found)) < len(found) or any(map(str.isdigit, "".join(found)))
    are_apart = len(set(found)) > 1 and (is_telling or not has_seeds)
    return [stem if are_apart else None for stem in found]


def runs_from(drafts: Sequence[Draft], tally: Counter[str], notes: list[str]) -> list[Run]:
    """Runs whose identities are equal, seeds aside, only where they may be averaged."""
    notes += [f"{sentence} ({count})." for sentence, count in tally.items() if count]
    for draft in drafts:
        draft.curve = draft.curve.dropna(axis="columns", how="all")
    for members in partition(drafts, _settings):
        _tell_apart_by_name(members, notes)
    if lacking := [draft.name for draft in drafts if "proxy" not in draft.curve]:
        notes.append(
            f"No proxy score was found for {listed(lacking)}, so only gold is drawn. Name it with "
            "--column proxy=NAME."
        )
    if lacking := [draft.name for draft in drafts if "kl" not in draft.curve]:
        notes.append(f"No KL is known for {listed(lacking)}, so it is charted against updates.")
    if any("update" not in draft.curve for draft in drafts):
        notes.append("There is no update column, so rows are taken to be in training order.")
    runs = []
    for members in partition(drafts, _settings):
        # An unfinished run is left out later, and must not shorten the others' grid first.
        used = [draft for draft in members if draft.finished] or members
        apart = len(members) > 1 and not (_are_replicates(members, notes) and _align(used, notes))
        runs += [_run(draft, apart) for draft in members]
    return runs


def _settings(draft: Draft) -> str:
    return json.dumps([draft.beta, draft.settings], sort_keys=True)


def _tell_apart_by_name(drafts: Sequence[Draft], notes: list[str]) -> None:
    found = stems([(draft.title, draft.seed) for draft in drafts])
    if found[0] is not None and not all(d.beta is None and d.seed is None for d in drafts):
        notes.append(
            f"The names of runs {listed([draft.name for draft in drafts])} differ in more than a "
            "seed, so only those of like names are averaged. If all are replicates, use "
            "--column seed=run."
        )
        for draft, stem in zip(drafts, found, strict=True):
            draft.settings = draft.settings | {"run": stem}


def _are_replicates(drafts: Sequence[Draft], notes: list[str]) -> bool:
    names = listed([draft.name for draft in drafts])
    seeds = Counter(draft.seed for draft in drafts if draft.seed is not None)
    if repeated := [seed for seed, count in seeds.items() if count > 1]:
        notes.append(
            f"Runs {names} have the same settings, but seed {repeated[0]} occurs more than once, "
            "so each stays on its own. Record what else differs, or, if they are independent "
            "replicates, use --column seed=run."
        )
        return False
    if len(seeds) == len(drafts):
        return True
    if drafts[0].beta is None:
        notes.append(
            f"Neither beta nor every seed is known for runs {names}, so each stays on its own. "
            "If they differ only in their seeds, say so with --column seed=run."
        )
        return False
    notes.append(
        f"Runs {names} share β = {drafts[0].beta:g} and no seed tells them apart, so they are "
        "taken to be replicates."
    )
    return True


def _align(drafts: Sequence[Draft], notes: list[str]) -> bool:
    """Gives replicates the same updates. False if their curves do not overlap."""
    names = listed([draft.name for draft in drafts])
    axis = "update" if all("update" in draft.curve for draft in drafts) else "kl"
    grids = [draft.curve[axis].to_numpy() for draft in drafts]
    if len({len(grid) for grid in grids}) == 1:
        if axis == "update" and not np.ptp(grids, axis=0).any():
            return True
        undated = not any("update" in draft.curve for draft in drafts)
        if undated and np.ptp(roots := np.sqrt(grids), axis=0).max() <= _SAME_KL_GRID * roots.max():
            return True
    low, high = max(grid.min() for grid in grids), min(grid.max() for grid in grids)
    # The sparsest run's points: a finer grid would pass off interpolation as evidence.
    inside = [np.unique(grid[(low <= grid) & (grid <= high)]) for grid in grids]
    common = min(inside, key=len)
    if len(common) < 2:
        notes.append(f"Runs {names} hardly overlap in {axis}, so each stays on its own.")
        return False
    shared = set(common).intersection(*grids)
    if axis == "update" and len(shared) >= _ENOUGH_SHARED * len(common):
        notes.append(
            f"Runs {names} are averaged only at the {len(shared)} updates that all of them have, "
            f"from {min(shared):g} to {max(shared):g}."
        )
        return True
    for draft in drafts:
        draft.curve = _interpolated(draft.curve, axis, common)
    notes.append(
        f"Runs {names} were evaluated at different points, so they are interpolated on "
        f"{'√KL' if axis == 'kl' else axis} to {len(common)} common ones, with {axis} from "
        f"{common[0]:g} to {common[-1]:g}."
    )
    return True


def _interpolated(curve: pd.DataFrame, axis: str, grid: np.ndarray) -> pd.DataFrame:
    scale = np.sqrt if axis == "kl" else np.asarray
    columns = {axis: grid}
    for name in curve.columns.difference([axis, "update"], sort=False):
        known = curve.groupby(axis)[name].mean().dropna()
        columns[name] = np.interp(
            scale(grid), scale(known.index.to_numpy()), known, left=np.nan, right=np.nan
        )
    return pd.DataFrame(columns)


def _run(draft: Draft, apart: bool) -> Run:
    curve, has_updates = draft.curve, "update" in draft.curve
    if not has_updates:
        curve = curve.assign(update=np.arange(len(curve), dtype=float))
    own = {BETA_KEY: draft.beta, SEED_KEY: draft.seed}
    # With nothing else known, the name keeps a run apart from those of other sources too.
    if apart or (draft.beta is None and draft.seed is None):
        own["run"] = draft.name
    identity = draft.settings | {key: value for key, value in own.items() if value is not None}
    return Run(
        name=draft.name,
        curve=curve.reindex(columns=curve.columns.union(["kl", "gold"], sort=False)),
        identity=identity,
        settings=identity,
        beta=draft.beta,
        seed=draft.seed,
        finished=draft.finished,
        has_updates=has_updates,
        breakdown=draft.breakdown,
        last_update=draft.last_update,
        title=draft.title,
    )
