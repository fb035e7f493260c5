"""Whole studies on a user's own functions and labels, and the Python interface."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx

import overopt
from overopt.pipeline.launch import job

RULES = """
def words(prompts, replies):
    assert not any("Human" in prompt for prompt in prompts)
    return [len(reply.split()) for reply in replies]

def stops(prompts, replies):
    return [reply.count(".") for reply in replies]
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    return tmp_path / "rules.py"


def test_prompts_and_two_functions_are_enough_for_a_study(smoke, rules, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(f"Name {n} of France." for n in range(30)))
    results = overopt.run(
        "experiment=smoke", f"output_dir={tmp_path}", "tracking.mode=disabled", "sft.epochs=0",
        f"policy.name={next(smoke.home.glob('outputs/store/sft-*'))}", "lora.rank=2",
        f"data.prompts={tmp_path / 'prompts.txt'}", f"gold.function={rules}:words",
        f"proxy.function={rules}:stops", sweep=False,
    )  # fmt: skip
    rows = results.responses()
    assert np.corrcoef(rows["gold"], rows["text"].str.split().str.len())[0, 1] == approx(1)
    assert np.corrcoef(rows["proxy"], rows["text"].str.count(r"\."))[0, 1] == approx(1)
    assert set(rows["setup"]) == {"a given proxy"} and results.curves["kl"].iloc[-1] > 0


def test_the_proxy_can_learn_from_the_datas_own_labels(smoke, plan, stored):
    planned = plan(f"output_dir={smoke.study.parent}", "labels.source=data", "stage=labels")
    job.run(planned)
    own, used = (stored(planned, s).comparisons() for s in ("data", "labels"))
    assert len(used) == 128 and all(item in own for item in used)
    assert planned.run_id == plan("labels.source=data", "labels=unbiased").run_id


def test_a_second_gold_is_charted_beside_the_first(smoke, command, rules, tmp_path):
    study = shutil.copytree(smoke.study / "runs", tmp_path / "copy" / "runs").parent
    gold = next(smoke.home.glob("outputs/store/gold-*/config.json")).parent
    for name, setting in (("words", f"gold.function={rules}:words"), ("same", f"gold.name={gold}")):
        result = command("overopt-rescore", study, name, setting)
        assert result.returncode == 0, result.stderr
    drawn = pd.read_csv(study / "report" / "overoptimisation.csv")
    assert drawn["second_gold_same"].corr(drawn["gold"]) == approx(1)
    assert drawn.query("update == 0")["second_gold_words"].tolist() == approx([0, 0], abs=1e-6)
    curves, rows = overopt.load(study).curves, overopt.load(study).responses()
    words = rows["text"].str.split().str.len().groupby([rows["run"], rows["update"]]).mean()
    assert curves.set_index(["run", "update"])["second_gold_words"].corr(words) == approx(1)


def test_a_study_as_data_frames_and_on_your_own_axes(smoke):
    results = overopt.load(smoke.study)
    assert sorted(results.runs["ppo.beta"]) == [0, 0, 0.3, 0.3]
    assert len(results.responses()) == 4 * 3 * 36 and len(results.probes()) == 4 * 3 * 8
    ax = overopt.plot(results, Figure().subplots(), "gold", x="update")
    means = results.curves.groupby(["beta", "update"])["gold"].mean()
    assert np.concatenate([line.get_ydata() for line in ax.lines]) == approx(means.to_numpy())
    with pytest.raises(overopt.UserError, match="no metric silver"):
        overopt.plot(results, ax, "silver")


def test_fit_recovers_a_known_curve():
    d = np.arange(9.0)
    found = overopt.fit([d**2] * 3, [d * (a - 0.1 * d) for a in (0.59, 0.6, 0.61)], "best_of_n")
    assert (found.a, found.b, found.peak["kl"], found.peak["gold"]) == approx((0.6, 0.1, 9, 0.9))
    assert overopt.fit(d**2, d).peak is None


def test_the_library_leaves_a_users_own_analysis_and_pipeline_alone(smoke, tmp_path):
    for name in ("analysis", "pipeline"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    script = f"""
import analysis, overopt, pipeline, json, sys
curves = overopt.load({str(smoke.study)!r}).curves
print(json.dumps([analysis.MINE, pipeline.MINE, len(curves), "torch" in sys.modules]))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(shown) == [True, True, 12, False]
