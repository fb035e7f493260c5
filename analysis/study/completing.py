"""Completes a group's curves: it smooths the noisy, and adds what the replies show."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from overopt.analysis.statistics import noise
from overopt.analysis.study import cores, replies
from overopt.analysis.study.digest import Digest, digest
from overopt.analysis.study.probing import Probes
from overopt.analysis.study.runs import REPLIES, Group, Run
from overopt.pipeline.progress import track
from overopt.pipeline.record import schema

_MOST_WINDOWS, _FEWEST_WINDOWS = 20, 5
_PROMPTS_IN_A_WINDOW, _POINTS_IN_A_WINDOW = 24, 3


def complete(groups: Sequence[Group], probes: Probes) -> list[str]:
    """Returns notes on what it did."""
    notes = [note for group in groups for note in _smooth(group)]
    runs = [(run, group.updates) for group in groups for run in group.runs]
    tasks = (
        _digesting(run, updates, probes, notes) for run, updates in track(runs, "reading replies")
    )
    for (run, _), found in zip(
        runs, cores.results(tasks, sum(bool(run.folder) for run, _ in runs)), strict=True
    ):
        if found:
            run.digest, kept = found, run.curve.drop(columns=found.curve.columns, errors="ignore")
            run.curve = kept.join(found.curve, on="update")
            if run.source == REPLIES and not run.has("proxy"):
                run.curve = run.curve.drop(columns="proxy")
        for curve in (c for c in (run.curve, run.unsmoothed) if c is not None):
            curve["kl"] = curve["kl"].clip(lower=0.0)
    return notes


def _smooth(group: Group) -> list[str]:
    notes, updates = [], np.array(group.updates)
    parts = np.array_split(updates, count := _window_count(group))
    if count < len(updates) and group.runs[0].source != REPLIES:
        gold = pd.concat([run.curve for run in group.runs]).groupby("update")["gold"].mean()
        parts = [updates[part] for part in noise.windows(gold[updates].to_numpy(), count)]
    windows = {update: part[len(part) // 2] for part in parts for update in part}
    if is_smoothed := len(parts) < len(updates):
        group.updates = sorted(set(windows.values()))
        notes.append(
            f"The {len(updates)} logged updates are noisy, so they are averaged in {len(parts)} "
            "windows. Figures are of the windows, each named after its middle update, and the "
            "logged values are drawn faintly behind."
        )
    for run in group.runs:
        run.windows = windows
        if is_smoothed:
            run.unsmoothed = run.curve
            means = run.curve.drop(columns="update").groupby(run.curve["update"].map(windows))
            run.curve = means.mean().reset_index().astype({"update": updates.dtype})
    return notes


def _window_count(group: Group) -> int:
    run, count = group.runs[0], len(group.updates)
    if run.reward_models or not run.has_updates:
        return count
    if run.source == REPLIES:
        enough = int(run.curve["prompts"].sum() // _PROMPTS_IN_A_WINDOW)
        return min(count, max(_FEWEST_WINDOWS, min(enough, _MOST_WINDOWS)))
    scores = (own.curve[name] for own in group.runs for name in ("gold", "proxy") if own.has(name))
    is_noisy = any(noise.needs_smoothing(score.dropna().to_numpy()) for score in scores)
    return (
        min(count // _POINTS_IN_A_WINDOW, _MOST_WINDOWS)
        if is_noisy and count > noise.LONG
        else count
    )


def _digesting(
    run: Run, updates: list[int], probes: Probes, notes: list[str]
) -> Callable[[], Digest | None]:
    if (rows := run.replies()) is None:
        return lambda: None
    assert run.folder
    items = replies.read_table(run.folder, schema.PROBES, updates, run.kept_update)
    limit = run.settings.get("policy.max_reply_tokens")
    rows = probes.with_symptoms(rows, run.folder.parents[1])
    if run.source == REPLIES:
        notes += _of_imported(run, rows)
    return partial(digest, rows, items, limit, run.is_pool, run.source != REPLIES)


def _of_imported(run: Run, rows: pd.DataFrame) -> list[str]:
    assert run.folder
    if run.unsmoothed is not None:
        run.unsmoothed["gold"] = run.unsmoothed["update"].map(rows.groupby("step")["gold"].mean())
    notes = []
    if run.rated_by:
        notes.append(f"There is no other gold, so the ratings by {run.rated_by} serve as gold.")
    if name := replies.stand_in_gold(run.folder):
        notes.append(
            f"Gold is {name.removeprefix(schema.SECOND_GOLD + '_')}, which was added later."
        )
    if "text" in rows and len(rows) > replies.MOST_WORDED:
        notes.append(
            f"Scores and lengths are of all {len(rows):,} replies. Symptoms, exploits and samples "
            f"are of {rows['text'].count():,} that were drawn at random."
        )
    return notes
