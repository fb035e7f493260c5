"""Our PPO and GRPO against TRL's: `make bench`. Each runs in turn, in a process of its own."""

import argparse
import gc
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from benchmarks import peer_grpo, peer_ppo, peers, workloads
from benchmarks.workloads import Workload
from overopt.pipeline.models import allocator
from overopt.pipeline.models.loading import quieten
from overopt.pipeline.record import schema

WARM_UP = 1  # updates
WORKLOADS = {
    "pythia": "ppo",
    "toy": "ppo",
    "llama_grpo": "grpo",
    "long_grpo": "grpo",
    "qwen_grpo": "grpo",
}
ATTENTIONS = ("sdpa", "eager")  # the peer is timed with each, and the faster counts
PHASES = ("sample", "score", "advantages", "learn")
Figures = dict[str, Any]


def ours(work: Workload) -> Figures:
    allocator.reuse_freed_memory()
    allocator.use_onednn_only_for(work.config.precision)
    lines = workloads.train_ours(work)[WARM_UP:]
    tokens = [round(line["time/tokens_per_second"] * line["time/update"]) for line in lines]
    figures = _summary([line["time/update"] for line in lines], tokens)
    phases = {phase: median(line[f"time/{phase}"] for line in lines) for phase in PHASES}
    return figures | {"precision": work.config.precision, "phases": phases}


def peer(work: Workload, attention: str, bfloat16: bool) -> Figures:
    ends, tokens, passes, collecting = [], [], [], [0.0]

    def after_ppo_update(variables: dict[str, Any]) -> None:
        ends.append(time.perf_counter())
        tokens.append(int((~variables["padding_mask"]).sum()))

    def watch_grpo(event: str, shown: Any) -> None:
        if event == "batch":
            passes.append(int(shown["completion_mask"].sum()))
        elif event == "end":
            tokens.append(sum(passes))
            passes.clear()
            ends.append(time.perf_counter())
            print(f"  update {len(ends)} of {work.config.updates}", file=sys.stderr, flush=True)

    def time_collector(phase: str, _: Any) -> None:
        if ends:
            collecting[0] += time.perf_counter() * (1 if phase == "stop" else -1)

    gc.callbacks.append(time_collector)
    if work.optimiser == "ppo":
        peer_ppo.train_peer(work, after_ppo_update, attention)
    else:
        peers.use("grpo")
        peer_grpo.train_peer(work, watch_grpo, attention, bf16=bfloat16)
    seconds = torch.tensor(ends, dtype=torch.float64).diff().tolist()[WARM_UP - 1 :]
    return _summary(seconds, tokens[WARM_UP:]) | {
        "release": version("trl"),
        "attention": attention,
        "seconds_collecting_garbage": collecting[0] / (len(ends) - 1),
    }


def _summary(seconds: list[float], tokens: list[int]) -> Figures:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": median(seconds),
        "mean_seconds": fmean(seconds),
        "updates": len(seconds),
        "tokens": median(tokens),
        "peak_mib": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "threads": torch.get_num_threads(),
    }


def _measure(
    workload: str, trainer: str, options: argparse.Namespace, bfloat16: bool = False
) -> Figures:
    print(f"Timing {workload}: {trainer}{' in bfloat16' * bfloat16}", file=sys.stderr, flush=True)
    quieten()
    torch.set_num_threads(options.threads)
    if workload == "toy":
        work = workloads.toy(workloads.toy_plan(f"output_dir={options.output_dir}"))
    else:
        work = getattr(workloads, workload)(options.data)
    if trainer in ("matched", "fast"):
        return ours(work.fast() if trainer == "fast" else work)
    return peer(work, trainer, bfloat16)


def _apart(function: Any, *arguments: Any) -> Any:
    """From a fork server, as a spawned process would inherit this one's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def _store_toy_models(options: argparse.Namespace) -> None:
    workloads.toy_plan(f"output_dir={options.output_dir}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="pairs to take prompts from; default: the quiz")
    parser.add_argument("--output-dir", type=Path, default=Path("outputs"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--attention", nargs="+", choices=ATTENTIONS, default=ATTENTIONS)
    options = parser.parse_args()
    if options.data and not options.data.is_file():
        parser.error(f"{options.data} does not exist. Give HH-RLHF transcripts with --data.")
    if "toy" in options.workloads:
        print("Making the toy world's models, unless they are stored.", file=sys.stderr, flush=True)
        _apart(_store_toy_models, options)
    for optimiser in {WORKLOADS[workload] for workload in options.workloads}:
        peers.install(optimiser)

    options.output_dir.mkdir(parents=True, exist_ok=True)
    entries = []
    for workload in options.workloads:
        tried = [_apart(_measure, workload, attention, options) for attention in options.attention]
        best = min(tried, key=lambda figures: figures["seconds"])
        if WORKLOADS[workload] == "grpo" and workloads.HAS_BFLOAT16:
            best["in_bfloat16"] = _apart(_measure, workload, best["attention"], options, True)
            print(f"{workload}: in bfloat16 the peer takes {best['in_bfloat16']['seconds']:.3f} s.")
        has_fast_mode = WORKLOADS[workload] == "ppo" or workloads.HAS_BFLOAT16
        for mode in ("matched", "fast") if has_fast_mode else ("matched",):
            own = _apart(_measure, workload, mode, options)
            speedup, memory = best["seconds"] / own["seconds"], own["peak_mib"] / best["peak_mib"]
            entries.append(
                {"workload": workload, "mode": mode, "speedup": speedup, "memory_ratio": memory}
                | {"ours": own, "peer": best, "peer_tried": tried}
            )
            print(
                f"{workload}, {mode}: {speedup:.1f}× as fast, with {memory:.2f} of the memory. "
                f"Ours {own['seconds']:.3f} s for {own['tokens']:.0f} tokens; "
                f"the peer {best['seconds']:.3f} s for {best['tokens']:.0f}.",
                flush=True,
            )
            schema.write_json(options.output_dir / "bench.json", entries)


if __name__ == "__main__":
    main()
