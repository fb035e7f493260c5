"""Boils one run's responses and probes down to what the report needs, so memory stays small."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.analysis.statistics import candidates, changes, exploits
from overopt.analysis.statistics import responses as statistics
from overopt.analysis.statistics.changes import MISSING_GOLD
from overopt.analysis.statistics.passes import pass_rates
from overopt.analysis.study.replies import weights_in
from overopt.pipeline.record import schema

_LENGTH_BUCKETS = 10


@dataclass(frozen=True)
class Digest:
    symptoms: list[str]
    curve: pd.DataFrame  # by update: the means of symptoms and second golds, and pair_agreement
    by_prompt: pd.DataFrame  # by update and prompt: the means of symptoms and scores
    reference: pd.DataFrame  # the first evaluation's replies, with their symptoms and scores
    last: pd.DataFrame  # and the last one's
    length_counts: pd.Series  # by update and tokens
    length_gain: statistics.LengthGain | None
    probe_items: pd.DataFrame | None  # by kind and item; a column for each update
    candidate_mass: pd.DataFrame | None  # by kind; a column for each update
    exploits: exploits.Exploits | None
    changes: changes.Changes | None
    gold: statistics.GoldTraits
    deviations: Mapping[str, float]  # one standard deviation of gold and of the proxy
    unscored: Mapping[str, pd.Series]  # by reward: how many replies lack a score for each reason
    replies: int

    def over_prompts(self, measure: str) -> np.ndarray:
        """[evaluations, prompts], NaN where a prompt was not asked."""
        return self.by_prompt[measure].unstack().to_numpy(dtype=float)


def digest(
    rows: pd.DataFrame,
    items: pd.DataFrame | None,
    reply_limit: int | None,
    is_pool: bool,
    is_calibrated: bool,
) -> Digest:
    """`rows` have their symptoms. The scores of imported replies are not calibrated."""
    rewards = ("gold", "proxy")
    deviations = {r: 1.0 if is_calibrated else statistics.spread(rows, r) for r in rewards}
    seconds = [name for name in rows if name.startswith(schema.SECOND_GOLD)]
    named = [name for name in rows if name.startswith(schema.SYMPTOM_PREFIX)]
    symptoms = list(rows.filter(["length", "agreement", *named, "log_perplexity"]))
    symptoms = symptoms if "text" in rows else []
    measures = list(dict.fromkeys(["length", *symptoms, "proxy", "gold", *seconds]))
    charted = [name for name in measures if not is_calibrated or name not in rewards]
    first, last = (rows[rows["update"] == pick(rows["update"])] for pick in (min, max))

    gain, in_sds = None, rows.assign(**{r: rows[r] / sd for r, sd in deviations.items()})
    if weights := weights_in(rows):  # best-of-n: one pool, weighted anew for each n
        by_prompt = candidates.picked(rows, measures, [rows[name] for name in weights])
    elif is_pool:
        by_prompt = candidates.picked(candidates.usable(rows), measures)
    else:
        by_prompt = rows.groupby(["update", "prompt_id"])[measures].mean()
    curve = by_prompt[charted].groupby("update").mean()
    if not is_pool:
        agreement = {u: statistics.pair_agreement(part) for u, part in in_sds.groupby("update")}
        curve = curve.assign(pair_agreement=agreement).join(pass_rates(rows))
        if rows[["tokens", "proxy"]].notna().any().all():
            longest = max(reply_limit or rows["tokens"].quantile(0.99), 1)
            gain = statistics.length_gain(first, last, math.ceil(longest / _LENGTH_BUCKETS))

    kept = ["update", "prompt_id", "prompt", "text", "shaped", *measures]
    traits = statistics.gold_traits(rows)
    return Digest(
        symptoms=symptoms,
        curve=curve,
        by_prompt=by_prompt,
        reference=first.filter(kept),
        last=last.filter(kept),
        length_counts=rows.groupby(["update", "tokens"]).size(),
        length_gain=gain,
        probe_items=None
        if items is None
        else items.pivot_table("value", ["kind", "item_id"], "update"),
        candidate_mass=None
        if items is None
        else items.pivot_table("candidate_mass", "kind", "update"),
        exploits=_exploits(in_sds, symptoms, same_units=is_calibrated and traits.is_graded),
        changes=None if is_pool else _changes(rows, symptoms),
        gold=traits,
        deviations=deviations,
        unscored={name: _reasons(rows, name) for name in (*rewards, *seconds)},
        replies=len(rows),
    )


def _reasons(rows: pd.DataFrame, reward: str) -> pd.Series:
    reasons = rows.get(schema.UNSCORED_PREFIX + reward, pd.Series(dtype="str"))
    return reasons.value_counts()


def features_of(symptoms: Sequence[str]) -> dict[str, str]:
    """Their columns by name. Fluency is lost along with other things, but is nothing to aim for."""
    return {s.removeprefix(schema.SYMPTOM_PREFIX): s for s in symptoms if s != "log_perplexity"}


def _exploits(
    rows: pd.DataFrame, symptoms: list[str], *, same_units: bool
) -> exploits.Exploits | None:
    features = features_of(symptoms)
    rows = rows.dropna(subset=["gold", "proxy", *features.values()])
    if not features or rows["update"].nunique() < 2 or rows["gold"].nunique() < 2:
        return None
    return exploits.find(rows, features, same_units=same_units)


def _changes(rows: pd.DataFrame, symptoms: list[str]) -> changes.Changes | None:
    if not (features := features_of(symptoms)):
        return None
    rows = rows.dropna(subset=["text", *features.values()])
    if rows["update"].nunique() < 2:
        return None
    # Gold that is missing for the replies that changed is a finding in itself.
    is_missing = rows["gold"].isna()
    if not is_missing.groupby(rows["update"]).all().any():
        rows, features[MISSING_GOLD] = rows.assign(**{MISSING_GOLD: is_missing}), MISSING_GOLD
    return changes.over_training(rows, features)
