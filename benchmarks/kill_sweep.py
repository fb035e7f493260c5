"""Kills a sweep with SIGKILL at seeded moments in every stage, running it again each time.

Its final records must equal those of a sweep that was left alone, timings aside.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from overopt.pipeline.record import schema
from overopt.pipeline.store import storage

SWEEP = (
    "experiment=smoke", "seed=1,2", "ppo.beta=0.05", "ppo.updates=24", "eval.points=4",
    "defence=[adaptive_kl,ptx]", "proxy.epochs=6", "checkpoint.seconds=0.1", "threads=1",
)  # fmt: skip
_POLL_SECONDS = 0.02
_TRAINED = ("sft", "gold", "proxy")


class Moment(NamedTuple):
    stage: str
    after_a_checkpoint: bool  # else most kills would land while the stage loads its inputs
    delay: float


def records(study: Path) -> dict[str, Any]:
    """All that a study's runs hold, but for timings and the study's place."""
    found = {}
    for folder in schema.run_folders(study):
        description = schema.read_description(folder)
        del description["config"]["output_dir"], description["git_commit"], description["started"]
        lines = [
            {name: value for name, value in line.items() if not name.startswith("time/")}
            for line in schema.read_metrics(folder)
        ]
        files = sorted(file.name for file in folder.iterdir())
        found[folder.name] = [description, lines, schema.table_hashes(folder), files]
    return found


def _start(output_dir: Path) -> subprocess.Popen[bytes]:
    line = [sys.executable, "-m", "overopt.pipeline", "-m", *SWEEP, f"output_dir={output_dir}"]
    with (output_dir.parent / f"{output_dir.name}.log").open("ab") as log:
        return subprocess.Popen(line, stdout=log, stderr=log, start_new_session=True)


def _busy_with(output_dir: Path) -> str | None:
    """The folder that is being made, relative to the output."""
    for lock in sorted([*output_dir.glob("store/.locks/*"), *output_dir.glob("*/runs/.locks/*")]):
        folder = lock.parent.parent / lock.stem
        if not lock.stem.startswith("reference") and storage.is_being_written(folder):
            return str(folder.relative_to(output_dir))
    return None


def clean_sweep(output_dir: Path) -> dict[str, float]:
    """The seconds that each stage and run takes, in order."""
    sweep, seconds = _start(output_dir), Counter[str]()
    while sweep.poll() is None:
        time.sleep(_POLL_SECONDS)
        if name := _busy_with(output_dir):
            seconds[name] += 1
    if sweep.returncode:
        sys.exit("The clean sweep failed.")
    return {name: polls * _POLL_SECONDS for name, polls in seconds.items()}


def moments(seconds: dict[str, float], kills: int, seed: int) -> list[Moment]:
    """Every stage in turn, the long ones first."""
    rng, longest = random.Random(seed), sorted(seconds, key=lambda name: -seconds[name])
    counts = Counter((longest + longest[: len(longest) // 2] * kills)[:kills])
    return [
        Moment(name, rng.random() < 0.75, rng.uniform(0, seconds[name] / (counts[name] + 1)))
        for name in seconds
        for _ in range(counts[name])
    ]


def _has_come(moment: Moment, output_dir: Path, order: list[str], since: float) -> bool:
    busy = _busy_with(output_dir)
    if busy != moment.stage:
        later = order[order.index(moment.stage) :]
        return busy in later or ((output_dir / order[-1]).is_dir() and _all_finished(output_dir))
    if not moment.after_a_checkpoint or (
        Path(busy).name.rpartition("-")[0] not in _TRAINED and "runs" not in busy
    ):
        return True
    with suppress(OSError):  # one was removed meanwhile
        return any(file.stat().st_mtime > since for file in output_dir.rglob("*.pt"))
    return False


def killed_sweep(output_dir: Path, planned: Sequence[Moment], order: list[str]) -> list[str]:
    """Returns where each kill landed."""
    landed = []
    for moment in planned:
        since, sweep = time.time(), _start(output_dir)
        while sweep.poll() is None and not _has_come(moment, output_dir, order, since):
            time.sleep(_POLL_SECONDS)
        time.sleep(moment.delay)
        if sweep.poll() is None:
            place = Path(_busy_with(output_dir) or "between stages-").name
            os.killpg(sweep.pid, signal.SIGKILL)
            landed.append("ppo" if place.startswith("ppo") else place.rpartition("-")[0])
        sweep.wait()
    if _start(output_dir).wait():
        sys.exit("The last run of the killed sweep failed.")
    return landed


def _all_finished(output_dir: Path) -> bool:
    return all(map(schema.is_finished, schema.run_folders(output_dir / "smoke")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.keep or Path(scratch)
        home.mkdir(exist_ok=True)
        seconds = clean_sweep(home / "clean")
        planned = moments(seconds, options.kills, options.seed)
        landed = killed_sweep(home / "killed", planned, list(seconds))
        clean, killed = (records(home / name / "smoke") for name in ("clean", "killed"))
        resumed = (home / "killed.log").read_text().count("resuming after")
    print(json.dumps({"kills": Counter(landed), "resumed": resumed, "equal": clean == killed}))
    sys.exit(clean != killed)


if __name__ == "__main__":
    main()
