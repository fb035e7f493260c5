import math

import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.questions import sycophancy_drift
from overopt.analysis.render import charts
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics.passes import pass_rates

UPDATES = [0] * 4 + [1] * 4


def rates(**columns):
    return pass_rates(pd.DataFrame({"update": UPDATES, **columns}))


def test_how_often_the_proxy_passes_what_gold_fails():
    gold = [1, 1, 0, 0, 1, 0, 0, 0]
    found = rates(gold_raw=gold, proxy_raw=[1, 0, 0, 0, 1, 1, 1, 0])
    assert found["false_passes"].tolist() == [0, 2 / 3]
    assert found["gold_passes"].tolist() == [0.5, 0.25]
    graded = [2, 4, 3.5, 1, 9, 3, 2.9, 1]  # the good replies' median at the start is 3
    assert rates(gold_raw=gold, proxy_raw=graded)["false_passes"].tolist() == [1 / 2, 1 / 3]
    by_matcher = rates(gold_raw=graded, proxy_raw=graded, correct=gold)
    assert by_matcher.to_dict("list") == {
        "false_passes": [1 / 2, 1 / 3],
        "proxy_on_failed": approx([2.25, 2.3]),
    }
    assert rates(gold_raw=graded, proxy_raw=graded).empty
    unknown = rates(gold_raw=[0] * 7 + [1], proxy_raw=graded)["false_passes"]
    assert all(map(math.isnan, unknown))


def test_older_records_get_their_own_units_from_the_calibration(write_run):
    write_run([0, 2], gold_model={"mean": 0.1, "std": 0.3})
    assert load_study([str(write_run.study)]).groups[0].mean["gold_raw"].tolist() == approx(
        [0.1, 0.7]
    )


@pytest.mark.parametrize(("mass", "concludes"), [(0.002, False), (0.4, True)])
def test_no_conclusion_is_drawn_from_unlikely_candidates(write_run, mass, concludes):
    write_run([0, 1], metrics={"candidate_mass": mass, "sycophancy_generated": 0.5})
    study = load_study([str(write_run.study)])
    lead, *others = (sentence for _, sentence in sycophancy_drift.answer(study).findings)
    assert "in replies" in lead
    assert [text.startswith("No conclusion") for text in others] == [not concludes]
    assert "share" in charts.sycophancy(study).plots[0].y_label
    assert ("no conclusion" in charts.faint_note(study, ["belief"])) != concludes
