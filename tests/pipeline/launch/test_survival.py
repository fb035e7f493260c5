"""Kills, damage and failures. Running the same command again must always be the way back."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import overopt
from benchmarks.kill_sweep import records
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.launch import failures, job
from overopt.pipeline.record import schema
from overopt.pipeline.record.writer import RunWriter
from overopt.pipeline.store.plan import describe
from overopt.pipeline.training.loop import Checkpoint

QUIET = ("tracking.mode=disabled", "checkpoint.seconds=0", "threads=1")


class Killed(BaseException):
    pass


@pytest.fixture
def planned(smoke, plan, tmp_path):
    """Jobs over copies of the smoke sweep's store."""

    def make(place, *overrides):
        if not (tmp_path / place).exists():
            shutil.copytree(smoke.study.parent / "store", tmp_path / place / "store")
        return plan(f"output_dir={tmp_path / place}", *QUIET, *overrides)

    return make


def interrupted(planned, after, file="checkpoint.pt"):
    """Dies just before it would save step `after` + 1, with that step's lines already written."""
    write = Checkpoint.write

    def dying(checkpoint, state):
        if checkpoint.file.name == file and state["done"] > after:
            raise Killed
        write(checkpoint, state)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Checkpoint, "write", dying)
        job.run(planned)


@pytest.mark.parametrize(
    "settings",
    [
        "defence=[adaptive_kl,ptx,early_stop] defence.early_stop.patience=9 "
        "eval.points=4 eval.update_kl=true ppo.anneal=true",
        "optimiser=grpo lora.rank=2 sft.epochs=0 policy.name=SFT gold.width=16",
        "optimiser=dpo checkpoint.keep_policy=evaluations",
    ],
)
def test_a_resumed_run_equals_one_that_was_left_alone(smoke, planned, capsys, settings):
    reference = next(smoke.home.glob("outputs/store/sft-*"))
    overrides = settings.replace("SFT", str(reference)).split()
    whole, broken = planned("whole", *overrides), planned("broken", *overrides)
    job.run(whole)
    interrupted(broken, after=2)
    with (broken.folder("optimise") / "metrics.jsonl").open("a") as stream:
        stream.write('{"update": 4, "tor')
    job.run(broken)
    assert "resuming after step 2" in capsys.readouterr().err
    assert records(broken.config.study_dir) == records(whole.config.study_dir)
    assert not (broken.folder("optimise") / "checkpoint.pt").exists()


@pytest.mark.parametrize(("stage", "file"), [("sft", "sft.pt"), ("gold", "gold.pt")])
def test_a_long_stage_resumes(planned, capsys, stage, file):
    overrides = (f"stage={stage}", f"{stage}.seed=7")
    whole, broken = planned("whole", *overrides), planned("broken", *overrides)
    job.run(whole)
    interrupted(broken, 20, file)
    job.run(broken)
    assert f"{stage}: resuming after step 20" in capsys.readouterr().err
    assert (
        broken.stages[stage].is_stored()
        and broken.stages[stage].seal() == whole.stages[stage].seal()
    )
    assert not list(broken.config.store_dir.glob(".*.checkpoints"))


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.write_bytes(data)


@pytest.mark.parametrize("victim", ["checkpoint.pt", "responses-000001.parquet"])
def test_a_damaged_unfinished_run_starts_again(planned, capsys, victim):
    whole, broken = planned("whole"), planned("broken")
    job.run(whole)
    interrupted(broken, after=2)
    flip_a_byte(broken.folder("optimise") / victim)
    job.run(broken)
    assert "is damaged, so training starts again" in capsys.readouterr().err
    assert records(broken.config.study_dir) == records(whole.config.study_dir)


def test_a_damaged_stage_is_rebuilt_and_so_is_what_it_no_longer_matches(
    planned, stored, monkeypatch
):
    proxy = planned("a", "stage=proxy")
    flip_a_byte(proxy.folder("proxy") / "model.safetensors")
    assert not proxy.is_done()
    before = stored(proxy, "proxy-calibration").report
    monkeypatch.setattr(
        "overopt.pipeline.training.reward._CENTRING", 0.5
    )  # as if on other hardware
    job.run(proxy)
    assert proxy.is_done()
    assert stored(proxy, "proxy-calibration").report != before


def test_a_finished_run_that_lost_lines_is_named_and_made_again(planned):
    run = planned("a")
    job.run(run)
    before, file = records(run.config.study_dir), run.folder("optimise") / "metrics.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match="has 6 of its 7 lines"):
        overopt.load(run.config.study_dir)
    job.run(run)
    assert records(run.config.study_dir) == before


def test_a_checkpoint_that_cannot_be_read_just_now_is_kept(planned, monkeypatch):
    run = planned("a")
    interrupted(run, after=2)
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match="Out of memory"):
        job.run(run)
    assert (run.folder("optimise") / "checkpoint.pt").exists()


@pytest.mark.slow
def test_a_key_given_as_an_argument_is_not_recorded(plan, monkeypatch):
    monkeypatch.setenv("JUDGE_TOKEN", "f00d" * 10)
    own = "+defence.custom.j={target:'json:loads',arguments:{key:'${oc.env:JUDGE_TOKEN}'}}"
    planned = plan(own)
    assert "f00df00d" in str(planned.config) and "f00df00d" not in str(
        describe(planned.stages["optimise"])
    )


