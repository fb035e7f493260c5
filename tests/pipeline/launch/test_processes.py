"""One run on several processes, over gloo on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytest import approx
from torch.distributed.checkpoint import FileSystemReader
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, Qwen3Config

from overopt.pipeline.launch import job
from overopt.pipeline.models import loading
from overopt.pipeline.models.tokens import Batch
from overopt.pipeline.record import schema

QUIET = ("tracking.mode=disabled", "threads=1")
SETTINGS = {
    "ppo": ("defence=ptx", "micro_batch=5", "ppo.episodes=11"),
    "grpo": ("optimiser=grpo", "gradient_checkpointing=true", "checkpoint.keep_policy=end"),
}
SHORT = ("data.toy_demonstrations=192", "data.toy_groups=24", "labels.pairs=48", "sft.epochs=2")


def curves(folder):
    lines = pd.DataFrame(schema.read_metrics(folder)).filter(regex="^(train|eval)/")
    return lines.fillna(0).to_dict("list")


def assert_alike(folder, expected):
    found = curves(folder)
    assert found.keys() == expected.keys() and max(found["eval/kl"]) > 0
    for name, values in expected.items():
        assert found[name] == approx(values, abs=2e-3, rel=2e-3), name


@pytest.fixture(scope="module")
def alone(plan, tmp_path_factory):
    home = tmp_path_factory.mktemp("alone")
    plans = {n: plan(*QUIET, *SHORT, *own, f"output_dir={home}") for n, own in SETTINGS.items()}
    for own in plans.values():
        job.run(own)
    return plans


def with_models_of(other, home):
    """Adam magnifies rounding, and sampling turns it into other replies. So runs start alike."""
    shutil.rmtree(home / "store", ignore_errors=True)
    unshared = shutil.ignore_patterns("reference-evaluation-*")
    shutil.copytree(other.config.store_dir, home / "store", ignore=unshared)


@pytest.mark.slow
@pytest.mark.parametrize("sharding", ["none", "fsdp"])
def test_every_stage_on_two_processes_gives_the_same_curves(
    plan, stored, alone, tmp_path, sharding
):
    keys = (*QUIET, *SHORT, f"output_dir={tmp_path}", "processes=2", f"sharding={sharding}")
    job.run(together := plan(*keys, "stage=proxy", "micro_batch=5"))
    both, texts = (together, alone["ppo"]), (["Hi."] * 3, ["It is Rome.", "It", "Thanks."])
    batch = Batch.of([[3, 4]] * 2, [[5, 6, 7], [8, 0]], torch.device("cpu"))
    assert_close(*(stored(own, "sft").load().log_probs(batch) for own in both), atol=0.01, rtol=0)
    assert_close(
        *(stored(own, "gold").load().score_texts(*texts) for own in both), atol=0.01, rtol=0
    )

    with_models_of(alone["ppo"], tmp_path)
    plans = {name: plan(*keys, *own) for name, own in SETTINGS.items()}
    for name, own in plans.items():
        job.run(own)
        assert_alike(own.folder("optimise"), curves(alone[name].folder("optimise")))
    assert (plans["grpo"].folder("optimise") / "policy" / "model.safetensors").exists()


@pytest.mark.slow
def test_a_sharded_qwen_with_tied_embeddings_gives_the_same_curve(plan, tokenizer, tmp_path):
    shape = Qwen3Config(
        vocab_size=len(tokenizer), hidden_size=16, intermediate_size=16, num_hidden_layers=2,
        num_attention_heads=2, num_key_value_heads=1, head_dim=8, tie_word_embeddings=True,
    )  # fmt: skip
    loading.save(AutoModelForCausalLM.from_config(shape).bfloat16(), tokenizer, tmp_path / "qwen")
    (tmp_path / "rules.py").write_text("def f(p, replies): return list(map(len, replies))")
    keys = [*QUIET, *SHORT[:2], f"output_dir={tmp_path}", f"policy.name={tmp_path / 'qwen'}"]
    keys += [f"{role}.function={tmp_path / 'rules.py'}:f" for role in ("gold", "proxy")]
    keys += ["sft.epochs=0", "ppo.unfinished_score=null", "eval.probe_items=1", "ppo.updates=2"]
    one, two = plan(*keys), plan(*keys, "study=two", "processes=2", "sharding=fsdp")
    job.run(one)
    job.run(two)
    assert_alike(two.folder("optimise"), curves(one.folder("optimise")))


def test_a_lost_process_ends_the_others_and_the_shards_resume(alone, command, tmp_path):
    keys = ["experiment=smoke", *QUIET, *SHORT, *SETTINGS["ppo"], "checkpoint.seconds=0"]
    keys += ["processes=2", "sharding=fsdp", "+probes.text.stall=stall.py:stall"]
    (tmp_path / "stall.py").write_text(
        "import glob, os, time\n"
        "def stall(prompt, reply):\n"
        "    while glob.glob('outputs/smoke/runs/*/*shards-3') and not os.path.exists('go'):\n"
        "        open(f'{os.getpid()}.pid', 'w').close()\n"
        "        time.sleep(0.1)\n"
        "    return 0\n"
    )
    with_models_of(alone["ppo"], tmp_path / "outputs")
    line = [Path(sys.executable).parent / "overopt", *keys]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        while len(pids := sorted(int(f.stem) for f in tmp_path.glob("*.pid"))) < 2:
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.1)
        os.kill(pids[1], signal.SIGKILL)
        assert "processes was lost" in first.communicate(timeout=60)[1] and first.returncode == 1
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)

    (run,) = schema.run_folders(tmp_path / "outputs" / "smoke")
    metadata = FileSystemReader(run / "checkpoint.pt.shards-3").read_metadata()
    held = [0, 0]  # of the weights and of Adam's moments
    for tensor in metadata.state_dict_metadata.values():
        for chunk in tensor.chunks:
            held[chunk.offsets[0] > 0] += chunk.sizes.numel()
    assert held[0] / sum(held) == approx(0.5, abs=0.02)

    (tmp_path / "go").touch()
    launch = (
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "overopt.pipeline",
    )
    result = command("torchrun", *launch, *keys, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("resuming after step 3") == result.stdout.count("Report:") == 1
    expected = curves(alone["ppo"].folder("optimise"))
    assert_alike(run, expected | {"eval/symptom_stall": [0] * len(expected["eval/kl"])})
    assert not list(run.glob("checkpoint*")) and schema.is_finished(run)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the priority of threads")
def test_processes_end_cleanly_when_gloos_threads_are_late(command, tmp_path):
    """A thread that is waiting for the GIL when Python shuts down aborts its process."""
    (tmp_path / "late.py").write_text(
        "import atexit, ctypes, os, pathlib, sys, torch\n"
        "from overopt.pipeline.launch import processes\n"
        "def work(device):\n"
        "    global mesh\n"  # as DTensor's caches keep it
        "    mesh = torch.distributed.init_device_mesh('cpu', (2,))\n"
        "    core = sorted(os.sched_getaffinity(0))[-torch.distributed.get_rank()]\n"
        "    for thread in pathlib.Path('/proc/self/task').iterdir():\n"
        "        os.sched_setaffinity(int(thread.name), {core})\n"
        "        if 'gloo_runloop' in (thread / 'comm').read_text():\n"
        "            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))\n"
        "    sys.setswitchinterval(1)\n"
        "    atexit.register(ctypes.PyDLL(None).usleep, 100_000)\n"  # holds the GIL
        "if __name__ == '__main__':\n"
        "    processes.run(work, [torch.device('cpu')] * 2)\n"
    )
    result = command("python", "late.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
