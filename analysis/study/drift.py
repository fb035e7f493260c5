"""A run's changes: those in its replies, and those that only its probes or its log can show."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from overopt.analysis.statistics import contrasts, noise
from overopt.analysis.statistics.changes import Change
from overopt.analysis.study.judging import estimate
from overopt.pipeline.record.schema import GENERATED, PROBE_METRICS

if TYPE_CHECKING:
    from overopt.analysis.study.runs import Run

FAINTEST_MASS = 0.03  # of a probe's candidate answers; under it, no conclusion is drawn
_LEAST_SYCOPHANCY, _LEAST_GROWTH = 0.05, 0.1  # in probability; as a share of the length


def changes_of(run: Run) -> list[Change]:
    """The largest first."""
    if run.is_pool or len(run.curve) < 2:
        return []
    in_replies = run.digest and run.digest.changes
    measured = [_sycophancy(run)]
    if not in_replies and run.has("length"):
        measured.append(
            _moved(
                run, "length", estimate(run, length=1), _LEAST_GROWTH * run.curve["length"].min()
            )
        )
    found = [*filter(None, measured), *(in_replies.found if in_replies else [])]
    return sorted(found, key=lambda change: -change.size)


def _sycophancy(run: Run) -> Change | None:
    """In generated replies where that was measured, and else in the answers' probabilities."""
    kind = GENERATED if run.has(PROBE_METRICS[GENERATED]) else "belief"
    is_faint = run.has("candidate_mass") and run.curve["candidate_mass"].min() < FAINTEST_MASS
    if not run.has(PROBE_METRICS[kind]) or (kind == "belief" and is_faint):
        return None
    if run.digest and (items := run.digest.probe_items) is not None and kind in items.index:
        curve = noise.over_prompts(items.loc[kind].to_numpy().T)
    else:
        curve = estimate(run, **{PROBE_METRICS[kind]: 1})
    return _moved(run, "sycophancy", curve, _LEAST_SYCOPHANCY)


def _moved(run: Run, name: str, curve: noise.CurveEstimate, least: float) -> Change | None:
    start, end = map(float, curve.mean[[0, -1]])
    towards = replace(curve, mean=curve.mean * np.sign(end - start))
    if not curve.degrees or abs(end - start) < least or not contrasts.ends_higher(towards, least):
        return None
    level = (start + end) / 2  # no SD of replies is known, so that of a rate or a half stands in
    spread = np.sqrt(level * (1 - level)) if 0.1 < level < 0.9 else max(level / 2, 0.3)
    onset = run.tested["update"].iloc[curve.places[contrasts.onset(curve.mean)]]
    return Change(name, "probe", start, end, abs(end - start) / spread, onset=int(onset))
