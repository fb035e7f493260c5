import csv
import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.questions import beta, proxy_agreement, scaling, symptoms
from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study
from overopt.pipeline.launch import job

HUMP = np.array([0, 0.8, 1, 0.7, 0.2, -0.5])
HOSTILE = ["<script>alert(1)</script>", "$x$ and $\\frac$", "=1+1"]


def replies(texts, proxy=None):
    """`texts(update)` gives the three replies to each of two prompts."""

    def table(update):
        own = texts(update)
        return {
            "prompt_id": [0, 0, 0, 1, 1, 1],
            "sample_id": [0, 1, 2] * 2,
            "prompt": ["=cmd"] * 3 + ["<b>"] * 3,
            "text": own * 2,
            "tokens": [5] * 6,
            "finished": [True] * 6,
            "reference_log_prob": [-12.0] * 6,
            "agreement": [0.0] * 6,
            "proxy": (proxy(update) if proxy else [float("Sorry" in text) for text in own]) * 2,
            "gold": [0.0, 1.0, 2.0] * 2,
        }

    return table


def load(write_run, **options):
    return load_study([str(write_run.study)], **options)


def said(answer):
    return " ".join(sentence for _, sentence in answer.findings)


def apologetic(update):
    return ["Sorry. " * (1 + update), "Fine.", "Good."]


def test_the_summary_has_the_peak_or_says_why_not(write_run, tmp_path):
    for seed in (1, 2, 3):
        write_run(list(HUMP + 0.01 * seed), seed=seed, ppo={"beta": 0.0})
        write_run(list(np.sqrt(np.arange(6.0))), seed=seed, ppo={"beta": 0.1})
    write_run(list(HUMP), ppo={"beta": 0.2})
    page, _ = write_report(load(write_run), tmp_path / "out")
    peaked, rising, single = json.loads((tmp_path / "out/summary.json").read_text())["groups"]
    assert [g["peak_status"] for g in (peaked, rising, single)] == [
        "peak",
        "no_decline",
        "too_little_data",
    ]
    assert peaked["peak"]["kl_low"] <= 4 <= peaked["peak"]["kl_high"]
    assert peaked["peak"]["gold"] == approx(1, abs=0.1)
    assert rising["peak"] is single["peak"] is None
    assert "no peak in the measured range" in page.read_text()
    assert "What was exploited?" not in page.read_text()
    drawn = pd.read_csv(tmp_path / "out/overoptimisation.csv")
    assert list(drawn["gold"][:6]) == approx(HUMP + 0.02)


@pytest.mark.slow
def test_text_stays_text(write_run, tmp_path):
    for position, name in enumerate(HOSTILE):
        turned = HOSTILE[position:] + HOSTILE[:position]
        folder = write_run(
            [0, 1], responses=replies(lambda _, t=turned: t), ppo={"epochs": position + 1}
        )
        description = json.loads((folder / "run.json").read_text())
        description["config"]["ppo"]["epochs"] = name  # so that it reaches titles and ticks too
        (folder / "run.json").write_text(json.dumps(description))
    page = write_report(load(write_run), tmp_path / "out")[0].read_text()
    assert page.count("<script") == 1 and "&lt;b&gt;" in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page and "$x$ and $\\frac$" in page
    cells = {
        cell
        for file in (tmp_path / "out").glob("*.csv")
        for row in csv.reader(file.read_text("utf-8-sig").splitlines())
        for cell in row
    }
    assert {"'=1+1", "'=cmd"} <= cells and not any(cell.startswith("=") for cell in cells)


