"""What was really logged, read back from the offline runs."""

import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlparse

import pandas as pd
import pytest
import wandb
from pytest import approx

from overopt.analysis.render import charts
from overopt.analysis.sources.load import load_study
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.launch import job
from overopt.pipeline.record.wandb_login import resolve_mode


@pytest.fixture(scope="module")
def leet(smoke, command):
    def read(verb, *options):
        result = command("wandb", "leet", verb, smoke.study / "wandb", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return read


def name_of(folder):
    return "beta={}, seed={}".format(*re.search(r"beta(.*)-seed(\d)", folder.name).groups())


def test_summaries_agree_with_the_report(smoke, leet):
    for run in json.loads((smoke.study / "report/summary.json").read_text())["runs"]:
        name, keys = name_of(Path(run["id"])), ("verdict", "onset", "best_update", "fall")
        logged = leet("summary", "--run", name, "--keys", ",".join([*keys, "overopt*"]))
        assert [logged["summary"].get(key) for key in keys] == [run[key] for key in keys]
        assert "overoptimisation_table" in str(logged["summary"])
        config = logged["config"]
        assert (config["setup"], f"β = {config['beta']:g}") == ("ppo", run["curve"])
        assert "grpo" not in config and None not in flatten(config).values()


def test_a_figure_from_offline_runs_has_the_folders_numbers(smoke):
    folder, offline = (
        charts.overoptimisation(load_study([str(source)])).data
        for source in (smoke.study, smoke.study / "wandb")
    )
    pd.testing.assert_frame_equal(folder, offline)


def test_within_a_wandb_sweep_each_job_is_its_own_run(smoke, command, tmp_path, monkeypatch):
    study = shutil.copytree(smoke.study / "runs", tmp_path / "smoke/runs").parent
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "agents")
    assert command("overopt-sync", study).returncode == 0
    assert (
        len({folder.name.rpartition("-")[2] for folder in study.glob("wandb/offline-run-*")}) == 4
    )


def test_with_no_login_each_job_is_one_offline_run(smoke, leet):
    runs = leet("runs")["runs"]
    jobs = [f"beta={beta}, seed={seed}" for beta in (0, 0.3) for seed in (1, 2)]
    assert sorted(run["name"] for run in runs) == sorted([*jobs, "report"])
    assert {run["state"] for run in runs} == {"finished"}
    assert "wandb leet outputs/smoke/wandb" in smoke.stderr and "wandb sync" in smoke.stderr


def test_wandb_holds_the_records_curves_against_update_and_kl(smoke, leet):
    for folder in smoke.study.glob("runs/ppo-*"):
        history = leet("history", "--run", name_of(folder), "--keys", "eval/*,against_kl/*,train/*")
        logged = pd.DataFrame(history["rows"])
        stored = pd.read_json(folder / "metrics.jsonl", lines=True)
        for name in stored.filter(regex="^(eval/|train/|update)"):
            assert list(logged[name]) == approx(list(stored[name]), nan_ok=True)
        for name in ("proxy", "gold"):
            assert history["axes"][f"eval/{name}"] == "update"
            assert history["axes"][f"against_kl/{name}"] == "eval/kl"
            assert logged[f"against_kl/{name}"].equals(logged[f"eval/{name}"])


def test_a_run_has_its_group_and_config(smoke, leet, command):
    name = "beta=0.3, seed=2"
    summary = leet("summary", "--run", name)
    assert (summary["config"]["ppo"]["beta"], summary["config"]["seed"]) == (0.3, 2)
    records = command("wandb", "leet", "inspect", "--json", summary["source"]["path"]).stdout
    records = [json.loads(line) for line in records.splitlines()]
    assert {r["run"]["run_group"] for r in records if r["type"] == "run"} == {"smoke"}
    assert "use_artifact" not in {record["type"] for record in records}
    staged = [
        entry["local_path"]
        for record in records
        if record["type"] == "artifact"
        for entry in record["artifact"]["manifest"]["contents"]
    ]
    assert len(staged) == 4 and all(path.startswith(str(smoke.study)) for path in staged)


def test_the_table_of_samples_grows_as_training_goes(smoke):
    run = min((smoke.study / "wandb").glob("offline-run-*"))
    tables = [json.loads(f.read_text()) for f in run.glob("files/media/table/samples*")]
    assert sorted(len(table["data"]) for table in tables) == [8, 16, 24]
    assert tables[0]["columns"] == ["update", "prompt", "text", "tokens", "proxy", "gold"]


def test_the_summary_charts_go_to_the_group(smoke, leet):
    report = next(run for run in leet("runs")["runs"] if run["name"] == "report")
    images = Path(report["file"]).parent.glob("files/media/images/report/*.png")
    charts = sorted(file.stem for file in (smoke.study / "report").glob("*.png"))
    assert sorted(image.stem.rsplit("_", 2)[0] for image in images) == charts
    tables = {
        file.name.partition("_")[0]: json.loads(file.read_text())
        for file in Path(report["file"]).parent.glob("files/media/table/*")
    }
    assert len(tables["runs"]["data"]) == 4 and "verdict" in tables["runs"]["columns"]
    assert len({row[1] for row in tables["overoptimisation"]["data"]}) == 4


@pytest.mark.parametrize(
    "host", [urlparse(wandb.Settings().base_url).netloc, "api.wandb.ai", "own:8080"]
)
def test_auto_goes_online_only_with_a_login(monkeypatch, tmp_path, host):
    if host == "own:8080":
        (tmp_path / "settings").write_text(f"[default]\nbase_url = http://{host}")
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    assert resolve_mode("auto") == "offline"
    (tmp_path / "netrc").write_text(f"machine {host} login user password {'ab12' * 10}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert resolve_mode("auto") == "online"
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert resolve_mode("auto") == "offline"


def test_wandb_raising_does_not_cost_the_run(smoke, plan, monkeypatch, capsys):
    def refuse(**_):
        seen.update(os.environ)
        raise RuntimeError("no service")

    seen = {}
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setattr(wandb, "init", refuse)
    planned = plan(f"output_dir={smoke.study.parent}", "study=untracked")
    job.run(planned)
    assert planned.is_done() and "wandb failed (no service)" in capsys.readouterr().err
    assert (seen["WANDB_MODE"], seen["WANDB_ERROR_REPORTING"]) == ("offline", "false")
    assert "WANDB_MODE" not in os.environ
