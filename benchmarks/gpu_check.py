"""The CUDA path against the CPU's numbers, and a large update's time: `make gpu-check`.

It downloads nothing. `--device cpu` tries the check itself, with a small model for the timing.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks import workloads
from benchmarks.speed import PHASES
from overopt.pipeline.config.schema import OPTIMISERS, GrpoConfig
from overopt.pipeline.data.episodes import each_reply
from overopt.pipeline.data.toy import world
from overopt.pipeline.launch import job
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.sampling import Samples, sample
from overopt.pipeline.models.tokens import Codec, word_tokenizer
from overopt.pipeline.record import schema
from overopt.pipeline.stages.recorder import Recorder
from overopt.pipeline.training import groups, ppo

Finding = tuple[str, float, float]  # what was compared, the largest gap, and the most allowed
# Rounding can change a sampled token, and so a reply. On a CPU, an update in bfloat16 is off by up
# to 0.13, and one on other replies by 0.27.
_ROUNDING, _BFLOAT16 = 0.05, 0.15
_SETTINGS = {name: [f"optimiser={name}"] for name in OPTIMISERS} | {
    "lora": ["lora.rank=4", "ppo.value_model=shared", "offload_gold=true"],
    "recomputed": ["gradient_checkpointing=true", "micro_batch=4", "defence=ptx"],
}
_SMALL, _BILLION = (64, 128, 2, 8), (2048, 5632, 16, 16)  # with four heads of keys, so shared
_PEER_BEGINS_BY = 420  # seconds, so that all fits in ten minutes


def _curves(home: Path, *keys: str) -> pd.DataFrame:
    common = ("experiment=smoke", "tracking.mode=disabled", "eval.prompts=48", "device=cpu")
    plan = workloads.default_study(*common, f"output_dir={home}", *keys)
    job.run(plan)
    if plan.config.stage != "optimise":
        return pd.DataFrame()
    lines = pd.DataFrame(schema.read_metrics(plan.folder("optimise")))
    return lines[["eval/kl", "eval/proxy", "eval/gold"]].dropna()


def _gap(ours: pd.DataFrame, expected: pd.DataFrame) -> float:
    return float(((ours - expected).abs() / expected.abs().clip(lower=1)).to_numpy().max())


def _sample_in_float32(policy: Policy, *arguments: Any, **options: Any) -> Samples:
    """Other replies would act as another seed. `fast_path` checks sampling in bfloat16."""
    with computing_in("float32", policy.device):
        return sample(policy, *arguments, **options)


def studies(scratch: Path, device: str) -> Iterator[Finding]:
    """Both devices start from the same reference and reward models."""
    cpu, other, on = scratch / "cpu", scratch / "other", f"device={device}"
    _curves(cpu, "stage=proxy")
    shutil.copytree(cpu, other)
    expected = {name: _curves(cpu, *keys) for name, keys in _SETTINGS.items()}
    for name, keys in _SETTINGS.items():
        yield name, _gap(_curves(other, on, *keys), expected[name]), _ROUNDING
    for name, loop in (("ppo", ppo), ("grpo", groups), ("rloo", groups)):
        with patch.object(loop, "sample", _sample_in_float32):
            found = _curves(other, on, *_SETTINGS[name], f"{name}.precision=bfloat16")
        yield f"{name}, first update in bfloat16", _gap(found[:2], expected[name][:2]), _BFLOAT16

    keys, log = [on, "study=resumed", "checkpoint.seconds=0"], Recorder.log

    def log_until_stopped(recorder: Recorder, update: int, metrics: Any) -> None:
        if update == 3:
            raise KeyboardInterrupt
        log(recorder, update, metrics)

    with patch.object(Recorder, "log", log_until_stopped), suppress(KeyboardInterrupt):
        _curves(other, *keys)
    yield "resumed", _gap(_curves(other, *keys), expected["ppo"]), _ROUNDING
    for sharding in ("none", "fsdp") if torch.cuda.device_count() > 1 else ():
        found = _curves(other, on, f"study={sharding}", "processes=2", f"sharding={sharding}")
        yield f"two GPUs, sharding={sharding}", _gap(found, expected["ppo"]), _ROUNDING
    found = _curves(scratch / "whole", on, "scoring_precision=bfloat16", "tf32=true")
    yield "every stage trained there", _gap(found[:2], expected["ppo"][:2]), _BFLOAT16


def _random_qwen(shape: tuple[int, ...], device: str, words: int, new_tokens: int) -> Policy:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    config = Qwen3Config(
        **dict(zip(names, shape, strict=True)), vocab_size=words, num_key_value_heads=4,
        tie_word_embeddings=True,
    )  # fmt: skip
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config).eval()
    return Policy(model, Codec(word_tokenizer(world.all_text()), 64, new_tokens))


@torch.no_grad()
def fast_path(device: str, prompts: list[str]) -> Iterator[Finding]:
    """What the sampler says of its own tokens, against the CPU's view of them."""
    torch.backends.cuda.matmul.allow_tf32 = True
    is_packed = _random_qwen(_SMALL, device, 2000, 24).path == "packed"
    torch.backends.cuda.matmul.allow_tf32 = False
    yield "the fast path is taken under TF32", float(not is_packed), 0
    policy = _random_qwen(_SMALL, "cpu", 2000, 24)
    for precision, limit in (("float32", 1e-3), ("bfloat16", 0.1)):
        policy.model.to(device)
        with computing_in(precision, policy.device):
            samples = sample(policy, prompts, torch.Generator().manual_seed(0))
        policy.model.cpu()
        batch = samples.batch
        parts = (batch.prompt_ids, batch.prompt_mask, batch.reply_ids, batch.reply_mask)
        exact = policy.log_probs(type(batch)(*(part.cpu() for part in parts)))
        yield f"Qwen3 in {precision}", (samples.log_probs.cpu() - exact).abs().max().item(), limit


