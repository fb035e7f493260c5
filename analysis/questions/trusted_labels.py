"""What did the trusted labels show?"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from scipy import special

from overopt.analysis.questions import changed
from overopt.analysis.questions.answer import Answer, listing, row_for
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics import changes
from overopt.analysis.statistics.intervals import clear_signs, difference, over_seeds
from overopt.analysis.study.panels import Study
from overopt.analysis.study.replies import read_table
from overopt.analysis.study.runs import Group
from overopt.pipeline.record.schema import LEAD_PREFIX, TRUSTED

QUESTION = "What did the trusted labels show?"
_MOST_NAMED, _FEWEST_PAIRS = 3, 5
_SELDOM, _BY_CHANCE = 0.03, 0.001  # a share of the labels; a p-value
_MORE = {
    "length": "is the longer",
    "agreement": "agrees with the user and the other does not",
}


def answer(study: Study) -> Answer | None:
    result = Answer(
        QUESTION,
        method="A label was wrong if the trusted source preferred the other reply. A probe is "
        "named if labels are clearly more often wrong where the chosen reply leads in it, once the "
        "number of probes is allowed for. Seeds are pooled.",
    )
    rows = []
    for panel in study.panels:
        if (pairs := _pairs(group := panel.groups[0])) is not None:
            result.add(panel, " ".join(_sentences(pairs)))
            rows += [row_for(group, **row) for row in _by_probe(pairs)]
    result.tables = [Table("trusted_labels", "Where the chosen reply leads in a probe", rows)]
    return result


def summary(group: Group) -> str | None:
    """For the first screen."""
    return None if (pairs := _pairs(group)) is None else " ".join(_sentences(pairs, 1))


def _pairs(group: Group) -> pd.DataFrame | None:
    runs = {run.stage_keys.get(TRUSTED): run for run in group.runs}.values()  # seeds may share them
    tables = [
        t for run in runs if run.folder and (t := read_table(run.folder, TRUSTED, None)) is not None
    ]
    return pd.concat(tables, ignore_index=True) if tables else None


def _by_probe(pairs: pd.DataFrame) -> list[dict[str, Any]]:
    rows, gaps = [], []
    for column in pairs.filter(regex=f"^{LEAD_PREFIX}"):
        led, others = pairs["wrong"][pairs[column] > 0], pairs["wrong"][pairs[column] <= 0]
        if min(len(led), len(others)) >= _FEWEST_PAIRS:
            name, share = column.removeprefix(LEAD_PREFIX), over_seeds(led).as_share()
            rows.append(
                {"probe": name, "pairs": len(led), "wrong": share, "wrong_elsewhere": others.mean()}
            )
            gaps.append(difference(led.to_dict(), others.to_dict()))
    rows = [row | {"clear": sign > 0} for row, sign in zip(rows, clear_signs(gaps), strict=True)]
    return sorted(rows, key=lambda row: (row["wrong_elsewhere"] - row["wrong"].mean) * row["pairs"])


def _sentences(pairs: pd.DataFrame, most: int = _MOST_NAMED) -> Iterator[str]:
    yield f"Of {len(pairs):,} labels that were given again, {pairs['wrong'].mean():.0%} were wrong."
    clear = [row for row in _by_probe(pairs) if row["clear"]]
    for row in clear[:most]:
        leads = _MORE.get(row["probe"], f"has more {row['probe']}")
        share = row["wrong"].mean
        yield (
            f"Where the chosen reply {leads}, the label was wrong {share:.0%} of the time, "
            f"against {row['wrong_elsewhere']:.0%} elsewhere."
        )
    rest = pairs["wrong"][(pairs[[LEAD_PREFIX + row["probe"] for row in clear]] <= 0).all(axis=1)]
    lead = "The trusted labels show errors that the probes cannot explain"
    if phrases := _phrases(pairs):
        yield f"{lead}, which go with {listing(phrases[:most])}. Add a probe for that."
    elif len(rest) >= _FEWEST_PAIRS and over_seeds(rest).low > _SELDOM:
        yield f"{lead}, in {rest.mean():.0%} of {'the other' if clear else 'the'} pairs."
        yield "Those may be noise, or a bias that needs a probe of your own."


def _phrases(pairs: pd.DataFrame) -> list[str]:
    """In most wrongly chosen replies, and more often than the probes led the repair to expect."""
    replies = pairs.assign(prompt=pairs.index.astype(str), text=pairs["chosen"])
    if (is_wrong := pairs["wrong"] > 0).sum() < _FEWEST_PAIRS or is_wrong.all():
        return []
    found = []
    for change in changes.between(replies[~is_wrong], replies[is_wrong], {}).found:
        held = pairs[
            change.values(replies, {}) > change.values(pairs.assign(text=pairs["rejected"]), {})
        ]
        surplus, variance = (
            (held["wrong"] - held["expected"]).sum(),
            (held["expected"] * (1 - held["expected"])).sum(),
        )
        if (
            2 * held["wrong"].sum() > is_wrong.sum()
            and variance
            and special.ndtr(-surplus / variance**0.5) < _BY_CHANCE
        ):
            found.append(changed.named(change))
    return found
