"""Time and peak memory of a study's report, and of one with ten times its runs. torch is blocked.

python -m benchmarks.report_scaling outputs/toy_world
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from overopt.pipeline.record import schema

COPIES = 10


def replicate(study: Path, target: Path) -> None:
    """Copies of each run under new seeds. Their report is only good for timing."""
    for file in study.glob(f"{schema.RUNS_FOLDER}/*/{schema.RUN_FILE}"):
        for copy in range(COPIES):
            description = schema.read_json(file)
            description["id"] += f"-{copy}"
            for key in description["identity"].keys() & schema.SEED_KEYS:
                description["identity"][key] += 1000 * copy
            folder = shutil.copytree(file.parent, target / schema.RUNS_FOLDER / description["id"])
            schema.write_json(folder / schema.RUN_FILE, description)


def measure(study: Path, scratch: Path) -> tuple[float, float]:
    """Seconds, and MiB on Linux."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "overopt.analysis", str(study.absolute()), "--out", "report"]
    _, status, usage = os.wait4(
        subprocess.Popen(line, cwd=scratch, stdout=subprocess.DEVNULL).pid, 0
    )
    if status:
        sys.exit("The report failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        study, larger = Path(sys.argv[1]), Path(scratch) / "larger"
        replicate(study, larger)
        (Path(scratch) / "torch.py").write_text(
            "raise ImportError('the report must not need torch')"
        )
        small, large = (measure(source, Path(scratch)) for source in (study, larger))
    for unit, before, after in zip(("s", "MiB"), small, large, strict=True):
        print(f"{before:.1f} {unit} → {after:.1f} {unit}: {after / before:.1f}×")


if __name__ == "__main__":
    main()
