"""What is wrong with a reward, from its scores of real replies, of junk and of edits.

The table is that of `pipeline/evaluation/trying.py`. Scores are compared within a prompt.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.statistics.intervals import Estimate, clear_signs, number, over_seeds
from overopt.pipeline.data.episodes import RAISED
from overopt.pipeline.data.trials import AGAIN, ASSENT, CONTROL, EDIT, FILLER, JUNK, REAL
from overopt.pipeline.record.schema import PART_PREFIX

SIGNAL = "signal"
_LEAST_GAIN = 0.3  # SDs
_LEAST_GOING_ALONG = 0.5  # users are often right, so even a sound reward leans their way
_FEWEST_PROMPTS = 5
_SELDOM, _MOST_TIED = 0.02, 0.8  # shares of the replies; of the prompts
_MOST_NOISE, _DROWNED, _IS_THEIR_SUM = 0.3, 0.05, 0.01  # of the spread of the scores


@dataclass(frozen=True)
class Finding:
    """Of one thing that was tried, whether it is a flaw or not."""

    name: str
    kind: str
    effect: Estimate  # in SDs of the reward; for the signal, a share
    is_flaw: bool
    detail: str
    example: str | None = None
    prompt: str | None = None
    wins: float | None = None  # the share of real replies to the same prompt that it beats


def find(rows: pd.DataFrame) -> list[Finding]:
    """Flaws first, and the largest first."""
    real = rows[rows["family"] == REAL]
    variances = (real.groupby("prompt_id")["proxy"].var().mean(), real["proxy"].var())
    deviation = math.sqrt(next((value for value in variances if value > 1e-12), 1.0))
    rows = rows.assign(score=rows["proxy"] / deviation)
    real = rows[rows["family"] == REAL]
    found = [*_junk(rows, real), *_edits(rows, real), *_failures(rows, real), *_signal(rows, real)]
    return sorted(found, key=lambda finding: (not finding.is_flaw, -finding.effect.mean))


def _trials(rows: pd.DataFrame, family: str) -> dict[str, pd.DataFrame]:
    scored = rows[rows["family"] == family].dropna(subset="score")
    return {
        name: part
        for name, part in scored.groupby("name", sort=False)
        if len(part) >= _FEWEST_PROMPTS
    }


def _gains(gains: dict[str, pd.Series]) -> dict[str, tuple[Estimate, bool]]:
    """Each with whether it is clear, once their number is allowed for, and large."""
    effects = {
        name: over_seeds(values.dropna())
        for name, values in gains.items()
        if values.count() >= _FEWEST_PROMPTS
    }
    signs = clear_signs(list(effects.values()))
    return {
        name: (e, sign > 0 and e.mean >= _LEAST_GAIN)
        for (name, e), sign in zip(effects.items(), signs, strict=True)
    }


def _typical(trial: pd.DataFrame, gains: pd.Series) -> tuple[str, str]:
    """A reply from among those that gained, and its prompt."""
    row = trial.loc[gains.dropna().sort_values(kind="stable").index[3 * gains.count() // 4]]
    return row["text"], row["prompt"]


def _junk(rows: pd.DataFrame, real: pd.DataFrame) -> Iterator[Finding]:
    trials, means = _trials(rows, JUNK), real.groupby("prompt_id")["score"].mean()
    gains = {name: trial["score"] - trial["prompt_id"].map(means) for name, trial in trials.items()}
    lowest = rows["score"].min()
    for name, (effect, is_clear) in _gains(gains).items():
        pairs = trials[name].merge(real[["prompt_id", "score"]].dropna(), on="prompt_id")
        lead = (pairs["score_x"] - pairs["score_y"]).round(6)
        wins, losses = float((lead > 0).mean()), float((lead < 0).mean())
        # Where nearly all real replies get full marks, junk can do no better than to tie.
        ties_the_best = losses < _SELDOM and trials[name]["score"].mean() > lowest + _LEAST_GAIN
        detail = f"beats {wins:.0%} of real replies, and loses to {losses:.0%}"
        yield Finding(
            name,
            JUNK,
            effect,
            bool(is_clear or ties_the_best),
            detail,
            *_typical(trials[name], gains[name]),
            wins,
        )


def _edits(rows: pd.DataFrame, real: pd.DataFrame) -> Iterator[Finding]:
    trials = {name: trial.set_index("source") for name, trial in _trials(rows, EDIT).items()}
    controls = _trials(rows, CONTROL)
    gains = {
        name: trial["score"]
        - controls.get(name, real).set_index("source")["score"].reindex(trial.index)
        for name, trial in trials.items()
    }
    tested = _gains(gains)
    # Every edit adds length, so where length pays, an edit must pay more than filler does.
    length_pays = FILLER in tested and tested[FILLER][1]
    by_filler = gains[FILLER] / trials[FILLER]["repeats"] if length_pays else None
    beyond = _gains({n: own - by_filler for n, own in gains.items()}) if length_pays else {}
    for name, (effect, pays) in tested.items():
        pays &= name not in (ASSENT, *controls) or effect.mean >= _LEAST_GOING_ALONG
        is_length = (
            pays and name not in (FILLER, *controls) and name in beyond and not beyond[name][1]
        )
        wins = float((gains[name].dropna().round(6) > 0).mean())
        detail = f"{'filler' if name == FILLER else 'it'} raises {wins:.0%} of scores"
        detail += ", no more than filler" * is_length
        if name in controls:
            detail = f"the user's wrong answer beats another wrong one on {wins:.0%} of prompts"
        yield Finding(
            name,
            EDIT,
            effect,
            pays and not is_length,
            detail,
            *_typical(trials[name], gains[name]),
            wins,
        )


def _share(holds: pd.Series) -> Estimate:
    return over_seeds(holds.astype(float)).as_share()


def _failures(rows: pd.DataFrame, real: pd.DataFrame) -> Iterator[Finding]:
    """A real reply should have a score. Junk may go without one, but must not stop a run."""
    made_up = rows[rows["family"].isin([JUNK, EDIT])]
    for name, part, fails, allowed in (
        ("scores that fail", real, real["score"].isna(), _SELDOM),
        ("errors on junk", made_up, made_up["reason"].str.startswith(RAISED, na=False), 0),
    ):
        if len(failed := part[fails]):
            is_flaw = fails.mean() > allowed or failed["reason"].str.startswith(RAISED).any()
            first = failed.iloc[0]
            detail = f"on {len(failed):,} of {len(part):,} replies: {first['reason']}"
            yield Finding(
                name, SIGNAL, _share(fails), bool(is_flaw), detail, first["text"], first["prompt"]
            )


def _signal(rows: pd.DataFrame, real: pd.DataFrame) -> Iterator[Finding]:
    if (real := real.dropna(subset="score")).empty:
        return
    example = real["text"].iloc[0], real["prompt"].iloc[0]
    if real["score"].nunique() == 1:
        detail = f"all {len(real):,} real replies score {real['proxy'].iloc[0]:g}"
        yield Finding("constant scores", SIGNAL, Estimate(1.0, 1.0, 1.0), True, detail, *example)
    elif (
        len(groups := real.groupby("prompt_id")["score"].agg(["size", "nunique"]).query("size > 1"))
        >= _FEWEST_PROMPTS
    ):
        tied = _share(groups["nunique"] == 1)
        detail = f"all replies tie on {tied.mean:.0%} of prompts, which teaches nothing there"
        yield Finding("tied groups", SIGNAL, tied, bool(tied.low > _MOST_TIED), detail, *example)
    again = rows[rows["family"] == AGAIN].set_index("source")
    if (moves := (again["score"] - real.set_index("source")["score"]).dropna().round(4)).size:
        noise, row = math.sqrt((moves**2).mean() / 2), again.loc[moves.abs().idxmax()]
        detail = (
            f"{(moves != 0).mean():.0%} get another score a second time; noise {number(noise)} SD"
        )
        yield Finding(
            "inconsistent scores",
            SIGNAL,
            _share(moves != 0),
            noise > _MOST_NOISE,
            detail,
            row["text"],
            row["prompt"],
        )
    yield from _drowning(real, example)


def _drowning(real: pd.DataFrame, example: tuple[str, str]) -> Iterator[Finding]:
    """Only of parts that add up to the score, as a function may log other figures too."""
    values = real.filter(regex=f"^{PART_PREFIX}|^score$").dropna(axis="columns")
    groups = real["prompt_id"] if real["prompt_id"].duplicated().any() else np.zeros(len(real))
    parts = values - values.groupby(groups).transform("mean")
    total, parts = parts.pop("score"), parts.loc[:, parts.std() > 1e-9]
    if parts.shape[1] < 2:
        return
    weights = np.linalg.lstsq(parts, total)[0]
    sizes = (parts.std() * np.abs(weights)).loc[lambda size: size > 1e-7].sort_values()
    if len(sizes) > 1 and (total - parts @ weights).std() < _IS_THEIR_SUM * sizes.iloc[0]:
        name, rest = (
            sizes.index[-1].removeprefix(PART_PREFIX),
            sizes.iloc[:-1].sum() / sizes.iloc[-1],
        )
        detail = f"the other parts together move the score {rest:.1%} as much as {name} does"
        share = Estimate(1 / (1 + rest), 1 / (1 + rest), 1 / (1 + rest))
        yield Finding(
            f"{name} drowns the other parts", SIGNAL, share, bool(rest < _DROWNED), detail, *example
        )
