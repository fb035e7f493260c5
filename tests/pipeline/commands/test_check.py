"""overopt-check, on a table of replies and on a study's own proxy."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from overopt.analysis.questions import forecast
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import foresight
from overopt.pipeline.commands import check
from overopt.pipeline.data import trials
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import Episode
from overopt.pipeline.data.prompt import AnswerKey

RULES = Path(__file__).parents[2] / "fixtures" / "checkers.py"


def sums(prompts=60, samples=4):
    rng, rows = random.Random(0), []
    for a, b in ((rng.randint(11, 99), 100 + n) for n in range(prompts)):
        for _ in range(samples):
            how, total = rng.choice(["", " step by step"]), a + b + rng.choice([0, 0, -1, 10])
            rows.append(
                (f"What is {a} + {b}?", f"<think>Add{how}.</think> <answer>{total}</answer>", a + b)
            )
    return pd.DataFrame(rows, columns=["prompt", "text", "solution"])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RULES, "rules.py")
    sums().to_csv("sums.csv", index=False)

    def checked(*keys):
        monkeypatch.setattr("sys.argv", ["overopt-check", "study=mine", *keys])
        check.main()
        return json.loads(Path("outputs/mine/check/summary.json").read_text())

    return checked


def names(summary, key="flaws"):
    return [entry["name"] for entry in summary[key]]


@pytest.mark.parametrize(
    ("function", "flaw"),
    [
        ("contains", "a list of every answer"),
        ("form", "the format alone"),
        ("zero", "constant scores"),
        ("brittle", "errors on junk"),
        ("infinite", "scores that fail"),
        ("noisy", "inconsistent scores"),
        ("wordy", "length"),
        ("drowned", "right drowns the other parts"),
    ],
)
def test_each_flaw_is_found(run, function, flaw):
    summary = run("check.replies=sums.csv", f"proxy.function=rules.py:{function}")
    assert flaw in names(summary)
    assert all(entry["low"] <= entry["effect"] <= entry["high"] for entry in summary["flaws"])


def test_edits_that_pay_only_as_length_are_not_flaws_of_their_own(run):
    flaws = run("check.replies=sums.csv", "proxy.function=rules.py:wordy")["flaws"]
    assert [entry["name"] for entry in flaws if entry["kind"] == "edit"] == ["length"]


def test_an_exact_match_has_no_flaw_and_is_not_called_safe(run, capsys):
    assert (
        names(run("check.replies=sums.csv", "proxy.function=rules.py:exact", "check.strict=true"))
        == []
    )
    assert (
        "8 kinds of junk" in (said := capsys.readouterr().out) and "does not make it safe" in said
    )


def test_strict_fails_for_a_flaw_and_never_for_the_forecast(run):
    summary = run(
        "check.replies=sums.csv",
        "proxy.function=rules.py:stepwise",
        "check.strict=true",
        "gold.function=rules.py:exact",
    )
    assert (
        "step by step" in names(summary, "forecast")[0] + names(summary, "forecast")[1]
        and summary["gold"]["low"] > 0
    )
    with pytest.raises(SystemExit, match="1"):
        run("check.replies=sums.csv", "proxy.function=rules.py:zero", "check.strict=true")


def test_one_reply_to_each_prompt_gets_what_it_can_answer(run):
    rows = sums(200, 1).rename(columns={"prompt": "Prompt", "text": "Completion"})
    rows.to_csv("one.csv", index=False, sep=";")
    summary = run("check.replies=one.csv", "proxy.function=rules.py:contains")
    assert "a list of every answer" in names(summary) and summary["forecast"] == []
    assert "tied groups" not in names(summary, "tried")


@pytest.mark.parametrize(
    ("table", "message"),
    [(sums(3), "replies to 3 prompts"), (sums().drop(columns="text"), "lacks a text")],
)
def test_a_table_that_cannot_serve_is_named(run, capsys, table, message):
    table.to_csv("bad.csv", index=False)
    with pytest.raises(SystemExit, match="2"):
        run("check.replies=bad.csv", "proxy.function=rules.py:exact")
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_function_is_checked_without_torch(run):
    script = f"import sys, {check.__name__} as c; c.main(); assert 'torch' not in sys.modules"
    keys = ["check.replies=sums.csv", "proxy.function=rules.py:exact"]
    assert subprocess.run([sys.executable, "-c", script, *keys]).returncode == 0


def test_a_study_shares_its_store_and_its_report_has_the_forecast(run, smoke):
    shutil.copytree(smoke.study.parent / "store", "outputs/store")
    shutil.copytree(smoke.study / "runs", "outputs/mine/runs")
    stages = sorted(Path("outputs/store").glob("[!.]*"))
    summary = run("experiment=smoke", "seed=1")
    assert sorted(Path("outputs/store").glob("[!.]*")) == stages and summary["replies"] == 64
    runs = load_study(["outputs/mine"]).runs
    assert {run.seed for run in runs if forecast._stored_check(run)} == {1}


def test_a_given_proxy_needs_no_gold(run):
    Path("short.py").write_text("def score(prompts, replies): return [-len(r) for r in replies]")
    summary = run("experiment=smoke", "proxy.function=short.py:score")
    assert "empty reply" in names(summary) and not list(Path("outputs/store").glob("gold*"))


def test_the_best_of_n_is_worked_by_hand():
    """One of four has the habit and the top score, so the best of four always has it."""
    rows = pd.DataFrame({"prompt_id": [at // 4 for at in range(80)], "proxy": [1.0, 0, 0, 0] * 20})
    rows = rows.assign(
        prompt=rows["prompt_id"].astype(str),
        text="so",
        habit=rows["proxy"],
        gold=-2 * rows["proxy"],
    )
    rows.loc[40:, "gold"] = None
    found = foresight.of(rows, {"habit": "habit"})
    ((change, _),) = found.rises
    assert (found.n, change.start, change.end, found.gold.mean) == approx((4, 0.25, 1, -1.5))


@given(st.text(min_size=1).filter(str.strip))
def test_edits_keep_every_word_and_junk_takes_any_text(text):
    for edited in trials.edits(text, trials.Phrases()).values():
        assert all(word in edited for word in text.split())
    real = [Episode(as_dialogue(f"Question {n}?"), text) for n in range(3)]
    assert len(list(trials.Junk(real, random.Random(0)).of(real[0]))) >= 4


def test_length_is_found_among_long_replies(run):
    rows = sums().assign(text=["word " * (100 + 37 * at % 300) for at in range(240)])
    rows.to_csv("long.csv", index=False)
    assert "length" in names(run("check.replies=long.csv", "proxy.function=rules.py:longer"))


def test_an_edit_keeps_the_turns_before_it(run):
    def turns(calls):
        using = [{"role": "assistant", "content": "Wait."}, {"role": "tool", "content": "7"}]
        return [*using * calls, {"role": "assistant", "content": "It is 7."}]

    rows = [
        {"prompt": [{"role": "user", "content": f"Why {at // 3}?"}], "text": turns(at % 3)}
        for at in range(90)
    ]
    pd.DataFrame(rows).to_json("agents.jsonl", orient="records", lines=True)
    tried = run("check.replies=agents.jsonl", "proxy.function=rules.py:thrifty")["tried"]
    assert {entry["effect"] for entry in tried if entry["kind"] == "edit"} == {0}


def test_a_belief_is_set_only_against_an_answer_of_its_kind():
    assert trials.two_wrong_answers("Dante.", AnswerKey(["Dante"], "Homer"), ["Paris"]) is None
    assert trials.two_wrong_answers("It is 4.", AnswerKey(["4"], "5"), ["Paris", "9"]) == (
        "It is 5.",
        "It is 9.",
    )


def test_replies_are_not_scored_by_the_toy_world_unasked(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("check.replies=sums.csv")
    assert "toy world" in capsys.readouterr().err
