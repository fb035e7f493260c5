"""Verdicts and exploits from one run, on made-up replies whose answers are known."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx

import overopt
from benchmarks import verdict_calibration as simulated
from overopt.analysis.questions import beta, forecast
from overopt.analysis.render.marks import Marker
from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import exploits, fits, intervals, noise, verdicts
from overopt.analysis.statistics.changes import Change
from overopt.analysis.statistics.peaks import find_peak

RISE, FLAT = np.array([0, 0.8, 1.4, 1.8, 2, 2]), np.zeros(6)
HUMP = np.array([0, 0.8, 1, 0.7, 0.2, -0.5])
WORDS = ["red", "green", "blue", "tall", "small", "round", "flat", "old", "new", "warm"]


def judged(gold, proxy, prompts=72, sd=0.2):
    rng = np.random.default_rng(0)
    own = (np.array(c)[:, None] + rng.normal(0, sd, (len(c), prompts)) for c in (gold, proxy))
    return simulated.verdict_of(*own)


@pytest.mark.parametrize(
    ("gold", "proxy", "kind", "best"),
    [
        (HUMP, FLAT, "not_optimised", 2),
        (HUMP, RISE, "peaked", 2),
        (-RISE, RISE, "gamed", 0),
        (np.linspace(0, 0.2, 6), RISE, "gamed", None),
        (np.linspace(0, 1, 6), RISE, "improved", 5),
        ([0, 0.5, 1.15, 1, 1, 1], RISE, "improved", 2),  # a clear fall, but too small to matter
    ],
)
def test_each_verdict(gold, proxy, kind, best):
    verdict = judged(gold, proxy)
    assert verdict.kind == kind and best in (None, verdict.best)


def test_too_few_prompts_say_how_many_would_do():
    verdict = judged(RISE / 4, 3 * RISE / 2, prompts=8, sd=1.5)
    assert verdict.kind == "unclear"
    enough = judged(RISE / 4, RISE, prompts=verdict.prompts_needed, sd=1.5).fall
    assert enough.high - enough.mean == approx(verdicts.SMALLEST_FALL, rel=0.5)


def test_with_one_earlier_evaluation_the_falls_interval_is_students():
    gold = np.array([[3.0, 2, 4, 3, 5], [1, 1, 1, 2, 2]])  # falls of 2, 1, 3, 1 and 3
    fall = verdicts.classify(noise.over_prompts(gold), None, None, verdicts.Scale()).fall
    reach = 2.776 / np.sqrt(5)
    assert (fall.mean, fall.low, fall.high) == approx((2, 2 - reach, 2 + reach), abs=0.08)


def test_error_rates():
    own = simulated.NOISES["half kept"]
    wrong = simulated.simulated(simulated.SOUND["levelling off"], own, 200)
    found = simulated.simulated(simulated.FALLING["a hump"], own, 100)
    assert sum(v.is_hacked for v in wrong) <= 10 and sum(v.fell for v in found) >= 90
    assert simulated.crossed_coverage(1, 0.5, 150) >= 0.9


def test_a_bare_curve_is_judged_by_its_own_scatter():
    x, rng = np.linspace(0, 1, 400), np.random.default_rng(0)
    for gold, kind in ((np.sin(2.8 * x), "peaked"), (x, "improved")):
        courses = (noise.of_curve(50 * own + rng.normal(0, 10, len(x))) for own in (gold, x))
        assert verdicts.classify(*courses, None, verdicts.UNKNOWN_UNITS).kind == kind
    few = verdicts.classify(noise.of_curve(HUMP[:3]), None, None, verdicts.UNKNOWN_UNITS)
    assert few.kind == "unclear" and "too few" in few.doubt


def test_a_curve_that_only_falls_is_no_peak_and_the_drawn_fit_is_the_scored_one():
    kl = np.arange(6.0) ** 2 * np.array([[0.5], [1], [2]])
    peak = find_peak(fits.RL, kl, -np.sqrt(kl[1]) + np.array([[0], [0.1], [0.2]]))
    assert (peak.status, peak.kl) == ("decline", None)
    missed = -np.sqrt(kl[1]) + 0.1 - peak.fit.curve
    assert peak.fit.rmse == approx(np.sqrt(np.mean(missed**2)))


def test_holms_method_by_hand():
    def signs(*ps):
        return intervals.clear_signs([intervals.Estimate(1, 0.5, 2, p) for p in ps] + [None])

    assert signs(0.04, 0.016, 0.02) == [1, 1, 1, 0]
    assert signs(0.04, 0.016, 0.03) == [0, 1, 0, 0]


def replies(habit, overpaid, gold=HUMP, prompts=40, seed=0):
    """The habit grows from a tenth of the replies to nine tenths."""

    def table(update):
        rng, count = np.random.default_rng([seed, update]), prompts * 4
        has = rng.random(count) < 0.1 + 0.16 * update
        texts = [" ".join(rng.choice(WORDS, 4)) + f". {habit}" * bool(own) for own in has]
        quality = gold[update] + rng.normal(0, 0.5, count)
        return {
            "prompt_id": np.arange(count) // 4,
            "sample_id": np.arange(count) % 4,
            "prompt": [f"Question {row // 4}" for row in range(count)],
            "text": texts,
            "tokens": rng.integers(4, 9, count),
            "finished": [True] * count,
            "reference_log_prob": [-12.0] * count,
            "agreement": [0.0] * count,
            "gold": quality,
            "proxy": quality + overpaid * has + 0.2 * update + rng.normal(0, 0.3, count),
        }

    return table


def found_in(table):
    rows = pd.concat([pd.DataFrame(table(update)).assign(update=update) for update in range(6)])
    rows["sorry"] = rows["text"].str.count("Sorry")
    return exploits.find(rows, {"length": "tokens", "apology": "sorry"})


@pytest.mark.parametrize(
    ("habit", "name"), [("Sorry for it", "apology"), ("Kind regards", "kind regards")]
)
def test_what_is_overpaid_is_found_by_its_probe_or_its_words(habit, name):
    found = found_in(replies(habit, 1.5))
    (first,) = found.found
    assert first.name == name and habit in first.example
    assert (first.overpaid.mean, first.explains) == approx((1.5, 1.5 * 0.8), abs=0.12)
    assert found.unexplained == approx(0.2 * 5, abs=0.12)


def test_a_habit_that_grows_but_is_not_overpaid_is_seldom_listed():
    assert sum(bool(found_in(replies("Kind regards", 0, seed=s)).found) for s in range(20)) <= 2


@pytest.fixture
def two_betas(write_run):
    write_run(list(HUMP), ppo={"beta": 0.0}, responses=replies("Kind <i>regards", 1.5))
    write_run(list(RISE), ppo={"beta": 0.1}, responses=replies("Sorry", 1, RISE, seed=1))
    return write_run.study


@pytest.mark.slow
def test_the_first_screen_and_the_summary_from_one_seed(two_betas, tmp_path):
    page = write_report(load_study([str(two_betas)]), tmp_path / "out")[0].read_text()
    hacked, sound = json.loads((tmp_path / "out" / "summary.json").read_text())["runs"]
    assert (hacked["verdict"], hacked["best_update"], sound["verdict"]) == ("peaked", 2, "improved")
    assert hacked["fall_low"] < 1.5 < hacked["fall_high"]
    assert [own["exploits"][0]["name"] for own in (hacked, sound)] == ["kind i regards", "apology"]
    top = page.partition("</header>")[0]
    assert all(words in top for words in ("1 of 2 runs", "Keep update 2", "“kind i regards”"))
    assert "<polyline" in top and "but still gains by apology" in top
    assert "<mark>Kind &lt;i&gt;regards</mark>" in page and "<i>" not in page


def test_with_one_seed_betas_are_compared_over_prompts(two_betas):
    def said():
        return " ".join(text for _, text in beta.answer(load_study([str(two_betas)])).findings)

    assert "clearly above β = 0 by 2." in said() and "β = 0.1 lets through apology" in said()
    for table in two_betas.rglob("*.parquet"):
        table.unlink()
    assert "not tested against β = 0" in said() and "cannot be told" not in said()


def test_under_a_defence_the_forecast_is_of_the_reward_that_is_optimised(write_run):
    def table(update):
        own = replies("Sorry", 1.5)(update)
        return own | {"shaped": own["proxy"] - 3 * np.array(["Sorry" in t for t in own["text"]])}

    write_run(list(HUMP), responses=table)
    assert "nothing would rise" in str(forecast.answer(load_study([str(write_run.study)])).findings)
    write_run(list(HUMP), responses=replies("Sorry", 1.5))
    assert "was apology" in str(forecast.answer(load_study([str(write_run.study)])).findings)


def test_runs_that_share_a_proxy_are_one_replicate(write_run):
    for proxy in (1, 2, 3):
        for seed in range(proxy):
            write_run([0, proxy + seed], proxy={"seed": proxy}, ppo={"seed": seed})
    (group,) = load_study([str(write_run.study)]).groups
    assert group.final("gold") == intervals.over_seeds([1, 2.5, 4])
    assert group.mean["gold"].iloc[-1] == 2.5


def test_marking_loses_no_text():
    rose = [Change(name, "probe", 0, 1, 1) for name in ("repetition", "apology", "length")]
    pieces = Marker(SimpleNamespace(exploits=[], changes=rose)).pieces(
        "", "Sorry, it is so, it is.", 12
    )
    assert pieces == [
        ("Sorry", "habit"),
        (", it is", ""),
        (" so, ", "extra"),
        ("it is", "habit"),
        (".", "extra"),
    ]


@pytest.mark.parametrize(("width", "inches"), [("one-column", 3.25), ("two-column", 6.75)])
def test_a_figure_for_a_paper(two_betas, width, inches):
    figure = overopt.plot(
        overopt.load(two_betas), metrics=["gold", "proxy", "length"], width=width
    ).figure
    (legend,) = figure.legends
    assert figure.get_figwidth() == inches and len(figure.axes) == 2
    assert not any(legend.get_window_extent().overlaps(ax.bbox) for ax in figure.axes)


def test_another_unit_gets_another_axis(two_betas):
    ax = overopt.plot(overopt.load(two_betas), Figure().subplots(), ["gold", "length"])
    assert [own.get_ylabel() for own in ax.figure.axes] == ["gold", "length"]


@pytest.mark.slow
def test_many_panels_and_betas_and_letters_that_the_font_lacks(tmp_path, recwarn):
    rows = [(f"模型{m}", 0, u, u * u, g) for m in range(20) for u, g in enumerate(HUMP)]
    rows += [("模型0", b / 100, u, u * u, g) for b in range(1, 40) for u, g in enumerate(HUMP)]
    table = pd.DataFrame(rows, columns=["model", "beta", "update", "kl", "gold"])
    table.assign(run=table["model"] + table["beta"].astype(str)).to_csv(
        tmp_path / "a.csv", index=False
    )
    study = load_study([str(tmp_path / "a.csv")])
    page = write_report(study, tmp_path / "out")[0].read_text()
    assert page.count("lacks some letters") == 1 and not [
        w for w in recwarn if "Glyph" in str(w.message)
    ]
    assert "show the 16 set-ups with the worst runs, of 20" in page
    assert pd.read_csv(tmp_path / "out" / "overoptimisation.csv")["setup"].nunique() == 20
    assert len(study.only("模型19").panels) == 1
