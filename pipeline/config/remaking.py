"""The command that makes a stored run again. It names no preset's values, as those may change."""

import shlex
from collections.abc import Mapping
from typing import Any

from overopt.pipeline.config import suiting
from overopt.pipeline.config.overrides import spelt
from overopt.pipeline.config.schema import OPTIMISERS, defaults
from overopt.pipeline.io.trees import flatten

_DEFAULTS = flatten(defaults())
_OF_THE_PLACE = ("output_dir", "tracking.", "check.", "dry_run")


def command(config: Mapping[str, Any]) -> str:
    """`config` is that of run.json."""
    settings = _DEFAULTS | flatten(config)
    others = [f"{name}." for name in OPTIMISERS if name != settings["optimiser"]]
    is_pretrained = any(settings[f"{role}.name"] for role in ("policy", "gold", "proxy"))
    words = ["overopt", "experiment=none"]
    for key, value in settings.items():
        if key.startswith((*_OF_THE_PLACE, *others)) and key != "ppo.temperature":
            continue
        if key not in _DEFAULTS:
            words.append(f"++{key}={spelt(value)}")
        elif value != _DEFAULTS[key] or (is_pretrained and key in suiting.AUTO_KEYS):
            words.append(f"{key}={spelt(value)}")
    if (mode := settings["tracking.mode"]) in ("offline", "disabled"):  # nothing is sent unasked
        words.append(f"tracking.mode={mode}")
    return shlex.join(words)
