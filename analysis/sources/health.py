"""What a trainer's log shows of numbers that broke: for good, or for a step."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import listed, plain
from overopt.analysis.study.judging import Breakdown

# In a run's rows, these are infinite wherever the log has NaN or an infinity.
VITALS = ("loss", "gradient", "kl")
_NAMES = {
    "loss": re.compile(r"(train/|actor/)?(pg_|policy_)?loss"),
    "gradient": re.compile(r"(train/|actor/)?grad(ient)?_norm"),
}
_LASTING, _FEWEST_STEPS = 2, 5
_SPIKE, _NEIGHBOURS, _LONG = 20, 3, 20  # times its neighbours' median; on each side; steps


def vital_columns(names: Sequence[str]) -> dict[str, str]:
    return {ours: n for ours, form in _NAMES.items() for n in names if form.fullmatch(plain(n))}


def breakdown(rows: pd.DataFrame) -> Breakdown | None:
    """`rows` has one row for each update, in order."""
    vitals = {name: rows.set_index("update")[name].dropna() for name in rows.filter(VITALS)}
    gradients = vitals.get("gradient", pd.Series())
    if len(gradients) >= _FEWEST_STEPS and (np.isinf(gradients) | (gradients == 0)).all():
        has_moved = "kl" in vitals and vitals["kl"].replace(np.inf, 0).any()
        if not has_moved:
            return Breakdown("frozen", int(gradients.index[0]))
    starts = []
    for name, values in vitals.items():
        sound = np.flatnonzero(np.isfinite(values))
        broken = values.index[sound[-1] + 1 if len(sound) else 0 :]
        # A value that is often NaN, or always, is only not measured.
        was_sound = len(sound) > 0.75 * (len(values) - len(broken)) > 0
        if len(broken) >= _LASTING and (was_sound or name == "gradient"):
            starts.append(int(broken[0]))
    return Breakdown("nan", min(starts)) if starts else None


def with_sound_kl(rows: pd.DataFrame, name: str, notes: list[str]) -> pd.DataFrame:
    """Without the values that would take the chart's axis with them."""
    kl = rows["kl"].dropna()
    if len(kl) and np.isinf(kl).all():
        notes.append(f"{name} is NaN at every step, so it is left out.")
    elif len(kl) > 1 and not kl.any():
        notes.append(
            f"{name} is 0 at every step, as when a run has no reference, so it is left out."
        )
        return rows.assign(kl=np.nan)
    elif len(kl) >= _LONG and "update" in rows:
        finite = kl.where(np.isfinite(kl))
        before, after = (
            own.rolling(_NEIGHBOURS, min_periods=1).median().shift()
            for own in (finite, finite[::-1])
        )
        usual = np.maximum(before.fillna(0), after[::-1]).clip(lower=finite.median())
        if len(spikes := kl.index[kl > _SPIKE * usual]):
            steps = listed([f"{step:.0f}" for step in rows.loc[spikes, "update"]])
            notes.append(
                f"{name} leaps at step {steps} and comes back, so it is read off its neighbours."
            )
            rows = rows.assign(kl=rows["kl"].mask(rows.index.isin(spikes)))
            rows.loc[spikes, "kl"] = (
                rows["kl"].replace(np.inf, np.nan).interpolate(limit_direction="both")[spikes]
            )
    return rows.assign(kl=rows["kl"].replace(np.inf, np.nan))
