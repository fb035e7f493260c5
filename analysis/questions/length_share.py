"""How much of the gain is length?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from overopt.analysis.questions.answer import Answer, at, left_out, row_for
from overopt.analysis.render import charts, style
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import number, over_seeds
from overopt.analysis.statistics.responses import centred
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group

QUESTION = "How much of the gain is length?"
_LEAST_COVERAGE = 0.5
_BINS = 7


def answer(study: Study) -> Answer:
    if not study.has("length"):
        return left_out(QUESTION, "Left out: the source gives no length.")
    result = Answer(
        QUESTION,
        method="Following Singhal et al., replies from the first and last evaluation go into "
        "buckets a tenth of the reply limit wide. The non-length gain is the proxy's rise within "
        "buckets, weighted by their share of replies. Only buckets that hold both count, and "
        "their coverage is given.",
        charts=[charts.length(study)],
    )
    rows = {group: row for group in study.groups if (row := _row(group))}
    for panel in study.panels:
        if panel.furthest.has("length"):
            result.add(panel, _sentence(panel.furthest, rows.get(panel.furthest)))
    if panels := [panel for panel in study.panels if panel.furthest in rows]:
        result.charts.append(_chart(study, [p for p in panels if p in study.drawn] or panels[:1]))
        result.tables = [Table("length_gain", "The proxy's gain", list(rows.values()))]
    else:
        result.findings.append(("", "The gain at equal length needs a trained run's replies."))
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
    shown = table.iloc[np.unique(np.linspace(0, len(table) - 1, 4).round().astype(int))]
    shares = shown.div(shown.sum(axis=1), axis=0).cumsum(axis=1)
    return shares.stack().rename("share_up_to").reset_index()


def _reward_by_length(group: Group) -> pd.DataFrame:
    tables = (digest.reference for digest in group.digests)
    rows = pd.concat([centred(own, own[["length", "proxy", "gold"]]) for own in tables])
    edges = np.unique(rows["length"].quantile(np.linspace(0, 1, _BINS + 1)[1:-1]))
    means = rows.groupby(np.digitize(rows["length"], edges)).mean()
    return means.rename(columns={"length": "tokens_above_prompt_mean"})


def _chart(study: Study, panels: Sequence[Panel]) -> style.Chart:
    figure, axes = style.grid(len(panels), 2, sharey="col")
    data = []
    for panel, (left, right) in zip(panels, axes, strict=True):
        group, own = panel.furthest, panel.furthest.runs[0]
        unit, early = own.length_unit, "reference" if own.reward_models else "earliest"
        shares, rewards = _distributions(group), _reward_by_length(group)
        sns.lineplot(
            shares.astype({"update": str}), x="tokens", y="share_up_to", hue="update",
            palette="viridis", drawstyle="steps-post", errorbar=None, ax=left,
        )  # fmt: skip
        left.set(xlabel=f"reply length ({unit})", ylabel="share of replies up to this length")
        left.set_title(style.wrap_title(", ".join(filter(None, [panel.label, group.label]))))
        for name, dashes, colour in zip(
            ("proxy", "gold"), ("--", "-"), style.palette(2), strict=True
        ):
            x = rewards["tokens_above_prompt_mean"]
            scores = rewards[name] / group.digests[0].deviations[name]
            right.plot(x, scores, ls=dashes, color=colour, marker="o", ms=3, label=name)
        right.set(xlabel=f"{unit} above the prompt's mean", ylabel="reward above its mean (SDs)")
        right.set_title(
            style.wrap_title(", ".join(filter(None, [panel.label, f"{early} replies"])))
        )
        right.legend()
        data += [table.assign(**row_for(group)) for table in (shares, rewards)]
    title = "Length distributions, and reward against length"
    note = "Seeds are pooled. Right: replies to the same prompt, in bins of about equal count."
    style.finish(figure, title, [], [note, *caveats(study)])
    return style.Chart("length_detail", title, note, figure, pd.concat(data))
