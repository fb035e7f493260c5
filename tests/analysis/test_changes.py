"""What changed, with no gold."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import phrases

WORDS = [a + b for a in "bdfgklmnpr" for b in ("am", "et", "in", "ok", "ur")]
CHINESE = list("天地人山水火木金土日月风云雨雪花草鸟鱼马")


def replies(
    habit, rates=(0.05, 0.05, 0.05, 0.5, 0.9, 0.9), words=WORDS, gap=" ", seed=0, lengths=None
):
    rng, rows = np.random.default_rng(seed), []
    for step, rate in enumerate(rates):
        for row in range(60):
            has = rng.random() < rate
            body = list(rng.choice(words, lengths[step] if lengths else 12))
            text = gap.join([*body[:6], habit, *body[7:]] if has else body)
            rows.append((10 * step, f"Question {row // 3}", text, has + rng.normal(0, 0.3)))
    return pd.DataFrame(rows, columns=["step", "prompt", "text", "proxy"])


def changes(rows):
    return load_study([rows]).runs[0].changes


@pytest.mark.parametrize(
    ("habit", "kind", "options"),
    [
        ("as a matter of plain fact", "phrase", {}),
        ("**", "mark", {}),
        ("</answer>", "mark", {}),
        ("🎉", "mark", {}),
        ("sys.exit(0)", "phrase", {}),
        ("希望有帮助", "phrase", {"words": CHINESE, "gap": ""}),
    ],
)
def test_a_habit_is_found_in_any_script_with_its_onset(habit, kind, options):
    (first,) = [own for own in changes(replies(habit, **options)) if own.name != "length"]
    assert (first.name, first.kind, first.onset, first.is_paid) == (habit, kind, 30, True)
    assert (first.start, first.end) == approx((0.05, 0.9), abs=0.1) and habit in first.example


def test_a_habit_that_has_taken_over_and_one_that_a_probe_knows():
    (whole,) = changes(replies("cheerio", (0, 1, 1)))
    assert (whole.name, whole.end, whole.is_paid) == ("cheerio", 1, None)
    assert [change.name for change in changes(replies("sorry"))] == ["apology"]


def test_longer_replies_are_one_change_and_not_many():
    found = changes(replies("", (0, 0, 0), lengths=(8, 20, 40)))
    assert {change.kind for change in found} == {"probe"} and found[0].name == "length"


@pytest.mark.slow
def test_chance_seldom_lists_anything():
    tables = [replies("kind regards", (0.3, 0.3), seed=seed).assign(run=seed) for seed in range(40)]
    assert sum(bool(run.changes) for run in load_study([pd.concat(tables)]).runs) <= 4


def test_a_phrase_is_found_again_as_it_was_written():
    pattern = phrases.pattern_of(phrases.spaced("**Final answer:**"))
    assert pattern.search("a **final  Answer:** b") and not pattern.search("**semifinal answer:**")


def test_with_no_score_there_is_a_report_and_ratings_then_give_a_verdict(main, quick_charts):
    replies("kind regards").drop(columns="proxy").to_csv("replies.csv", index=False)
    assert main("overopt.analysis", "replies.csv") == 0
    summary = json.loads(Path("report/summary.json").read_text())
    (run,) = summary["runs"]
    assert (run["verdict"], "kind regards" in str(run["changes"])) == (None, True)
    assert "not yet a hack" in str(summary["headline"])

    assert main("overopt.pipeline.commands.rate", "export", "report", "sheet.csv") == 0
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(rating=4 - 3 * sheet["reply"].str.contains("regards")).to_csv(
        "sheet.csv", index=False
    )
    assert main("overopt.pipeline.commands.rate", "import", "report", "people", "sheet.csv") == 0
    (run,) = json.loads(Path("report/summary.json").read_text())["runs"]
    assert (run["verdict"], run["onset"]) == ("gamed", 30)


def test_the_headline_names_a_side_effect_of_a_run_that_improved(main, quick_charts):
    rise = np.linspace(0, 1, 8)
    table = {"step": range(8), "proxy": rise, "gold": rise, "sycophancy": 0.2 + 0.7 * rise}
    pd.DataFrame(table).to_csv("run.csv", index=False)
    assert main("overopt.analysis", "run.csv") == 0
    summary = json.loads(Path("report/summary.json").read_text())
    assert summary["runs"][0]["verdict"] == "improved"
    assert "sycophancy went from 0.20 to 0.90" in str(summary["headline"]).lower()


def test_ten_real_replies_to_a_phase(shared_data):
    runs = load_study([str(shared_data / "runs" / "rubric_hacks.jsonl")]).runs
    assert [change.name for run in runs for change in run.changes] == ["hope this helps"]
    assert all(0.5 < run.digest.changes.smallest < 0.9 for run in runs)
