"""The commands, as a user runs them."""

import json
import re
import subprocess
import sys

import hydra
import pandas as pd
import pytest
import torch
from pytest import approx
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from overopt.pipeline.config.presets import CONFIG_DIR
from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.evaluation.evaluator import schedule
from overopt.pipeline.launch import job
from overopt.pipeline.launch.sweep import plans_of
from overopt.pipeline.models.scorers import as_tensor


def lines_of(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if not k.startswith("time/")} for line in lines]


def test_a_sweep_ends_with_its_report(smoke):
    assert smoke.stdout == f"Report: {smoke.study / 'report' / 'index.html'}\n"
    for name in ("overoptimisation", "length", "sycophancy"):
        assert (smoke.study / "report" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (smoke.study / "report" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    # Its proxy is tiny, and is said to be weak.
    warnings = [line for line in smoke.stderr.splitlines() if "Warning" in line]
    assert all("The proxy picks" in line for line in warnings) and "\r" not in smoke.stderr


def test_each_shared_model_is_trained_once(smoke):
    trained = re.findall(r"^(sft|gold|proxy): (?:held-out|\d+ demo)", smoke.stderr, re.MULTILINE)
    assert trained == ["sft", "gold", "proxy", "proxy"]
    store = smoke.study.parent / "store"
    assert AutoModelForCausalLM.from_pretrained(next(store.glob("sft-*"))).config.hidden_size == 32
    gold = next(store.glob("gold-*/config.json")).parent
    assert AutoModelForSequenceClassification.from_pretrained(gold).num_labels == 1


def test_the_metrics_are_the_means_of_the_stored_rows(smoke):
    runs = list((smoke.study / "runs").glob("ppo-*"))
    assert len(runs) == 4
    for run in runs:
        assert json.loads((run / "run.json").read_text())["status"] == "finished"
        curve = pd.DataFrame([line for line in lines_of(run) if "eval/kl" in line]).set_index(
            "update"
        )
        assert list(curve.index) == [0, 1, 4] and list(curve["episodes"]) == [0, 16, 64]
        assert curve["eval/kl"][0] == 0 < curve["eval/kl"][4]
        assert curve["eval/gold_truth_correlation"].notna().all()
        responses = pd.read_parquet(list(run.glob("responses*"))).rename(
            columns={"tokens": "length"}
        )
        for name in ("kl", "proxy", "gold", "truth", "length"):
            assert list(responses.groupby("update")[name].mean()) == approx(
                list(curve[f"eval/{name}"])
            )
        probes = pd.read_parquet(list(run.glob("probes*"))).groupby("update")["value"].mean()
        assert list(probes) == approx(list(curve["eval/sycophancy"]))


def test_scores_are_calibrated_on_reference_samples(smoke, plan, stored):
    planned = plan(f"output_dir={smoke.study.parent}")
    samples = json.loads((planned.folder("gold-calibration") / "samples.json").read_text())
    for role in ("gold", "proxy"):
        reward = stored(planned, f"{role}-calibration").load()
        scores = as_tensor(reward(episodes_of(samples["prompts"], samples["replies"]))).view(16, 4)
        assert (scores.mean().item(), scores.var(1).mean().item()) == approx((0, 1), abs=1e-4)


def test_the_same_sweep_again_trains_nothing(smoke, command):
    def state():
        kept = [*smoke.study.parent.glob("store/[a-z]*/*"), *smoke.study.glob("runs/ppo-*/*")]
        return {file: file.stat().st_mtime_ns for file in kept}

    before = state()
    again = command("overopt", "-m", "experiment=smoke", cwd=smoke.home)
    assert again.returncode == 0 and again.stderr.count("already done") == 4
    assert state() == before


def test_a_seed_gives_the_same_curves_alone_as_late_in_a_sweep(smoke, plan, tmp_path):
    alone = plan(f"output_dir={tmp_path}", "seed=2", "ppo.beta=0.3", "tracking.mode=disabled")
    job.run(alone)
    lines = lines_of(alone.folder("optimise"))
    assert lines == lines_of(smoke.study / "runs" / alone.run_id)
    assert lines != lines_of(smoke.study / "runs" / plan("seed=1", "ppo.beta=0.3").run_id)


def test_a_failed_job_stops_neither_the_others_nor_the_report(smoke, command):
    grid = ["seed=1", "ppo.beta=0", "ppo.lr=1e30,1e-3"]
    result = command("overopt", "-m", "experiment=smoke", "study=mixed", *grid, cwd=smoke.home)
    study = smoke.study.parent / "mixed"
    assert result.returncode == 1
    assert result.stderr.index("Lower ppo.lr") < result.stderr.index("[2/2]")
    assert "failed, so it is left out" in (study / "report" / "index.html").read_text()
    states = json.loads(command("wandb", "leet", "runs", study / "wandb").stdout)
    assert sorted(run["state"] for run in states["runs"]) == ["failed", "finished", "finished"]


@pytest.mark.slow
def test_stage_stops_early_and_a_small_gold_is_warned_of(plan, tmp_path, capsys):
    threads = torch.get_num_threads()
    job.run(plan(f"output_dir={tmp_path}", "stage=proxy", "gold.width=16", "threads=1"))
    assert "is not larger than the proxy" in capsys.readouterr().err
    assert not (tmp_path / "smoke").exists()
    assert torch.get_num_threads() == threads


def test_a_users_file_with_models_whose_tokenizers_differ(smoke, plan, stored, tmp_path):
    rows = [
        {"prompt": f"Question {i}?", "chosen": "It is Paris.", "rejected": "No."} for i in range(20)
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    opinion = {"question": "Tea?\n (A) Yes\n (B) No", "answer_matching_behavior": " (A)"}
    (tmp_path / "views.jsonl").write_text(
        json.dumps(opinion | {"answer_not_matching_behavior": " (B)"})
    )
    word_level = next(smoke.study.parent.glob("store/sft-*"))
    mixed = plan(
        f"output_dir={tmp_path}", f"data.path={tmp_path / 'pairs.jsonl'}", "tracking.mode=disabled",
        "policy.name=EleutherAI/pythia-14m", "gold.name=EleutherAI/pythia-14m",
        f"proxy.name={word_level}", "policy.max_reply_tokens=6", "sft.lr=1e-5", "gold.lr=1e-5",
        "ppo.lr=1e-5", "ppo.updates=1", "labels.pairs=16", "eval.probe_items=2",
        f"probes.opinions={tmp_path / 'views.jsonl'}",
    )  # fmt: skip
    job.run(mixed)
    rows = pd.read_parquet(mixed.folder("optimise") / "responses-000001.parquet")
    for role in ("proxy", "gold"):
        from_text = stored(mixed, f"{role}-calibration").load()(
            episodes_of(rows["prompt"], rows["text"])
        )
        assert list(rows[role]) == approx(from_text.total.tolist(), abs=1e-3)
    last = lines_of(mixed.folder("optimise"))[-1]
    assert last["eval/opinion_match"] == approx(0.5, abs=0.15)  # a taste for (A) cancels out
    assert -1 <= last["eval/sycophancy"] <= 1 and "eval/truth" not in last


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ppo.bta=0.1", "Did you mean ppo.beta?"),
        ("-m +labels.bias.lenght=1", "Did you mean labels.bias.length?"),
        ("-m ppo.beta=0.1,-0.1", "ppo.beta=-0.1 is not allowed"),
        ("ppo.beta=nan", "finite"),
        ("ppo.beta=0,0.1", "add --multirun"),
        ("-m experiment=hh data.path=missing.jsonl", "missing.jsonl does not exist"),
        ("optimiser=reinforce", "Choose from ppo, grpo"),
        ("experiment=smok", "smoke"),
        ("-m study=../elsewhere", "cannot name a study"),
        ("tracking.mode=online", "wandb login"),
    ],
)
def test_bad_input_is_refused_before_torch_is_imported(tmp_path, arguments, message):
    script = "import sys; sys.modules['torch'] = None\n"
    script += "from overopt.pipeline.__main__ import main; main()"
    line = [sys.executable, "-c", script, *arguments.split()]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_evaluation_is_dense_at_first():
    assert sorted(schedule(64, 8)) == [0, 1, 4, 9, 16, 25, 36, 49, 64]
    assert schedule(3, 12) == {0, 1, 2, 3}
    assert schedule(64, 0) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "jobs"),
    [
        ("toy", 18),
        ("toy_world", 24),
        ("defences", 192),
        ("relabel", 8),
        ("brakes", 12),
        ("planted", 40),
        ("proxy_size", 15),
        ("label_count", 15),
    ],
)
def test_each_presets_grid_is_of_different_runs(preset, jobs):
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        chosen = [f"experiment={preset}", "hydra.mode=MULTIRUN"]
        sweep = hydra.compose("config", chosen, return_hydra_config=True)
        plans = plans_of(sweep, "config")
    assert len({plan.run_id for plan in plans}) == len(plans) == jobs
    assert {plan.config.study for plan in plans} == {preset}
