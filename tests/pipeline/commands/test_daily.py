"""What a sweep says of itself: its help, its status, and the commands that make its runs again."""

import dataclasses
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from overopt.pipeline.config import help, remaking
from overopt.pipeline.config.composing import compose, config_of
from overopt.pipeline.record import naming, schema
from overopt.pipeline.store.plan import describe, make_plan


@pytest.mark.parametrize(
    "keys",
    [
        [],
        ["experiment=quiz", "optimiser=grpo", "grpo.lr=3e-4", "study='1.10'"],
        ["experiment=smoke", "defence=[odin,ensemble_min]", "ppo.clip=null", "study=it's $mine"],
        ["experiment=smoke", "defence=relabel", "labels=noisy"],
    ],
)
def test_a_runs_command_plans_the_same_run(keys):
    plan = make_plan(config_of(keys))
    words = shlex.split(remaking.command(dataclasses.asdict(plan.config)))
    assert make_plan(config_of(words[1:])).last.folder == plan.last.folder


def test_a_runs_command_gives_the_same_curve_in_an_empty_folder(smoke, command, tmp_path):
    run = json.loads((smoke.study / "report/summary.json").read_text())["runs"][-1]
    result = command(*shlex.split(run["command"]), "tracking.mode=disabled", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    first, again = (
        pd.DataFrame(schema.read_metrics(study / "runs" / run["id"])).filter(like="eval/")
        for study in (smoke.study, tmp_path / "outputs/smoke")
    )
    pd.testing.assert_frame_equal(first, again, atol=1e-4)


def test_status_has_keys_verdicts_commands_and_stale_runs(smoke, tmp_path, monkeypatch, capsys):
    from overopt.pipeline.commands import status
    from overopt.pipeline.store.stage import KINDS

    study = shutil.copytree(smoke.study / "runs", tmp_path / "smoke/runs").parent
    monkeypatch.setattr("sys.argv", ["overopt-status", str(study)])
    status.main()
    header, *lines = capsys.readouterr().out.splitlines()
    assert header.split()[-3:] == ["beta", "seed", "verdict"]
    for run in json.loads((smoke.study / "report/summary.json").read_text())["runs"]:
        row = next(line for line in lines if line.startswith(run["id"]))
        assert row.split()[-3:] == [run["curve"].split()[-1], str(run["seed"]), run["verdict"]]
        assert f"{run['id']}: {run['command']}" in lines
    monkeypatch.setitem(KINDS, "sft", (99, KINDS["sft"][1]))
    status.main()
    assert capsys.readouterr().out.count("stale: overopt changed since") == 4


def test_runs_are_named_by_what_differs():
    def names(*jobs):
        runs = [
            describe(make_plan(config_of(["experiment=smoke", *job.split()])).last) for job in jobs
        ]
        return [naming.name(run, naming.differing(runs)) for run in runs]

    assert names("ppo.lr=1e-4 seed=1", "ppo.lr=3e-4 seed=2") == [
        "ppo.lr=0.0001, seed=1",
        "ppo.lr=0.0003, seed=2",
    ]
    assert names("defence=none", "defence=odin") == ["defence=none", "defence=odin"]
    assert names("labels=verbose", "labels=unbiased") == ["bias=length 1.5", "bias=none"]


def test_help_gives_every_key_a_meaning():
    every = ",".join(file.stem for file in Path(help.CONFIG_DIR, "defence").glob("*.yaml"))
    text = help.text(compose([f"defence=[{every}]"]), [])
    keys = text.partition("for this command:\n")[2].splitlines()
    assert len(keys) > 150 and [line for line in keys if len(line.split()) < 2] == []
    assert "overopt-report" in text


def test_the_version_is_ours(command):
    assert command("overopt", "--version").stdout.startswith("overopt 0.")


def test_a_sweep_shows_its_first_chart_and_the_record_its_paths(smoke):
    assert "Jobs left: 3, or about" in smoke.stderr and "report/so_far.png" in smoke.stderr
    assert not (smoke.study / "report/so_far.png").exists()
    paths = schema.read_description(schema.run_folders(smoke.study)[0])["paths"]
    assert paths == dict.fromkeys(("policy", "gold", "proxy"), "packed")
