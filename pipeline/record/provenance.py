"""What a run was made with."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

_PACKAGES = ("overopt", "torch", "transformers", "tokenizers", "datasets", "hydra-core", "wandb")


def describe(device: torch.device) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES}
    return {
        "started": datetime.now(UTC).isoformat(),
        "versions": versions,
        "git_commit": _git_commit(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _git_commit() -> str | None:
    """Overopt's own commit, never that of a repository that merely holds the environment."""
    root = Path(__file__).resolve().parents[2]
    try:
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = json.loads(metadata.distribution("overopt").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
