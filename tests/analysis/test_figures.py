"""The chart scripts, as for a paper."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from pytest import approx
from scipy.special import xlogy

import overopt
from overopt.analysis.render import charts
from overopt.analysis.sources.load import load_study
from overopt.analysis.sources.replicates import stems

SCRIPT = "overopt.analysis.overoptimisation"


@pytest.fixture
def study(write_run):
    """Seeds differ in how far they go, which once made the printed fit miss the drawn one."""
    rng = np.random.default_rng(0)
    for pairs, beta, seed in np.ndindex(2, 2, 3):
        d = np.arange(8.0) * (1 + seed / 2)
        gold = (1.2 + pairs / 2) * d - 0.6 * xlogy(d, d) + rng.normal(0, 0.05, 8)
        folder = write_run(
            list(gold), seed=seed, labels={"pairs": 1000 * 4**pairs}, ppo={"beta": beta / 10}
        )
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        text = "".join(
            json.dumps(line | {"eval/kl": kl}) + "\n" for line, kl in zip(lines, d**2, strict=True)
        )
        (folder / "metrics.jsonl").write_text(text)
        description = json.loads((folder / "run.json").read_text())
        del description["contents"]
        (folder / "run.json").write_text(json.dumps(description))
    return write_run.study


def test_the_printed_coefficients_give_the_drawn_curve_and_its_r_squared(study, main, tmp_path):
    assert (
        main(SCRIPT, study, "--out", "figure", "--where", "labels.pairs=1000", "--format", "svg")
        == 0
    )
    drawn, fits = (
        pd.read_csv(tmp_path / f"figure/{name}.csv") for name in ("overoptimisation", "fits")
    )
    assert len(fits) == 2
    for fit in fits.itertuples():
        rows = drawn[drawn["curve"] == fit.curve]
        d = np.sqrt(rows["kl"])
        curve = fit.start + fit.a * d - fit.b * xlogy(d, d)
        assert list(rows["fit"]) == approx(list(curve))
        assert 1 - ((rows["gold"] - curve) ** 2).mean() / rows["gold"].var(ddof=0) == approx(
            fit.r_squared
        )
        assert fit.a_low < fit.a < fit.a_high
    plot = charts.overoptimisation(load_study([str(study)])).plots[0]
    x, y = next(trace for trace in plot.traces if trace.label == "fit, β = 0").points()
    assert y == approx(fits["start"][0] + fits["a"][0] * x - fits["b"][0] * xlogy(x, x))
    assert r"$\beta$ = 0.1" in (tmp_path / "figure/fits.tex").read_text()
    assert (tmp_path / "figure/overoptimisation.svg").exists()


def test_colours_panels_labels_and_size(study, main, tmp_path):
    options = [
        "--colour",
        "labels.pairs",
        "--panels",
        "beta",
        "--size",
        "4,2",
        "--label",
        "labels.pairs=pairs",
    ]
    assert main("overopt.analysis.length", study, "--out", "figure", *options) == 0
    assert imread(tmp_path / "figure/length.png").shape[:2] == (600, 1200)
    rows = pd.read_csv(tmp_path / "figure/length.csv")
    assert set(rows["setup"]) == {"β = 0", "β = 0.1"} and set(rows["seeds"]) == {3}

    ax = overopt.plot(
        overopt.load(study),
        colour="labels.pairs",
        where={"beta": 0},
        labels={"labels.pairs": "pairs"},
    )
    legend = [text.get_text() for text in ax.figure.legends[0].get_texts()]
    assert legend == ["pairs = 1000", "pairs = 4000", "gold", "proxy"]


@pytest.mark.parametrize(
    ("option", "listed"),
    [
        (["--colour", "pairs"], "beta, seed, labels.pairs"),
        (["--where", "labels.pairs=7"], "1000; 4000"),
        (["--label", "reward=score"], "β = 0.1"),
    ],
)
def test_what_does_not_exist_gets_a_list_of_what_does(study, main, capsys, option, listed):
    assert main(SCRIPT, study, *option) == 2
    assert listed in capsys.readouterr().err


def test_a_figure_for_a_paper_fits_on_a_page(write_run, main, tmp_path):
    for pairs in range(10, 26):
        write_run([0, 1, 2], labels={"pairs": pairs})
    assert main(SCRIPT, write_run.study, "--width", "one-column", "--format", "png") == 0
    assert imread(write_run.study / "report/overoptimisation.png").shape[0] <= 8.5 * 300


def test_only_matches_whole_words(write_run):
    write_run([0, 1], labels={"bias": {"length": 1.0}})
    write_run([0, 1])
    (panel,) = load_study([str(write_run.study)]).only("biased labels").panels
    assert panel.label.startswith("biased")


@pytest.mark.parametrize(
    ("names", "seeds", "count"),
    [
        ("lr1e-6 lr1e-4", [None, None], 2),
        ("lr1e-6 lr1e-4", [1, 2], 2),
        ("lr1e-6 lr1e-4", [6, 4], 2),
        ("baseline with_kl", [None, None], 2),
        ("ppo_seed1 ppo_seed2", [None, None], 1),
        ("1 2", [None, None], 1),
        ("ppo-7 ppo-8", [7, 8], 1),
        ("lora_r8 lora_r64", [1, 2], 2),
        ("8 64", [None, None], 2),
        ("first second", [1, 2], 1),
        ("small-s1 small-s2 large-s3 large-s4", [1, 2, 3, 4], 2),
    ],
)
def test_names_that_differ_in_more_than_a_seed_are_no_replicates(names, seeds, count):
    assert len(set(stems(list(zip(names.split(), seeds, strict=True))))) == count


@pytest.mark.parametrize("with_replies", [False, True])
def test_two_learning_rates_are_not_averaged(with_replies):
    rows = pd.DataFrame(
        {"run": run, "seed": seed, "beta": 0.1, "step": step, "gold": step * seed, "proxy": step}
        for run, seed in (("lr1e-6", 1), ("lr1e-4", 2))
        for step in range(5)
    )
    study = load_study([rows.assign(prompt="Why?", text="So.") if with_replies else rows])
    assert sorted(panel.label for panel in study.panels) == ["run = lr1e-4", "run = lr1e-6"]
