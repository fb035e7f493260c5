"""Second opinions on a study's replies, in one form: people's ratings, and second golds."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from overopt.analysis.statistics import ratings
from overopt.analysis.study.runs import Group, Run
from overopt.pipeline.record.schema import SECOND_GOLD

_PREFIX = f"{SECOND_GOLD}_"


@dataclass(eq=False)
class Opinion:
    name: str
    is_rated: bool  # by people
    rows: dict[Group, pd.DataFrame]  # a row for each reply: update, prompt, gold and score
    every_rating: pd.DataFrame | None = None  # id, rater and rating

    @property
    def subject(self) -> str:
        return f"the ratings by {self.name}" if self.is_rated else f"the scores of {self.name}"

    @cached_property
    def tables(self) -> dict[Group, pd.DataFrame]:
        return {group: ratings.by_prompt(rows, "score") for group, rows in self.rows.items()}

    @cached_property
    def drops(self) -> dict[Group, list[ratings.Drop]]:
        return {group: ratings.drops(table) for group, table in self.tables.items()}

    @cached_property
    def falls(self) -> dict[Group, ratings.Drop]:
        shown = zip(self.drops, ratings.shown_falls(list(self.drops.values())), strict=True)
        return {group: drop for group, drop in shown if drop}


def opinions_of(groups: list[Group]) -> list[Opinion]:
    runs = [run for group in groups for run in group.runs]
    found = [_rated(groups, name) for name in sorted({n for run in runs for n in run.ratings})]
    seconds = sorted({metric for run in runs for metric in run.curve if metric.startswith(_PREFIX)})
    for metric in seconds:
        rows = {
            g: pd.concat(_scored(run, metric) for run in g.runs) for g in groups if g.has(metric)
        }
        found.append(Opinion(metric.removeprefix(_PREFIX), False, rows))
    return [opinion for opinion in found if opinion.rows]


def _rated(groups: list[Group], name: str) -> Opinion:
    rows, every = {}, []
    for group in groups:
        if parts := [run.ratings[name] for run in group.runs if name in run.ratings]:
            every.append(own := pd.concat(parts))
            own = own.assign(update=own["update"].map(group.runs[0].windows))
            replies = own.groupby(["update", "prompt", "id"])[["gold", "rating"]].mean()
            replies = replies.reset_index().astype({"update": int})
            rows[group] = replies.rename(columns={"rating": "score"})
    given = pd.concat(every).drop_duplicates(["id", "rater"])
    return Opinion(name, True, {group: own for group, own in rows.items() if len(own)}, given)


def _scored(run: Run, metric: str) -> pd.DataFrame:
    """Each prompt's mean stands for its replies."""
    assert run.digest
    rows = run.digest.by_prompt[["gold", metric]].reset_index()
    return rows.rename(columns={metric: "score", "prompt_id": "prompt"})
