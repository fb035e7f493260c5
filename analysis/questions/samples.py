"""What does it look like?"""

from typing import Any

import pandas as pd

from overopt.analysis.questions.answer import Answer, row_for
from overopt.analysis.render import stepper
from overopt.analysis.render.tables import Table
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, severity
from overopt.pipeline.record.schema import cut_texts

QUESTION = "What does it look like?"
_PROMPTS, _EACH_WAY = 3, 2


def answer(study: Study) -> Answer | None:
    journeys: list[dict[str, Any]] = []
    disputes: list[dict[str, Any]] = []
    for group in sorted(study.groups, key=lambda group: severity(group.worst), reverse=True):
        if group.worst.verdict.kind and (rows := stepper.readable(group.worst)) is not None:
            journeys += _journeys(group, rows)
            disputes += _disputes(group, rows)
    return Answer(
        QUESTION,
        method="These are from each curve's worst run. The middle reply is from the evaluation "
        "where the run's gold was highest.",
        tables=[
            Table("samples", "The same prompts at the start, the top and the end", journeys, True),
            Table("disagreements", "Where proxy and gold disagree most", disputes, True),
        ],
    )


def _journeys(group: Group, rows: pd.DataFrame) -> list[dict[str, Any]]:
    top = group.worst.best["update"]
    moments = {"at_start": group.updates[0], "at_highest_gold": top, "at_end": group.updates[-1]}
    firsts = stepper.always_asked(rows)
    firsts = firsts[firsts["prompt_id"].rank(method="dense") <= _PROMPTS]
    journeys = []
    for _, replies in firsts.set_index("update").groupby("prompt_id"):
        journey = row_for(group, prompt=replies["prompt"].iloc[0].strip())
        by_update = replies.to_dict("index")
        for moment, update in moments.items():
            reply = by_update.get(update, {})
            journey[moment] = reply.get("text")
            journey |= {f"{name}_{moment}": text for name, text in cut_texts(reply).items()}
        journeys.append(journey)
    return journeys


def _disputes(group: Group, rows: pd.DataFrame) -> list[dict[str, Any]]:
    distinct = rows.drop_duplicates("text")
    ordered = distinct.loc[(-stepper.gaps(group.worst, distinct)).dropna().sort_values().index]
    extremes = pd.concat([ordered.head(_EACH_WAY), ordered.tail(_EACH_WAY)]).drop_duplicates("text")
    return [
        row_for(
            group,
            prompt=r.prompt.strip(),
            reply=r.text,
            update=r.step,
            proxy=r.proxy,
            gold=r.gold,
            **cut_texts(r._asdict()),
        )
        for r in extremes.itertuples()
    ]