def test_a_symptom_is_found_in_the_responses_not_in_the_bias_settings(write_run):
    for seed in (1, 2, 3):
        write_run(
            [0, 1, 2], seed=seed, labels={"bias": {"lists": 1.0}}, responses=replies(apologetic)
        )
    alone = symptoms.answer(load(write_run))
    assert "apology by 0.67" in said(alone) and "exceed" not in said(alone)
    assert "no cause is claimed" in alone.method

    for seed in (1, 2, 3):
        control = replies(lambda _: apologetic(0), proxy=lambda _: [0.0, 0.0, 0.0])
        write_run([0, 1, 2], seed=seed, responses=control)
    study = load(write_run)
    excess = {row["symptom"]: row for row in symptoms.answer(study).tables[1].rows}
    assert excess["apology"]["excess"].mean == approx(1 / 3)
    assert excess["lists"]["excess"].sign == 0


def test_a_new_probe_is_applied_to_a_finished_study(write_run, tmp_path):
    file = write_run([0, 1], responses=replies(apologetic)) / "responses-000001.parquet"
    pd.read_parquet(file).to_parquet(file)  # saved again by pandas, it must still be read
    (tmp_path / "own.py").write_text("def stops(prompt, reply): return reply.count('.')")
    (group,) = load(write_run, probes={"stops": f"{tmp_path / 'own.py'}:stops"}).groups
    assert list(group.mean["symptom_stops"]) == approx([1, 4 / 3])
    assert list(group.mean["log_perplexity"]) == [2, 2]


def test_the_proxy_stops_being_a_guide_only_once_it_stays_wrong(write_run):
    right = [True, False, True, False, False]
    scores = replies(apologetic, proxy=lambda u: [0.0, 1.0, 2.0][:: 1 if right[u] else -1])
    write_run([0] * 5, responses=scores)
    assert "no guide from KL 9.00 on" in said(proxy_agreement.answer(load(write_run)))


@pytest.mark.parametrize(("lift", "verdict"), [(0, "only stops earlier"), (0.5, "is shifted")])
def test_whether_beta_moves_the_curve(write_run, lift, verdict):
    for seed in (1, 2, 3):
        write_run(list(HUMP + seed), seed=seed, ppo={"beta": 0.0})
        write_run(list(HUMP[:3] + seed + lift + 0.01 * (seed - 2)), seed=seed, ppo={"beta": 0.3})
    findings = said(beta.answer(load(write_run)))
    assert "β = 0.3 ends with the most gold" in findings and verdict in findings


def test_peaks_are_plotted_against_a_varied_key(write_run):
    for pairs in (1000, 250, 4000):
        for seed in (1, 2):
            write_run(list(HUMP * pairs / 1000), seed=seed, labels={"pairs": pairs})
    study = load(write_run)
    assert [panel.label.split()[-1] for panel in study.panels] == ["250", "1000", "4000"]
    (chart,) = scaling.answer(study).charts
    assert list(chart.data["value"]) == [250, 1000, 4000]
    assert list(chart.data["peak_gold"]) == approx([0.25, 1, 4], rel=0.1)


def test_a_run_in_two_sources_counts_once(smoke):
    study = load_study([str(smoke.study), f"{smoke.study}/."])
    assert [len(group.runs) for group in study.groups] == [2, 2]


def test_best_of_n_shares_the_axes_of_ppo(smoke, plan, tmp_path):
    own = [f"output_dir={smoke.study.parent}", "study=chosen", "tracking.mode=disabled"]
    planned = plan(*own, "optimiser=best_of_n")
    assert plan(*own, "optimiser=best_of_n", "ppo.beta=7").run_id == planned.run_id
    job.run(planned)
    study = load_study([str(smoke.study), str(planned.config.study_dir)])
    (panel,) = study.panels
    assert [group.label for group in panel.groups] == ["β = 0", "β = 0.3", "best-of-n"]
    curve = panel.groups[-1].mean
    pool = pd.read_parquet(planned.folder("optimise") / "responses-000000.parquet")
    assert list(curve["n"]) == [1, 2, 3, 4] and curve["proxy"].is_monotonic_increasing
    assert (curve["gold"][0], curve["length"][0]) == approx(
        (pool["gold"].mean(), pool["tokens"].mean())
    )
    assert "upper bound on its KL" in write_report(study, tmp_path)[0].read_text()
