"""Do people, or a second gold, see the same?"""

import math
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.questions.answer import Answer, at, row_for
from overopt.analysis.render import charts, curves
from overopt.analysis.render.spec import Chart, Key, Plot, Trace
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics import ratings
from overopt.analysis.statistics.intervals import Estimate, number
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.opinions import Opinion
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "Does a second opinion see the same?"


def answer(study: Study) -> Answer | None:
    if not study.opinions:
        return None
    result = Answer(
        QUESTION,
        method="A reply's rating is the mean of its raters', and nothing is filled in. Intervals "
        "cover the choice of prompts and the raters' noise, but not other seeds or other raters. "
        "A fall is claimed only once the number of curves and evaluations is allowed for. Gold's "
        "agreement is a correlation over the rated replies, or for a second gold over prompts.",
    )
    for opinion in study.opinions:
        if opinion.is_rated:
            result.findings.append(("", _raters(opinion)))
        for panel in study.panels:
            groups = [group for group in panel.groups if group in opinion.rows]
            fell = [group for group in groups if group in opinion.falls]
            for group in fell or ([panel.furthest] if panel.furthest in groups else groups[:1]):
                result.add(panel, f"{at(group)}, {_course(opinion, group)}")
    rows = [_row(opinion, group) for opinion in study.opinions for group in opinion.rows]
    result.tables = [Table("second_opinions", "Falls, and agreement with gold", rows)]
    if rated := [opinion for opinion in study.opinions if opinion.is_rated]:
        result.charts = [_chart(study, rated)]
    return result


def means(opinion: Opinion) -> list[dict[str, Any]]:
    """For summary.json."""
    return [
        row_for(group, update=int(update), beta=group.beta, prompts=int(scores.count()))
        | {name: getattr(ratings.mean_of(scores), name) for name in ("mean", "low", "high")}
        for group, table in opinion.tables.items()
        for update, scores in table.items()
    ]


def _raters(opinion: Opinion) -> str:
    given = opinion.every_rating
    assert given is not None
    by_reply = given.groupby("id")["rating"].agg(list).to_dict()
    count, twice = given["rater"].nunique(), sum(len(own) > 1 for own in by_reply.values())
    text = f"{opinion.name}: {len(given)} ratings of {len(by_reply)} replies"
    if math.isnan(alpha := ratings.krippendorffs_alpha(by_reply)):
        cause = "the shared replies' ratings never vary" if twice else "no reply was rated twice"
        return f"{text}. How far raters agree is unknown, as {cause}."
    return (
        f"{text}, by {count} raters. On the {twice} that were rated more than once, they agree "
        f"with a Krippendorff's α of {number(alpha)}, where 1 is always and 0 is by chance."
    )


def _largest(opinion: Opinion, group: Group) -> ratings.Drop | None:
    by_size = max(opinion.drops[group], key=lambda drop: drop.size.mean, default=None)
    return opinion.falls.get(group, by_size)


def _agreement(opinion: Opinion, group: Group, place: int) -> Estimate:
    rows = opinion.rows[group]
    own = rows[rows["update"] == opinion.tables[group].columns[place]]
    return ratings.correlation(own, "gold", "score")


def _golds_drop(opinion: Opinion, group: Group, update: int) -> Estimate | None:
    table = ratings.by_prompt(opinion.rows[group], "gold")
    found = ratings.drops(table) if len(table.columns) else []
    return next((drop.size for drop in found if drop.update == update), None)


def _moment(group: Group, update: int) -> str:
    return f"n = {group.mean['n'][update]:.0f}" if group.is_pool else f"update {update}"


def _course(opinion: Opinion, group: Group) -> str:
    drop = _largest(opinion, group)
    if drop is None or math.isnan(drop.size.low):
        return f"{opinion.subject} are too few to test for a fall."
    span = (
        f"from {_moment(group, drop.update)} to {_moment(group, opinion.tables[group].columns[-1])}"
    )
    if group in opinion.falls:
        text = f"{opinion.subject} fell by {drop.size} {span}."
    else:
        text = f"no fall is shown in {opinion.subject}; their largest drop is {drop.size}, {span}."
    if gold := _golds_drop(opinion, group, drop.update):
        text += f" On the same replies, gold dropped by {gold}."
    early, late = (_agreement(opinion, group, place) for place in (0, -1))
    if math.isnan(late.mean):
        return text
    verdict = {1: "still agrees", 0: "is not shown to agree", -1: "disagrees"}[late.sign]
    return (
        f"{text} At the end, gold {verdict} with them: the correlation is {late}, against "
        f"{early} at the start."
    )


def _row(opinion: Opinion, group: Group) -> dict[str, Any]:
    drop = _largest(opinion, group)
    return row_for(
        group,
        opinion=opinion.name,
        fell=group in opinion.falls if drop and not math.isnan(drop.size.low) else None,
        from_update=drop and int(drop.update),
        drop=drop and drop.size,
        golds_drop=drop and _golds_drop(opinion, group, drop.update),
        agreement_at_start=_agreement(opinion, group, 0),
        agreement_at_end=_agreement(opinion, group, -1),
    )


def _chart(study: Study, rated: list[Opinion]) -> Chart:
    panels = [p for p in study.panels if any(g in o.rows for o in rated for g in p.groups)]
    part = Study(study.name, panels, study.notes)
    x, colour = curves.axis(part), curves.colours(study)
    columns = [c for c in charts.rewards(part, x) if any(part.has(n.metric) for n in c.lines)]
    plots = []
    for panel in part.drawn:
        plots += [curves.plot(panel, column, colour) for column in columns]
        for opinion in rated:
            traces = [
                _trace(g, opinion.tables[g], x, colour[g.label])
                for g in panel.groups
                if g in opinion.rows
            ]
            plots.append(Plot(panel.label, x, f"rating by {opinion.name}", traces))
    keys = curves.keys({group.label: colour[group.label] for group in part.groups})
    keys += [Key(line.metric, dashes=line.dashes) for column in columns for line in column.lines]
    title, note = "Ratings beside proxy and gold", "Bars are 95% intervals over prompts."
    data = pd.DataFrame({"name": opinion.name} | row for opinion in rated for row in means(opinion))
    notes = [note, curves.seeds_note(part), *caveats(part)]
    return Chart("ratings", title, note, plots, keys, data, notes, len(columns) + len(rated))


def _trace(group: Group, table: pd.DataFrame, x: str, colour: str) -> Trace:
    places = np.sqrt(group.mean["kl"][table.columns]) if x == curves.ROOT_KL else table.columns
    return curves.estimates(
        places, [ratings.mean_of(s) for _, s in table.items()], colour, "rating"
    )
