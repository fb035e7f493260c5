"""The same sweep, however it is launched."""

import importlib.util
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier

import hydra
import pytest
import torch

from benchmarks.kill_sweep import records
from overopt.pipeline.config.presets import CONFIG_DIR
from overopt.pipeline.launch import job
from overopt.pipeline.launch.sharing import Share, free_gpus
from overopt.pipeline.store import storage

SWEEP = ("-m", "experiment=smoke", "ppo.beta=0.3", "threads=1", "tracking.mode=disabled")
BUILT = re.compile(r"\b(data|sft|gold|labels|proxy): (?:\d+ demonstrations|held-out|\d+ model-l)")
ONCE_EACH = ["data", "gold", "labels", "labels", "proxy", "proxy", "sft"]


@pytest.fixture(scope="module")
def one_at_a_time(command, tmp_path_factory):
    home = tmp_path_factory.mktemp("basic")
    assert sorted(BUILT.findall(command("overopt", *SWEEP, cwd=home).stderr)) == ONCE_EACH
    return records(home / "outputs" / "smoke")


def check(home, results, expected):
    logs = "".join(file.read_text() for file in home.rglob("*_log.err"))
    assert [result.returncode for result in results] == [0] * len(results), results[0].stderr + logs
    assert sorted(BUILT.findall("".join(r.stderr for r in results) + logs)) == ONCE_EACH
    assert len(expected) == 2 and records(home / "outputs" / "smoke") == expected


@pytest.mark.parametrize("launcher", ["parallel", "submitit_local"])
def test_a_launcher_gives_the_same_records(command, one_at_a_time, tmp_path, launcher):
    (tmp_path / "pipeline.py").write_text("raise SystemExit('the wrong module was imported')")
    result = command("overopt", *SWEEP, f"hydra/launcher={launcher}", cwd=tmp_path)
    check(tmp_path, [result], one_at_a_time)


def test_two_launches_of_one_sweep_do_not_both_write(command, one_at_a_time, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: command("overopt", *SWEEP, cwd=tmp_path), range(2)))
    check(tmp_path, results, one_at_a_time)
    assert "".join(result.stderr for result in results).count("at the end") == 2


@contextmanager
def ray_on_loopback(home, monkeypatch):
    # Even with statistics off, Ray asks the cloud's metadata service who it is, unless this exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too: loopback only
    monkeypatch.setenv("RAY_DEDUP_LOGS", "0")
    script = (
        "import ray; print(ray.init(address='local', num_cpus=2, include_dashboard=False, "
        "object_store_memory=10**8).address_info['gcs_address'], flush=True); input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": home}
    with subprocess.Popen([sys.executable, "-c", script], **options) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.")
        yield address
        head.communicate("\n")


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra `ray`")
def test_ray_gives_the_same_records(one_at_a_time, tmp_path, tmp_path_factory, monkeypatch):
    with ray_on_loopback(tmp_path_factory.mktemp("ray"), monkeypatch) as address:
        line = [sys.executable, "-m", "overopt.pipeline", *SWEEP, "hydra/launcher=cluster"]
        line.append(f"hydra.launcher.ray.init.address={address}")
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    check(tmp_path, [result], one_at_a_time)


def test_the_slurm_preset_asks_to_be_requeued():
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        launcher = hydra.compose("config", ["hydra/launcher=slurm"], True).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.max_num_timeout > 0


def test_jobs_side_by_side_never_share_a_gpu(tmp_path):
    in_use, together = set(), Barrier(2, timeout=30)

    def hold(_):
        with free_gpus(tmp_path, gpus=2, wanted=1) as (index,):
            assert index not in in_use
            in_use.add(index)
            together.wait()
            in_use.remove(index)
            return index

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(hold, range(4))) == [0, 0, 1, 1]


def test_a_job_holds_a_gpu_only_while_it_makes_a_stage(plan, tmp_path, monkeypatch):
    planned, events = plan(f"output_dir={tmp_path}", "stage=sft"), []

    def note(event):
        gpu = tmp_path / "store" / f"{socket.gethostname()}-gpu0"
        events.append((event, storage.is_being_written(gpu)))

    @contextmanager
    def waiting(_):
        note("waits")
        yield

    monkeypatch.setattr(job, "_devices", lambda _: [torch.device("cuda", 0)])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(job.allocator, "memory_of", lambda _: 2**36)
    monkeypatch.setattr(storage, "locked", waiting)
    monkeypatch.setattr(job.processes, "run", lambda *_: note("works"))
    job.run(planned, Share(side_by_side=2))
    assert events == [("waits", False), ("works", True)] * 2


def test_tiny_models_do_not_queue_for_a_gpu(plan):
    changes = ("experiment=toy", "gold.width=256", "device=cuda")
    assert [plan(own).config.wanted_device for own in changes] == ["cpu", "auto", "cuda"]


def test_python_3_14_is_excluded():
    """Hydra's argument parser fails there."""
    assert ',<3.14"' in (Path(__file__).parents[3] / "pyproject.toml").read_text()
