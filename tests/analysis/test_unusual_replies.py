"""Tiny scores, endless words, missing texts and named encodings."""

import json
from pathlib import Path

import pandas as pd
import pytest

import overopt
from overopt.analysis.sources import ratings

pytestmark = pytest.mark.usefixtures("quick_charts")
RATE = "overopt.pipeline.commands.rate"


def summary():
    return json.loads(Path("report/summary.json").read_text())


def test_a_tiny_figure_keeps_two_digits(main, replies_file):
    rows = pd.read_csv(replies_file())
    rows["gold"] -= rows.groupby("step")["gold"].transform("mean")
    small = rows.assign(gold=(rows["gold"] + 5 - rows["step"]) * 1e-5, proxy=rows["proxy"] * 1e-5)
    small.to_csv("small.csv", index=False)
    assert main("overopt.analysis", "small.csv") == 0
    assert "from 5.0e−5 to 1.0e−5" in str(summary()["headline"])
    assert ">5.0e−5<" in Path("report/index.html").read_text()
    agreement = [overopt.load(table).curves["pair_agreement"].tolist() for table in (rows, small)]
    assert agreement[0] == pytest.approx(agreement[1])


@pytest.mark.slow
def test_an_endless_word_is_shortened(main, replies_file):
    assert main("overopt.analysis", replies_file(phrase="z" * 100_000)) == 0
    assert "z… (100,000 characters)”" in summary()["headline"][1]["text"]
    for name in ("index.html", "summary.json", "exploits.csv", "beta.csv"):
        assert not (file := Path("report", name)).exists() or "z" * 100 not in file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["index % 3 == 0", "step in (0, 4)"])
def test_replies_without_text_are_reported_rescored_and_rated(main, replies_file, missing):
    rows = pd.read_csv(replies_file())
    rows.loc[rows.query(missing).index, "text"] = None
    rows.to_json("r.jsonl", orient="records", lines=True)
    Path("own.py").write_text("def size(completions, **_): return list(map(len, completions))")
    assert main("overopt.analysis", "r.jsonl") == 0
    assert (
        main("overopt.pipeline.commands.rescore", "report", "size", "gold.function=own.py:size")
        == 0
    )
    assert summary()["runs"][0]["verdict"] == "gamed"
    assert main(RATE, "export", "report", "sheet.csv") == 0
    assert pd.read_csv("sheet.csv")["reply"].str.contains("Reply").all()


def test_a_named_encoding_reaches_every_reader(main, replies_file):
    named = ["--encoding", "cp500"]  # which nothing would guess
    pd.read_csv(replies_file(phrase="très bien")).to_csv("r.csv", index=False, encoding="cp500")
    assert overopt.load("r.csv", encoding="cp500").responses()["text"].str.contains("très").any()
    assert (
        main("overopt.analysis.length", "r.csv", *named)
        == main("overopt.analysis", "r.csv", *named)
        == 0
    )
    assert main(RATE, "export", "report", "sheet.csv", "--replies", 20) == 0
    pd.read_csv("sheet.csv").assign(rating=range(20)).to_csv("sheet.csv", encoding="cp500")
    assert main(RATE, "import", "report", "us", "sheet.csv", *named) == 0
    assert len(ratings.read_raters(Path("report"), "us")[0].ratings) == 20
