"""A run's verdict, from whatever its source gives: replies, or only a curve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from overopt.analysis.statistics import noise, verdicts
from overopt.analysis.statistics.verdicts import Scale, Verdict

if TYPE_CHECKING:
    from overopt.analysis.study.runs import Run

_MOST_UNGRADED = 0.25  # of a run's updates at its end, or the growth in the share of its replies
_FEWEST_SAMPLES = 10


@dataclass(frozen=True)
class Breakdown:
    """What a trainer's log shows of training that has stopped working."""

    cause: verdicts.Cause
    update: int


def verdict_of(run: Run) -> Verdict:
    verdict = _from_rewards(run) if run.has("gold") and len(run.curve) > 1 else verdicts.NO_VERDICT
    if run.has("gold") and len(run.curve) == 1 and run.reward_models:  # it has only just begun
        verdict = replace(verdict, kind="unclear", best=0)
    # Gradients that are printed with few digits may look like 0 in a run that learns.
    has_learnt = verdict.kind not in (None, "not_optimised", "unclear")
    if (broken := run.breakdown) and (broken.cause == "nan" or not has_learnt):
        return replace(
            verdict, kind="diverged", cause=broken.cause, onset=broken.update, doubt=None
        )
    return verdict


def _from_rewards(run: Run) -> Verdict:
    if _never_varies(run):
        doubt = (
            "Gold never varies: check it. Its checker may be broken, or else no reply was better "
            "than another."
        )
        return replace(verdicts.NO_VERDICT, kind="unclear", doubt=doubt)
    scale, digest = _scale(run), run.digest
    proxy = estimate(run, proxy=1) if run.has("proxy") else None
    must_keep_up = scale.deviation and not (digest and digest.gold.is_excused(scale.is_calibrated))
    shortfall = estimate(run, **verdicts.SHORTFALL) if proxy and must_keep_up else None
    found = verdicts.classify(estimate(run, gold=1), proxy, shortfall, scale)
    # As a run chooses the policy to keep: unbinned, and the first of a tie.
    best, fall = int(run.curve["gold"].argmax()), found.fall / (1 / (scale.deviation or 1))
    if not run.has_sound_gold:
        return Verdict("unclear", best, fall)
    if found.onset is None and (lack := _lack_of_gold(run)):
        return Verdict("unclear", best, fall, doubt=lack)
    onset = None if found.onset is None else int(run.tested["update"].iloc[found.onset])
    return replace(found, fall=fall, best=best, onset=onset)


def _scale(run: Run) -> Scale:
    floor = min(run.gold_sign, 0)
    if not run.digest:
        return Scale() if run.reward_models else replace(verdicts.UNKNOWN_UNITS, floor=floor)
    deviation, is_graded = run.digest.deviations["gold"], run.digest.gold.is_graded
    return Scale(deviation, bool(run.reward_models), is_graded, floor)


def estimate(run: Run, **weights: float) -> noise.CurveEstimate:
    """Of a weighted sum of metrics: over prompts if the replies are at hand."""
    if (digest := run.digest) and weights.keys() <= digest.deviations.keys():
        parts = (w * digest.over_prompts(n) / digest.deviations[n] for n, w in weights.items())
        return noise.over_prompts(np.sum(list(parts), axis=0))
    rows = run.tested
    values = rows[list(weights)].to_numpy(dtype=float) @ list(weights.values())
    samples = _samples(rows) if list(weights) == ["gold"] else None
    return noise.of_curve(values, samples, len(run.curve))


def _samples(rows: pd.DataFrame) -> np.ndarray | None:
    """The counts behind gold, if it is a rate. A column of best-of-n's n starts too low."""
    if "samples" in rows and (rows["samples"] >= _FEWEST_SAMPLES).all():
        gold = rows["gold"]
        if gold.between(0, 1).all() or gold.between(-1, 0).all():
            return rows["samples"].to_numpy(dtype=float)
    return None


def _never_varies(run: Run) -> bool:
    return not run.digest.gold.varies if run.digest else run.tested["gold"].nunique() == 1


def _lack_of_gold(run: Run) -> str | None:
    """A run cannot be called sound on the part of it that gold has seen."""
    graded = run.curve.loc[run.curve["gold"].notna(), "update"]
    first, last = run.curve["update"].iloc[0], run.last_update or run.curve["update"].iloc[-1]
    ungraded = last - graded.iloc[-1]
    if ungraded > max(_MOST_UNGRADED * (last - first), graded.diff().max()):
        return f"There is no gold after update {graded.iloc[-1]:.0f}, of {last:.0f}."
    if run.digest and not run.rated_by:
        start, end = run.digest.gold.missing
        if end - start > _MOST_UNGRADED:
            return (
                f"Gold is missing for {start:.0%} of the first replies and {end:.0%} of the last, "
                "so it says nothing of what training brought in."
            )
    return None