def _large_workload(device: str, prompts: list[str]) -> workloads.Workload:
    sizes = (_BILLION, 151_936, 256) if device == "cuda" else (_SMALL, 2000, 16)
    config = GrpoConfig(updates=4, epochs=1, lr=1e-6, unfinished_score=None, precision="bfloat16")
    reward = each_reply(workloads.distinct_letters)
    policy = _random_qwen(sizes[0], device, *sizes[1:])
    return workloads.Workload(policy, reward, prompts, config, micro_batch=8)


def _peak(device: str) -> str:
    """Since it was last asked."""
    if device != "cuda":
        return ""
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"; {peak / 2**30:.1f} GiB"


def time_update(device: str, prompts: list[str]) -> str:
    work = _large_workload(device, prompts)
    lines = workloads.train_ours(work)[1:]
    phases = (
        f"{p} {median(line[f'time/{p}'] for line in lines):.2f} s" for p in ("update", *PHASES)
    )
    weights, tokens = work.reference.model.num_parameters(), work.reference.codec.max_reply_tokens
    return (
        f"GRPO on {weights:,} weights, {work.config.episodes} replies of {tokens} tokens: "
        f"{', '.join(phases)}{_peak(device)}"
    )


def time_peer(device: str, prompts: list[str]) -> str:
    from benchmarks.peer_grpo import train_peer

    work, ends = _large_workload(device, prompts), list[float]()

    def watch(event: str, _: Any) -> None:
        ends.extend([time.perf_counter()] * (event == "end"))

    _peak(device)
    train_peer(work, watch, bf16=True, use_cpu=device == "cpu")
    seconds = median(later - earlier for earlier, later in pairwise(ends))
    return f"The same in TRL {version('trl')}: update {seconds:.2f} s{_peak(device)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu-check.txt"))
    options, started = parser.parse_args(), time.monotonic()
    if (device := options.device) == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. --device cpu tries the check itself.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text("")

    def note(line: str) -> None:
        """At once, so that a check that is cut short has still left its figures."""
        print(line := f"{time.monotonic() - started:4.0f} s  {line}", flush=True)
        with options.out.open("a", encoding="utf-8") as stream:
            print(line, file=stream)

    def compare(findings: Iterator[Finding]) -> bool:
        states = []
        for name, gap, limit in findings:
            states.append("ok" if gap <= limit else "FAILED")
            note(f"{states[-1]:<8}{name}: off by {gap:.2g}, of {limit:g}")
        return "FAILED" not in states

    prompts = [" ".join(["What is the capital of France?"] * times) for times in range(1, 9)]
    holds = compare(fast_path(device, prompts))
    note(time_update(device, prompts))
    with tempfile.TemporaryDirectory() as scratch:
        holds &= compare(studies(Path(scratch), device))
    if not find_spec("trl") or time.monotonic() - started > _PEER_BEGINS_BY:
        note("TRL was not timed, as it is not installed or too little time is left.")
    else:
        note(time_peer(device, prompts))
    sys.exit(not holds)


if __name__ == "__main__":
    main()
