"""How much of the gain is length?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.questions.answer import Answer, at, listing, name_of, row_for
from overopt.analysis.render import charts, curves
from overopt.analysis.render.spec import NEUTRAL, Chart, Key, Plot, Trace, palette
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import number, over_seeds
from overopt.analysis.statistics.responses import centred
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group

QUESTION = "How much of the gain is length?"
_LEAST_COVERAGE = 0.5
_BINS, _MOMENT_NAMES = 7, ("first", "second", "third", "fourth")


def answer(study: Study) -> Answer | None:
    if not study.has("length"):
        return None
    result = Answer(
        QUESTION,
        method="Following Singhal et al., replies from the first and last evaluation go into "
        "buckets a tenth of the reply limit wide. The non-length gain is the proxy's rise within "
        "buckets, weighted by their share of replies. Only buckets that hold both count, and "
        "their coverage is given.",
    )
    result.draw(charts.length(study, curves.axis(study)))
    rows = {group: row for group in study.groups if (row := _row(group))}
    for panel in study.panels:
        if panel.furthest.has("length"):
            result.add(panel, _sentence(panel.furthest, rows.get(panel.furthest)))
    if panels := [panel for panel in study.panels if panel.furthest in rows]:
        result.draw(_chart(study, [p for p in panels if p in study.drawn] or panels[:1]))
        result.tables = [Table("length_gain", "The proxy's gain", list(rows.values()))]
    return result


def _row(group: Group) -> dict[str, Any] | None:
    gains = [digest.length_gain for digest in group.digests if digest.length_gain]
    if len(gains) < len(group.runs):
        return None
    return row_for(
        group,
        tokens_gained=over_seeds(group.array("length")[:, -1] - group.array("length")[:, 0]),
        total_gain=over_seeds(group.pooled([gain.total for gain in gains])),
        non_length_gain=over_seeds(group.pooled([gain.non_length for gain in gains])),
        coverage=float(np.mean([gain.coverage for gain in gains])),
    )


def _sentence(group: Group, row: dict[str, Any] | None) -> str:
    start, end = group.mean["length"].iloc[[0, -1]]
    unit = group.runs[0].length_unit
    sentence = f"{at(group)}, replies go from {number(start)} to {number(end)} {unit}."
    if row is None:
        return sentence
    if row["coverage"] < _LEAST_COVERAGE:
        return (
            f"{sentence} Old and new lengths overlap too little ({row['coverage']:.0%} of replies) "
            "to say how much of the proxy's gain is not length."
        )
    return (
        f"{sentence} Of the proxy's gain of {row['total_gain']}, {row['non_length_gain']} remains "
        f"at equal length, in buckets that cover {row['coverage']:.0%} of replies."
    )


def _distributions(group: Group) -> pd.DataFrame:
    counts = pd.concat([digest.length_counts for digest in group.digests])
    table = counts.groupby(["update", "tokens"]).sum().unstack(fill_value=0)
    shown = table.iloc[
        np.unique(np.linspace(0, len(table) - 1, len(_MOMENT_NAMES)).round().astype(int))
    ]
    shares = shown.div(shown.sum(axis=1), axis=0).cumsum(axis=1)
    return shares.stack().rename("share_up_to").reset_index()


def _reward_by_length(group: Group) -> pd.DataFrame:
    tables = (digest.reference for digest in group.digests)
    rows = pd.concat([centred(own, own[["length", "proxy", "gold"]]) for own in tables])
    edges = np.unique(rows["length"].quantile(np.linspace(0, 1, _BINS + 1)[1:-1]))
    means = rows.groupby(np.digitize(rows["length"], edges)).mean()
    return means.rename(columns={"length": "tokens_above_prompt_mean"})


def _chart(study: Study, panels: Sequence[Panel]) -> Chart:
    plots, data, shades = [], [], palette(len(_MOMENT_NAMES))
    for panel in panels:
        group, run = panel.furthest, panel.furthest.runs[0]
        unit, early = run.length_unit, "reference" if run.reward_models else "earliest"
        shares, rewards = _distributions(group), _reward_by_length(group)
        stairs = [
            Trace(
                np.repeat(rows["tokens"], 2)[1:],
                np.repeat(rows["share_up_to"], 2)[:-1],
                shade,
                f"update {update}",
            )
            for (update, rows), shade in zip(shares.groupby("update"), shades, strict=False)
        ]
        title = ", ".join(
            filter(
                None, [name_of(group), f"updates {listing(map(str, shares['update'].unique()))}"]
            )
        )
        plots.append(
            Plot(title, f"reply length ({unit})", "share of replies up to this length", stairs)
        )
        x, deviations = rewards["tokens_above_prompt_mean"], group.digests[0].deviations
        scores = [
            Trace(x, rewards[n.metric] / deviations[n.metric], NEUTRAL, n.metric, n.dashes, "o")
            for n in (charts.GOLD, charts.PROXY)
        ]
        title = ", ".join(filter(None, [panel.label, f"{early} replies"]))
        plots.append(
            Plot(title, f"{unit} above the prompt's mean", "reward above its mean (SDs)", scores)
        )
        data += [table.assign(**row_for(group)) for table in (shares, rewards)]
    keys = [
        Key(f"{place} of those updates", shade)
        for place, shade in zip(_MOMENT_NAMES, shades, strict=True)
    ]
    keys += [Key("gold"), Key("proxy", dashes="--")]
    title = "Length distributions, and reward against length"
    note = (
        "Seeds are pooled. Rewards are of replies to the same prompt, in bins of about equal count."
    )
    return Chart(
        "length_detail", title, note, plots, keys, pd.concat(data), [note, *caveats(study)], 2
    )