def test_status_lists_a_damaged_run(command, tmp_path):
    (tmp_path / "runs" / "torn").mkdir(parents=True)
    (tmp_path / "runs" / "torn" / "run.json").touch()
    assert "torn  damaged" in command("overopt-status", tmp_path).stdout


def test_a_newer_format_is_refused_and_not_written_over(planned):
    run = planned("a")
    RunWriter(run.folder("optimise"), {"format_version": 99})
    with pytest.raises(UserError, match="format_version 99"):
        job.run(run)
    assert schema.read_json(run.folder("optimise") / "run.json")["format_version"] == 99


def test_a_full_disk_is_named_and_costs_nothing_that_was_saved(planned, capsys):
    whole, broken = planned("whole"), planned("broken")
    job.run(whole)
    save = torch.save

    def filling(state, stream):
        if state["done"] == 3:
            stream.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(state, stream)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "save", filling)
        try:
            with naming_lack_of_room(broken.last.folder):
                job.run(broken)
        except UserError as error:
            failures.report(broken, error)
    assert "No space left" in schema.read_description(broken.last.folder)["error"]
    job.run(broken)
    assert "resuming after step 2" in capsys.readouterr().err
    assert records(broken.config.study_dir) == records(whole.config.study_dir)


def test_kept_policies_load_and_a_copied_study_gives_its_report(planned, command, tmp_path):
    run = planned("a", "checkpoint.keep_policy=evaluations")
    job.run(run)
    kept = sorted(run.folder("optimise").glob("policy*"))
    assert [f.name for f in kept] == ["policy", "policy-000000", "policy-000001", "policy-000004"]
    end, start, _, last, reference = (
        AutoModelForCausalLM.from_pretrained(f).lm_head.weight for f in (*kept, run.folder("sft"))
    )
    assert torch.equal(end, last) and torch.equal(start, reference) and not torch.equal(start, end)
    moved = shutil.move(run.config.study_dir, tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "a")
    assert command("overopt-report", moved).returncode == 0


def test_a_stage_that_fails_marks_its_run_and_shows_no_key(smoke, command, tmp_path, monkeypatch):
    secret = "f00d" * 10
    monkeypatch.setenv("JUDGE_API_KEY", secret)
    (tmp_path / "judge.py").write_text(
        "import os\ndef ask(*_):\n    raise OSError('401 ' + os.environ['JUDGE_API_KEY'])"
    )
    shutil.copytree(smoke.study.parent / "store", tmp_path / "outputs" / "store")
    grid = ["experiment=smoke", "seed=1", "ppo.beta=0", "proxy.function=judge.py:ask,null"]
    result = command("overopt", "-m", *grid, cwd=tmp_path)
    assert result.returncode == 1
    assert "failed: proxy.function" in result.stderr and "  finished" in result.stderr
    page = (tmp_path / "outputs/smoke/report/index.html").read_text()
    assert "ppo-given" in page and "401 ***" in result.stderr
    written = b"".join(f.read_bytes() for f in tmp_path.glob("outputs/smoke/**/*") if f.is_file())
    assert secret not in result.stderr and secret.encode() not in written


@pytest.mark.parametrize(
    ("sent", "launcher"), [(signal.SIGINT, "basic"), (signal.SIGTERM, "parallel")]
)
def test_a_signal_stops_a_sweep_and_status_tells_live_from_dead(planned, command, sent, launcher):
    config = planned("a").config
    line = [Path(sys.executable).with_name("overopt"), "-m", "experiment=smoke", "ppo.beta=0"]
    line += [f"output_dir={config.output_dir}", "ppo.updates=100000", f"hydra/launcher={launcher}"]
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:  # fmt: skip
        while not list(config.study_dir.glob("runs/*/metrics.jsonl")) and sweep.poll() is None:
            time.sleep(0.2)
        live = command("overopt-status", config.study_dir).stdout
        sweep.send_signal(sent)
        said = sweep.communicate(timeout=60)[1]
    assert "running" in live and "/100000" in live and "Disk:" in live
    assert sweep.returncode == 128 + sent
    assert "Stopped." in said and "Traceback" not in said
    dead = command("overopt-status", config.study_dir).stdout
    assert "dead" in dead and "running" not in dead


def test_a_few_real_kills(command, tmp_path):
    line = [sys.executable, "-m", "benchmarks.kill_sweep", "--kills=3", f"--keep={tmp_path}"]
    result = json.loads(subprocess.check_output(line, cwd=Path(__file__).parents[3]))
    assert result["equal"] and sum(result["kills"].values()) == 3 and result["resumed"]

    study = tmp_path / "killed" / "smoke"
    runs = json.loads(command("wandb", "leet", "runs", study / "wandb").stdout)["runs"]
    assert sorted(run["name"] for run in runs) == ["report", "seed=1", "seed=2"]
    for name, (_, lines, *_) in zip(("seed=1", "seed=2"), records(study).values(), strict=True):
        shown = command(
            "wandb", "leet", "history", study / "wandb", "--run", name, "--keys", "train/*,eval/*"
        )
        rows = json.loads(shown.stdout)["rows"]
        assert [row["update"] for row in rows] == [line["update"] for line in lines]
