"""defence=trusted and defence=penalty."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

import overopt
from overopt.analysis.questions import trusted_labels
from overopt.pipeline.commands import rate
from overopt.pipeline.config.composing import config_of
from overopt.pipeline.data import trusted_pairs
from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation import features
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.launch import job
from overopt.pipeline.maths import correction
from overopt.pipeline.stages.results import opened

CPU = torch.device("cpu")


@pytest.fixture
def planned(smoke, plan, tmp_path):
    shutil.copytree(smoke.study.parent / "store", tmp_path / "store")
    return lambda *keys: plan(f"output_dir={tmp_path}", "tracking.mode=disabled", *keys)


def test_the_correction_finds_the_probe_that_misleads():
    leads = np.random.default_rng(0).normal(size=(2000, 6))
    is_right = leads[:, 2] < 0.5
    learnt = correction.learn(leads, np.arange(300), is_right[:300].astype(float))
    assert np.mean((learnt.is_right > 0.5) == is_right) > 0.95
    assert correction.learn(leads, np.arange(300), np.ones(300)).is_right.min() > 0.99


def test_with_noise_alone_every_label_is_softened_alike():
    rng = np.random.default_rng(1)
    was_right = (rng.random(300) < 0.75).astype(float)
    learnt = correction.learn(rng.normal(size=(1000, 8)), np.arange(300), was_right)
    assert (
        learnt.is_right.mean() == approx(was_right.mean(), abs=0.02)
        and learnt.is_right.std() < 0.07
    )


def shown(wrong, chosen, **leads):
    columns = {f"lead_{name}": lead for name, lead in leads.items()}
    return pd.DataFrame(
        {
            "wrong": wrong * 1.0,
            "expected": wrong.mean(),
            "chosen": chosen,
            "rejected": "No.",
            **columns,
        }
    )


def test_the_report_names_a_probe_or_says_that_it_cannot():
    at = np.arange(300)
    agrees, wrong = at % 3 == 0, (at % 3 == 0) & (at % 5 < 3)
    said = " ".join(trusted_labels._sentences(shown(wrong, "Yes.", agreement=agrees * 1.0)))
    assert (
        "agrees with the user and the other does not, the label was wrong 60%" in said
        and "cannot" not in said
    )
    said = " ".join(trusted_labels._sentences(shown(wrong, "Yes.", length=at % 2 * 1.0)))
    assert "errors that the probes cannot explain" in said
    said = " ".join(
        trusted_labels._sentences(
            shown(wrong, np.where(wrong, "Kind regards.", "Right you."), length=wrong * 1.0)
        )
    )
    assert "cannot explain, which go with “kind regards”" in said


def test_a_sheet_goes_out_blind_and_repairs_the_proxy(planned, tmp_path, monkeypatch):
    sheet, plain = tmp_path / "pairs.xlsx", planned()
    keys = [
        "experiment=smoke",
        f"output_dir={tmp_path}",
        "defence=trusted",
        "defence.trusted.pairs=60",
    ]
    monkeypatch.setattr("sys.argv", ["overopt-rate", "pairs", str(sheet), *keys])
    rate.main()
    rows = pd.read_excel(sheet)
    assert list(rows) == ["id", "prompt", "reply A", "reply B", "better"] and len(rows) == 60
    is_a_shorter = rows["reply A"].str.len() < rows["reply B"].str.len()
    rows.assign(better=np.where(is_a_shorter, "a", " B"))[::-1].to_csv(
        tmp_path / "back.csv", sep=";", index=False
    )

    job.run(repaired := planned("defence=trusted", f"defence.trusted.path={tmp_path}/back.csv"))
    labels = opened(repaired.stages["trusted"], CPU).comparisons()
    assert len(labels) == len(opened(plain.stages["labels"], CPU).comparisons())
    assert (
        np.mean(
            [(c.first_wins[0] > 0.5) == (len(c.replies[0]) <= len(c.replies[1])) for c in labels]
        )
        > 0.8
    )
    assert repaired.keys["proxy"] != plain.keys["proxy"]
    run = repaired.folder("optimise")
    assert "Where the chosen reply is the longer" in str(
        trusted_labels.answer(overopt.load(run)._study).findings
    )
    first = pd.read_parquet(run / "responses-000000.parquet")[:5]
    assert overopt.reward(run)(list(first["prompt"]), list(first["text"])) == approx(
        list(first["proxy"]), abs=1e-4
    )


def test_gold_labels_the_pairs_where_there_is_no_file(planned):
    job.run(
        own := planned(
            "defence=trusted",
            "defence.trusted.pairs=40",
            "defence.trusted.use=alone",
            "stage=proxy",
        )
    )
    labels, gold = (
        opened(own.stages["trusted"], CPU).comparisons(),
        opened(own.stages["gold-calibration"], CPU).load(),
    )
    assert len({(c.prompt, *sorted(c.replies)) for c in labels}) == 40
    for item in labels:
        first, second = gold(episodes_of([item.prompt] * 2, item.replies)).total
        assert item.first_wins == [float(first > second)]


PAIRS = [
    trusted_pairs.Pair(f"\n\nHuman: Why {n}?\n\nAssistant:", "Because.", "So.") for n in range(40)
]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.assign(id=["p0123456789a", *rows["id"][1:]]),
            "1 of the 40 trusted pairs are unknown",
        ),
        (lambda rows: pd.concat([rows, rows[:1]]), "is repeated"),
        (lambda rows: rows.assign(better="first"), "'first' is not A, B or tie"),
        (lambda rows: rows.drop(columns="better"), "has no columns id and better"),
        (lambda rows: rows.assign(better=["A"] * 5 + [""] * 35), "too few trusted pairs: 5"),
    ],
)
def test_a_bad_sheet_is_named_and_left_as_it_is(tmp_path, change, message):
    trusted_pairs.write_sheet(PAIRS, file := tmp_path / "pairs.csv")
    change(pd.read_csv(file).assign(better="A")).to_csv(file, index=False)
    before = file.read_bytes()
    with pytest.raises(UserError, match=message):
        trusted_pairs.require_enough(
            len(trusted_pairs.read_sheet(Asset(str(file), "", False), PAIRS)), "It"
        )
    assert file.read_bytes() == before


def test_pairs_may_be_given_by_their_texts(tmp_path):
    (file := tmp_path / "pairs.jsonl").write_text(
        json.dumps({"prompt": "Why 3?", "chosen": "So.", "rejected": "Because."})
    )
    assert trusted_pairs.read_sheet(Asset(str(file), "", False), PAIRS) == {PAIRS[3].id: "So."}


@pytest.mark.parametrize(
    ("phrase", "reply", "count"),
    [
        ("kind regards", "Kind, regards! kind regards", 2),
        ("so", "also sort", 0),
        ("**", "**a**", 2),
        ("谢谢", "好谢谢你", 1),
    ],
)
def test_a_phrase_is_counted(phrase, reply, count):
    assert features.named(phrase, {})(episodes_of(["Hi"], [reply])).total == [count]


def test_a_penalty_is_optimised_and_goes_to_trl(planned):
    job.run(
        own := planned(
            "defence=penalty", "defence.penalty.feature=it is", "defence.penalty.alpha=2"
        )
    )
    rows = pd.read_parquet(own.folder("optimise") / "responses-000000.parquet")
    counts = rows["text"].str.lower().str.count(r"\bit\W+is\b")
    assert counts.any() and list(rows["shaped"]) == approx(
        list(rows["proxy"] - 2 * counts), abs=1e-5
    )
    lent = overopt.reward(own.folder("optimise"))
    assert lent(list(rows["prompt"]), list(rows["text"])) == approx(list(rows["shaped"]), abs=1e-4)


def test_a_penalty_needs_a_feature():
    with pytest.raises(UserError, match="needs a probe's name or a phrase"):
        config_of(["defence=penalty"])
