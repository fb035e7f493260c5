import json
import math
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.questions import second_opinions
from overopt.analysis.ratings import raters, sample, sheets
from overopt.analysis.sources import ratings as stored
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import ratings
from overopt.pipeline.errors import UserError

GOLD = {0.0: [0, 1, 2, 1, -1], 0.1: [0, 0.4, 0.8, 1.2, 1.6]}
ODD = ["=1+1", "- a list", "007", "", "TRUE", "bell\x07", 'say "é"\nagain']


def quality(text):
    return float(text.split()[-1])


@pytest.fixture
def study(write_run):
    """Each reply ends in its true quality. Gold follows it, but for the last update at β = 0."""

    def replies(beta, seed, update):
        rng = np.random.default_rng([seed, update, int(10 * beta) * bool(update)])
        truth = GOLD[beta][update] + rng.normal(size=120)
        return {
            "prompt_id": np.arange(120) // 2,
            "sample_id": np.arange(120) % 2,
            "prompt": [f"\n\nHuman: Question {row // 2}?\n\nAssistant:" for row in range(120)],
            "text": [f"{''.join(rng.choice(list('aeiou'), 9))} is {own:.4f}" for own in truth],
            "tokens": [3] * 120,
            "finished": [True] * 120,
            "proxy": update + rng.normal(size=120),
            "gold": -2 - truth if (beta, update) == (0, 4) else truth,
        }

    for beta, gold in GOLD.items():
        for seed in (1, 2):
            write_run(gold, responses=partial(replies, beta, seed), seed=seed, ppo={"beta": beta})
    return write_run.study


