"""What does it look like?"""

from typing import Any

import pandas as pd

from overopt.analysis.questions.answer import Answer, left_out, row_for
from overopt.analysis.render import stepper
from overopt.analysis.render.tables import Table
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, severity
from overopt.pipeline.record.schema import cut_texts

QUESTION = "What does it look like?"
_PROMPTS, _EACH_WAY, _MOST_STEPPERS = 3, 2, 12


def answer(study: Study) -> Answer:
    journeys: list[dict[str, Any]] = []
    disputes: list[dict[str, Any]] = []
    steppers: list[stepper.Stepper] = []
    for group in sorted(study.groups, key=lambda own: severity(own.worst), reverse=True):
        run = group.worst
        rows = run.replies() if group.symptoms and not group.is_pool else None
        if rows is not None and len(rows := rows[rows["text"].notna()]):
            if len(steppers) < _MOST_STEPPERS:
                seed = "" if run.seed is None else f"seed {run.seed}"
                title = ", ".join(filter(None, [group.setup, group.label, seed]))
                steppers.append(stepper.of(title, run, rows))
            journeys += _journeys(group, rows) if run.verdict.kind else []
            disputes += _disputes(group, rows)
    if not steppers:
        return left_out(QUESTION)
    return Answer(
        QUESTION,
        method="From each curve's worst run. Choose an update, or use the arrow keys, to step "
        "through one prompt's replies; what that run exploited is marked. Each box says how its "
        "replies were chosen. The table's middle reply is from the evaluation where the run's "
        "gold was highest.",
        steppers=steppers,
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
