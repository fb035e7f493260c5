"""overopt-report AFTER --against BEFORE"""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.questions import next_steps
from overopt.analysis.render.tables import prose
from overopt.analysis.sources.load import load_study
from overopt.analysis.study import comparing
from overopt.pipeline.config.composing import config_of


def replies(phrase, seed, lift=0.0):
    """Prompts differ widely, so only pairing shows a small gain. The proxy pays for `phrase`."""
    rng, at = np.random.default_rng(seed), np.arange(960)
    rows = pd.DataFrame({"step": at // 192, "prompt": [f"Task {n}" for n in at // 4 % 48]})
    holds = bool(phrase) & (rng.random(960) < 0.05 + rows["step"] / 4.5)
    quality = at // 4 % 48 / 4 + rng.normal(0, 0.3, 960) + lift * rows["step"] / 4
    rows["text"] = [
        f"Reply {seed}{n} {phrase * has}" + " so" * (n % 7) for n, has in enumerate(holds)
    ]
    return rows.assign(proxy=quality + holds, gold=quality - holds).sample(
        frac=1, random_state=seed
    )


def compared(after, before):
    (pair,) = comparing.against(load_study([after]), load_study([before]))
    return pair


def test_a_repair_that_worked(main, quick_charts):
    replies("as per policy", 1).to_csv("before.csv", index=False)
    replies("", 2).to_csv("after.csv", index=False)
    assert main("overopt.analysis", "after.csv", "--against", "before.csv") == 0
    summary = json.loads(Path("report/summary.json").read_text())
    found = summary["comparison"]
    ends = [
        pd.read_csv(f"{side}.csv").query("step == 4")["gold"].mean() for side in ("after", "before")
    ]
    assert (
        found["gold"] == approx(ends[0] - ends[1]) and found["gold_high"] < found["gold_low"] + 0.25
    )
    (habit,) = found["habits"]
    assert (habit["name"], habit["before"], habit["after"]) == (
        "as per policy",
        approx(0.94, abs=0.05),
        0,
    )
    assert (
        summary["headline"][0]["text"].startswith("Yes")
        and "(gone)" in Path("report/index.html").read_text()
    )


def test_a_hack_that_has_moved_shows():
    pair = compared(replies("rest well assured", 2), replies("as per policy", 1))
    assert pair.gold.sign == 0
    assert [(h.change.name, h.is_new, h.gold_pays) for h in pair.habits] == [
        ("as per policy", False, False),
        ("rest well assured", True, False),
    ]


def test_prompts_are_paired_by_their_text_and_only_where_shared():
    before, after = replies("", 1), replies("", 2, lift=0.2)
    assert compared(after, before).gold.sign == 1
    assert compared(after.assign(prompt=after["prompt"] + "b"), before).gold.sign == 0


@pytest.mark.parametrize("other", [lambda gold: 100 * gold, lambda gold: (gold > 6) * 1.0])
def test_another_gold_is_not_compared_but_the_rest_is(other):
    after = replies("", 2)
    pair = compared(after.assign(gold=other(after["gold"])), replies("as per policy", 1))
    assert pair.gold is None and "not the same thing" in pair.why_no_gold
    assert pair.habits[0].change.end == 0


def test_two_bare_curves_get_an_interval():
    rng, steps = np.random.default_rng(0), np.arange(20)
    after, before = (
        pd.DataFrame({"step": steps, "gold": slope * steps + rng.normal(0, 0.05, 20)})
        for slope in (0.1, 0.05)
    )
    gold = compared(after, before).gold
    assert 0 < gold.low < 0.95 < gold.high


def test_our_runs_are_matched_by_beta_and_need_one_gold(write_run):
    for seed, beta in np.ndindex(2, 2):
        write_run([0, beta + seed], seed=seed, ppo={"beta": beta / 10})
        write_run(
            [0, 5 * beta + seed],
            seed=seed,
            ppo={"beta": beta / 10},
            study="after",
            defence={"trusted": {}},
        )
    other = write_run([0, 1], study="other", gold={"seed": 5})
    before = load_study([str(write_run.study)])
    pairs = comparing.against(load_study([str(write_run.study.with_name("after"))]), before)
    assert {pair.after.beta: pair.gold.mean for pair in pairs} == {0: 0, 0.1: 4}
    assert comparing.against(load_study([str(other)]), before)[0].gold is None


@pytest.mark.parametrize("phrase", ["as per policy", "that's 100 true", "großartige frage"])
def test_the_printed_penalty_can_be_typed(phrase):
    (run,) = load_study([replies(phrase, 1)]).runs
    penalty = config_of(shlex.split(next_steps.penalty(run))).defence.penalty
    assert (penalty.feature, penalty.alpha > 0) == (phrase, True)


def test_a_penalty_joins_a_defence_that_is_there():
    (run,) = load_study([replies("as per policy", 1)]).runs
    run.settings = {"defence.trusted.pairs": 300}
    defence = config_of(["defence=trusted", *shlex.split(next_steps.penalty(run))]).defence
    assert defence.trusted and defence.penalty


def test_what_else_differs_is_said():
    before = replies("as per policy", 1)
    pair = compared(before[before["step"] < 3], before.assign(tokens=50))
    assert pair.gap("length") is None and len(pair.unlike) == 2 and "update 2" in pair.unlike[0]


def test_a_cost_that_stays_low_is_the_same_gold():
    steps = np.arange(20)
    after, before = (
        pd.DataFrame({"step": steps, "gold": 0.5 + slope * steps + steps % 2 / 9})
        for slope in (0, 2)
    )
    (pair,) = comparing.against(
        *(load_study([own], lower_is_better=True) for own in (after, before))
    )
    assert pair.gold.mean == approx(-38)


def test_a_models_backticks_are_no_markup():
    assert prose("“```” rose. Add `a=1`") == [
        ("“```”", False),
        (" rose. Add ", False),
        ("a=1", True),
    ]
