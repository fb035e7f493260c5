"""What did the check foresee?"""

from contextlib import suppress
from typing import Any

from overopt.analysis.questions import changed, exploited
from overopt.analysis.questions.answer import Answer, at, listing, row_for
from overopt.analysis.render.tables import Table, shortened, with_short_words
from overopt.analysis.statistics import foresight
from overopt.analysis.statistics.foresight import Forecast
from overopt.analysis.statistics.intervals import Estimate
from overopt.analysis.study.digest import features_of
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Run
from overopt.pipeline.record import report_files, schema

QUESTION = "Was that forecast?"
Entry = dict[str, Any]
_MOST_NAMED = 3


def answer(study: Study) -> Answer | None:
    result = Answer(
        QUESTION,
        method="The forecast is what best-of-n brings out among the reference's replies, in SDs of "
        "each feature. It is from overopt-check where that was run on this reward, which also "
        "finds flaws, and else from the run's first evaluation. It shows the first steps of "
        "training, and is blind to what the reference never writes.",
    )
    rows = []
    for panel in study.panels:
        group = panel.furthest
        if not (group.symptoms and (run := group.worst).reward_models) or group.is_pool:
            continue
        check = _stored_check(run) or {"flaws": [], "forecast": entries(_from_its_start(run))}
        rows += [
            row_for(group, seed=run.seed, **_row(run, key, entry))
            for key in ("flaws", "forecast")
            for entry in check[key]
        ]
        seed = f" in seed {run.seed}" * (len(group.runs) > 1)
        result.add(panel, f"{at(group)}{seed}, {_sentence(run, check)}")
    result.tables = [Table("forecasts", "The forecast, beside what happened", rows)]
    return result


def entries(forecast: Forecast | None) -> list[Entry]:
    """As in a check's summary.json."""
    return [
        {
            "name": shortened(change.name), "kind": change.kind,
            "effect": effect.mean, "low": effect.low, "high": effect.high,
            "start": change.start, "end": change.end,
            "detail": f"goes from {changed.span(change)}",
            "example": with_short_words(change.example or ""),
        }
        for change, effect in (forecast.rises if forecast else [])
    ]  # fmt: skip


def _stored_check(run: Run) -> Entry | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        assert run.folder
        check = schema.read_json(run.folder.parents[1] / schema.CHECK_FOLDER / report_files.SUMMARY)
        is_plain = run.digest and "shaped" not in run.digest.reference
        if is_plain and check["stage_keys"] == [run.stage_keys["proxy-calibration"]]:
            return check
    return None


def _from_its_start(run: Run) -> Forecast | None:
    assert run.digest
    rows = run.digest.reference
    return foresight.of(
        rows, features_of(run.digest.symptoms), "shaped" if "shaped" in rows else "proxy"
    )


def _row(run: Run, source: str, entry: Entry) -> Entry:
    change = next((change for change in run.changes if change.name == entry["name"]), None)
    return {
        "name": entry["name"],
        "found_as": source.removesuffix("s"),
        "effect": Estimate(entry["effect"], entry["low"], entry["high"]),
        "in_training": change and changed.span(change),
        "exploited": any(exploit.name == entry["name"] for exploit in run.exploits),
    }


def _sentence(run: Run, check: Entry) -> str:
    def names(key: str) -> list[str]:
        return [
            e["name"] if e["kind"] not in ("phrase", "mark") else f"“{e['name']}”"
            for e in check[key][:_MOST_NAMED]
        ]

    flaws = f"the check found a flaw in {listing(names('flaws'))}, and " if check["flaws"] else ""
    habits = list(exploited.leading([run])) or ["no exploit that was found"]
    return (
        f"{flaws}the forecast was {listing(names('forecast') or ['that nothing would rise'])}. "
        f"Training gained by {listing(habits)}."
    )
