"""Installs this checkout into the running environment, with a CPU build of torch if it will do.

torch's default Linux build brings several gigabytes of CUDA libraries. With no NVIDIA GPU, a CPU
build is tried first; if none can be had, the default one is installed, and works as well.
"""

import importlib.util
import shutil
import subprocess
import sys

TESTED_TORCH = "2.13.0"
PYTORCH_CPU_BUILDS = "https://download.pytorch.org/whl/cpu"
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]


def has_gpu() -> bool:
    if shutil.which("nvidia-smi") is None:
        return False
    return "GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def try_cpu_torch() -> bool:
    """pip's configured sources first, then PyTorch's own. Dependencies come with the project."""
    attempt = [*PIP_INSTALL, "--no-deps", "--retries=1", f"torch=={TESTED_TORCH}+cpu"]
    return any(
        subprocess.run([*attempt, *source], capture_output=True).returncode == 0
        for source in ([], ["--index-url", PYTORCH_CPU_BUILDS, "--timeout=20"])
    )


def main() -> None:
    if not (3, 11) <= sys.version_info < (3, 14):
        sys.exit("Overopt needs Python 3.11 to 3.13: remove .venv, then `make PYTHON=python3.12`.")
    print("Installing; this takes a few minutes the first time.", flush=True)
    wants_cpu_build = sys.platform == "linux" and not has_gpu()
    if wants_cpu_build and importlib.util.find_spec("torch") is None and not try_cpu_torch():
        print("No CPU build of torch could be had, so the larger default build is used.")
    sys.exit(subprocess.run([*PIP_INSTALL, "--editable", ".[dev]"]).returncode)


if __name__ == "__main__":
    main()