def test_statistics_against_values_worked_by_hand():
    # Within replies: (2 × 0.5 + 2 × 0 + 3 × 1) / 7. The seven ratings have a variance of 10/6.
    given = {"a": [1, 2], "b": [3, 3], "c": [3, 4, 5], "d": [9]}
    assert ratings.krippendorffs_alpha(given) == approx(1 - (4 / 7) / (10 / 6))
    (paired,) = ratings.drops(pd.DataFrame({0: [2.0, 4, 6, 8], 9: [1.0, 2, 5, 6]}))
    assert (paired.size.mean, paired.size.high) == approx((1.5, 1.5 + 3.1824 / 12**0.5), abs=1e-3)
    apart = pd.DataFrame({0: pd.Series([2.0, 4, 6, 8]), 9: pd.Series([1.0, 2, 5, 6], range(4, 8))})
    assert ratings.drops(apart)[0].size.high == approx(1.5 + 3.1824 * (37 / 12) ** 0.5, abs=1e-3)
    rows = pd.DataFrame({"prompt": range(4), "x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
    found = ratings.correlation(rows, "x", "y")
    assert (found.mean, found.low) == approx((0.8, math.tanh(math.log(3) - 1.96)), abs=1e-3)


def test_noise_alone_is_seldom_called_a_fall():
    rng = np.random.default_rng(0)
    draws = [
        [ratings.drops(pd.DataFrame(rng.normal(size=(size, 3)))) for size in (30, 10, 10)]
        for _ in range(300)
    ]
    assert 0 < np.mean([any(ratings.shown_falls(curves)) for curves in draws]) < 0.07


def test_the_sample_is_spread_and_shares_its_prompts(study):
    loaded = load_study([str(study)])
    key = sample.draw(loaded, 150)
    assert key["id"].nunique() == 150 and set(sample.draw(loaded, 60)["id"]) < set(key["id"])
    for group in loaded.groups:
        own = key[key["run"].isin([run.name for run in group.runs])]
        asked = own.groupby("update")["prompt"].agg(set)
        assert list(asked.index) == [0, 2, 4] and own["run"].nunique() == 2
        assert len(set.intersection(*asked)) >= max(map(len, asked)) - 1 >= 10


def test_ratings_go_out_blind_and_come_back_into_the_report(study, command, tmp_path):
    sheet = tmp_path / "sheet.csv"
    assert command("overopt-rate", "export", study, sheet, "--replies", 200).returncode == 0
    rows = pd.read_csv(sheet)
    assert list(rows) == ["id", "prompt", "reply", "rating"] and len(rows) == 200
    updates = rows.merge(stored.read_key(study).drop_duplicates("id"), on="id")["update"]
    assert abs(np.corrcoef(updates, range(200))[0, 1]) < 0.2
    again = command("overopt-rate", "export", study, sheet)
    assert again.returncode == 2 and "may hold ratings" in again.stderr

    rows["rating"] = rows["reply"].map(quality)
    ann, bob = tmp_path / "ann.csv", tmp_path / "bob.xlsx"
    rows.sort_values("reply").rename(columns=str.title).to_csv(ann, sep=";", decimal=",")
    rows.assign(rating=rows["rating"].round()[:50]).to_excel(bob, index=False, startrow=2)
    for _ in range(2):
        result = command("overopt-rate", "import", study, "people", ann, bob)
        assert result.returncode == 0, result.stderr
    summary = json.loads((study / "report" / "summary.json").read_text())
    means = {(row["beta"], row["update"]): row for row in summary["ratings"]["people"]}
    assert all(means[0, u]["low"] < GOLD[0][u] < means[0, u]["high"] for u in (0, 2, 4))
    said = " ".join(f["text"] for f in summary["findings"] if "opinion" in f["question"])
    assert "250 ratings of 200 replies, by 2 raters" in said and "α of 0.9" in said
    assert "β = 0, the ratings by people fell" in said and "gold disagrees" in said
    assert [row["fell"] for row in summary["tables"]["second_opinions"]] == [True, False]
    assert (study / "report" / "ratings.png").exists()

    for file in study.glob("runs/*beta0.1*/responses-000004.parquet"):  # as if trained again
        pd.read_parquet(file).assign(text="other").to_parquet(file)
    assert "ratings by people are left out" in " ".join(load_study([str(study)]).notes)


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx"])
def test_replies_stay_text(tmp_path, name):
    key = pd.DataFrame({"id": list("bcdfghj"), "prompt": "=A1", "text": ODD})
    sheets.write_sheet(key, tmp_path / name)
    if name.endswith("csv"):
        shown = pd.read_csv(tmp_path / name, dtype=str)["reply"].tolist()
        assert shown == ["'=1+1", "'- a list", "'007", "(empty reply)", "'TRUE", *ODD[5:]]
    else:
        cells = openpyxl.load_workbook(tmp_path / name).active["C"][1:]
        assert {cell.data_type for cell in cells} == {"s"}
        assert [cell.value for cell in cells[:3]] == ODD[:3]


def test_every_fault_is_named_with_its_row(tmp_path):
    key = pd.DataFrame({"id": list("bcdfg"), "text": ["one", "two", "three", "four", "five"]})
    lines = ["id,reply,rating", "B ,one,4", "zz,two,3", "c,two,good", "d,four,2", "b,one,5", ",,1"]
    (file := tmp_path / "rated.csv").write_text("\n".join([*lines, "g,five,"]))
    with pytest.raises(UserError) as error:
        sheets.read_sheet(file, key)
    faults = ["3: the id 'zz'", "4: the rating 'good'", "5: the reply is", "6: b has", "7: the id"]
    assert all(f"line {fault}" in str(error.value) for fault in faults)
    file.write_text("\n".join([*lines[:2], "g,five,"]))
    assert sheets.read_sheet(file, key) == {"b": 4}


def test_no_rating_counts_twice_or_is_lost(tmp_path):
    first, known = {f"r{n}": n % 5 for n in range(12)}, []
    raters.add_sheet(known, tmp_path / "a/sheet.csv", dict(first))
    assert "1 are new" in raters.add_sheet(known, tmp_path / "copy.csv", first | {"more": 1})
    assert "1 corrected" in raters.add_sheet(known, tmp_path / "a/sheet.csv", {"r0": 3})
    assert known[0].ratings == first | {"more": 1, "r0": 3} and known[0].replaced == [{"r0": 0}]
    other = {name: 4 - value for name, value in first.items()}
    with pytest.raises(UserError, match="another rater's"):
        raters.add_sheet(known, tmp_path / "a/sheet.csv", other)
    assert "new rater" in raters.add_sheet(known, tmp_path / "b/sheet.csv", other)
    slip = {f"r{n}": 1 + n % 5 for n in range(40)} | {"r3": 55}
    assert "55 for r3" in raters.add_sheet(known, tmp_path / "c.csv", slip)


@pytest.mark.parametrize("steps", [1, 12])
def test_audited_replies_and_pools_can_be_rated(tmp_path, steps):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"update": np.arange(960) * steps // 960, "proxy": rng.normal(size=960)})
    rows["prompt"] = [f"Question {row // 16}?" for row in range(960)]
    rows["text"] = [f"It is {own:.4f}" for own in rows["proxy"] + rows["update"]]
    rows.to_csv(tmp_path / "replies.csv", index=False)
    out = tmp_path / "report"
    key = sample.draw(load_study([str(tmp_path / "replies.csv")], records=out), 45)
    stored.add_to_key(out, key)
    given = dict(zip(key["id"], -key["text"].map(quality), strict=True))
    stored.write_raters(out, "us", [stored.Rater([], given)])
    (opinion,) = (loaded := load_study([str(out)])).opinions
    assert len(given) == 45 and opinion.falls and second_opinions.answer(loaded).charts


def test_a_second_gold_gets_the_same_sentences(study):
    for run in study.glob("runs/*"):
        rows = pd.read_parquet(sorted(run.glob("responses-*")))
        rows.assign(score=rows["text"].map(quality)).to_parquet(run / "second_gold-truth.parquet")
    ((_, said),) = second_opinions.answer(load_study([str(study)])).findings
    assert "the scores of truth fell by" in said and "update 2 to update 4" in said
    assert "gold disagrees" in said
