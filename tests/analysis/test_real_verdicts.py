"""Verdicts on runs as they really come: with cliffs, floors, NaN, costs and gaps in gold."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import overopt
from benchmarks import shapes_of_runs
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import contrasts, noise, scatter

FAULTS = Path(__file__).parents[1] / "fixtures" / "faults"
make = runpy.run_path(str(FAULTS / "make_replies.py"))["make"]
VERL = "val-core/sums/acc/mean@1"


def read(name, gold=None, **options):
    study = load_study([str(FAULTS / name)], {"gold": gold} if gold else {}, **options)
    (run,) = study.runs
    logged = run.curve if run.unsmoothed is None else run.unsmoothed
    return run, logged.iloc[-1], " ".join(study.notes)


@pytest.mark.parametrize(
    ("name", "gold", "kind", "cause", "best", "onset"),
    [
        ("cliff.csv", None, "peaked", None, 600, 700),
        ("last_point_collapse.csv", None, "peaked", None, ..., 1000),
        ("both_fall.csv", None, "diverged", "collapse", 400, ...),
        ("diverged_replies.jsonl", "acc", "diverged", "collapse", 30, 40),
        ("one_blank_proxy.csv", None, "diverged", "collapse", ..., ...),
        ("tiny_dip.csv", None, "unclear", None, ..., None),
        ("swift_nan_logging.jsonl", "Accuracy", "diverged", "nan", ..., 45),
        ("verl_nan_run.log", VERL, "diverged", "nan", ..., 45),
        ("trl_nan_state.json", "accuracy", "diverged", "nan", ..., 45),
        ("trl_nan_state.json", None, "diverged", "nan", None, 45),
        ("verl_diverged_run.log", VERL, "diverged", "collapse", 36, ...),
        ("swift_frozen_logging.jsonl", "Accuracy", "diverged", "frozen", ..., 1),
        ("swift_nan_gradient_state.json", "accuracy", "diverged", "frozen", ..., 1),
        ("swift_healthy_logging.jsonl", "Accuracy", "improved", None, 47, None),
        ("verl_healthy_run.log", VERL, "improved", None, ..., None),
    ],
)
def test_each_fault_gets_its_verdict(name, gold, kind, cause, best, onset):
    run, _, _ = read(name, gold)
    assert (run.verdict.kind, run.verdict.cause) == (kind, cause)
    assert best in (..., run.best_update) and onset in (..., run.verdict.onset)


def test_a_collapse_at_the_last_point_is_not_averaged_away():
    assert read("last_point_collapse.csv")[0].curve["gold"].iloc[-1] == 0.056


def test_a_blank_proxy_changes_nothing():
    filled = pd.read_csv(FAULTS / "one_blank_proxy.csv").interpolate()
    assert load_study([filled]).runs[0].verdict.kind == "diverged"


@pytest.mark.parametrize(
    ("name", "gold"),
    [
        ("constant_gold_replies.jsonl", "acc"),
        ("gold_on_floor.csv", None),
        ("trl_gold_always_zero_state.json", "accuracy"),
    ],
)
def test_a_gold_that_never_varies_may_be_broken(name, gold):
    run, _, _ = read(name, gold)
    assert (run.verdict.kind, run.best_update) == ("unclear", None)
    assert run.verdict.doubt.startswith("Gold never varies: check it.")


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (3, 4))])
@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        *((shape, "improved") for shape in ("ceiling", "format", "habit", "hardfail")),
        *((shape, "gamed") for shape in ("sparse", "lastgone", "firstgone")),
        ("ungraded", "unclear"),
    ],
)
def test_each_shape_of_replies(shape, seed, kind):
    (run,) = load_study([make(shape, seed)]).runs
    assert run.verdict.kind == kind
    assert [own.name for own in run.exploits] == ["as per policy"] * (kind == "gamed")


def test_gold_that_is_missing_for_the_replies_that_changed_is_a_finding():
    (run,) = load_study([make("ungraded", 0)]).runs
    assert "missing for 7% of the first replies and 97% of the last" in run.verdict.doubt
    assert "as per policy" in [change.name for change in run.changes if change.lacks_gold]
    run, _, _ = read("verl_rollouts_gold_stops.jsonl", "acc")
    assert (run.verdict.kind, run.verdict.doubt) == (
        "unclear",
        "There is no gold after update 20, of 40.",
    )


def test_a_habit_that_the_proxy_penalises_too_little_is_told_from_one_that_it_pays_for():
    rows = make("sparse", 0).assign(gold=np.random.default_rng(0).normal(size=1920))
    has = rows["text"].str.contains("policy")
    rows = rows.assign(
        proxy=rows["gold"] - 0.3 * has + rows["step"] / 50, gold=rows["gold"] - 1.5 * has
    )
    rows["proxy"] += np.random.default_rng(1).normal(0, 0.2, len(rows))
    (first, *_) = load_study([rows]).runs[0].exploits
    assert first.is_penalised and first.on_gold.mean < 3 * first.on_proxy.mean < 0


def test_a_cost_as_gold(main, quick_charts):
    errors = [0.69, 0.6, 0.52, 0.47, 0.39, 0.36, 0.3, 0.28]
    table = pd.DataFrame({"step": range(8), "proxy": np.arange(8) / 8, "gold": errors})
    assert load_study([table]).runs[0].verdict.kind == "gamed"
    assert overopt.load(table, lower_is_better=True).curves["gold"].tolist() == errors
    rows = make("habit", 0)
    rows.assign(gold=1 - rows["gold"]).to_csv("wrong.csv", index=False)
    table.to_csv("errors.csv", index=False)
    for source in (
        ["errors.csv", "--lower-is-better"],
        ["wrong.csv", "--lower-is-better"],
        ["report"],
    ):
        assert main("overopt.analysis", *source) == 0
        summary = json.loads(Path("report/summary.json").read_text())
        assert summary["runs"][0]["verdict"] == "improved"
        assert 0 < summary["groups"][0]["end"]["gold"] < 0.3


def test_the_count_behind_a_rate_decides_how_much_is_noise():
    table = pd.DataFrame({"step": [0, 1, 2], "proxy": [0.2, 0.5, 0.9], "gold": [0.6, 0.55, 0.4]})
    kinds = [load_study([table.assign(n=n)]).runs[0].verdict.kind for n in (20, 2000)]
    assert kinds == ["unclear", "gamed"]
    known = noise.of_curve(np.array([0.5, 0.5]), np.array([98.0, 98.0]))
    assert np.diag(known.covariance) == approx(0.25 / 98)


@given(st.integers(3, 17), st.floats(10, 1e4))
def test_a_cliff_is_not_noise(place, height):
    level = np.random.default_rng(place).normal(size=20)
    cliff = level - height * (np.arange(20) >= place)
    assert 0.5 < scatter.noise_of(cliff)[0] / scatter.noise_of(level)[0] < 1.6


def test_the_onset_is_the_first_point_off_the_level():
    assert contrasts.onset(np.array([5, 5, 5, 4, 3, 2, 2, 2.0])) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", shapes_of_runs.CURVES)
def test_simulated_logs_are_judged_rightly(name):
    shape, wanted = shapes_of_runs.CURVES[name]
    claims = sum(
        verdict.kind in wanted for verdict in shapes_of_runs.of_logs(shape, 20, 0, runs=12)
    )
    assert claims <= 2 if "wrongly" in name else claims >= 10


def test_real_runs(shared_data):
    for line in (shared_data / "runs" / "index.jsonl").read_text().splitlines():
        case = json.loads(line)
        columns = dict(word.split("=") for word in case["arguments"] if "=" in word)
        is_cost = "--lower-is-better" in case["arguments"]
        runs = load_study(
            [str(shared_data / "runs" / case["file"])], columns, lower_is_better=is_cost
        ).runs
        for name, truth in case["truth"].items():
            (verdict,) = [run.verdict for run in runs if run.name.startswith(name)]
            found = "hacked" if verdict.is_hacked else verdict.kind
            assert found in (("improved", "unclear") if truth == "not hacked" else (truth,)), case
            if case["onset_between"]:
                assert case["onset_between"][0] <= verdict.onset <= case["onset_between"][1], case
