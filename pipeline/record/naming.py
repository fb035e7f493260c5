"""Names that tell a study's runs apart, made of the keys in which they differ."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import OPTIMISERS
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.record import schema

Description = Mapping[str, Any]  # as in run.json
_VARIABLE = "OVEROPT_SWEPT"  # so that a launcher's workers know of the other jobs
_LAST, _BIAS = ("beta", "seed"), "labels.bias."


def stored(study: Path) -> Iterator[Description]:
    for folder in schema.run_folders(study):
        with suppress(schema.DamagedRecord):
            yield schema.read_description(folder)


def _settings(run: Description) -> dict[str, Any]:
    """What decides the run, as it was typed. Several keys that are set as one go by that name."""
    config, optimiser = flatten(run["config"]), run["optimiser"]
    seed = run["identity"].get(f"{optimiser}.seed")
    settings = {
        key: config.get(key, value)
        for key, value in run["identity"].items()
        if not (key in schema.SEED_KEYS and value == seed)
        and not (key in schema.BETA_KEYS or "version" in key or key.startswith(_BIAS))
    }
    biases = [
        f"{k.removeprefix(_BIAS)} {v:g}" for k, v in config.items() if k.startswith(_BIAS) and v
    ]
    defences = [name for name, on in run["config"].get("defence", {}).items() if on]
    settings |= {"bias": " + ".join(biases) or "none", "defence": " + ".join(defences) or "none"}
    return settings | {"beta": config.get(f"{optimiser}.beta"), "seed": seed}


def differing(runs: Sequence[Description]) -> list[str]:
    every = list(map(_settings, runs))

    def varies(key: str, among: list[dict[str, Any]]) -> bool:
        return len({repr(settings.get(key)) for settings in among}) > 1

    def tells_apart(key: str) -> bool:
        """A method's own keys tell it apart only from its like."""
        if not key.startswith(("defence.", *(f"{name}." for name in OPTIMISERS))):
            return varies(key, every)
        methods = [(settings["defence"], settings.get("optimiser")) for settings in every]
        return any(
            varies(key, [s for s, m in zip(every, methods, strict=True) if m == method])
            for method in set(methods)
        )

    keys = sorted({key for settings in every for key in settings} - set(_LAST))
    return list(filter(tells_apart, [*keys, *_LAST]))


def values(run: Description, keys: Sequence[str]) -> dict[str, str]:
    """Of those keys that bear on this run."""
    settings = flatten(run["config"]) | _settings(run)
    others = tuple(f"{name}." for name in OPTIMISERS if name != run["optimiser"])
    return {
        key: f"{value:g}" if isinstance(value := settings[key], float) else str(value)
        for key in keys
        if key in settings
        and (key == "ppo.temperature" or not key.startswith(others))
        and not (key in _LAST and settings[key] is None)
    }


def name(run: Description, keys: Sequence[str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values(run, keys).items()) or run["id"]


def setup(run: Description, keys: Sequence[str]) -> str:
    """What its replicates, and the same at other β, have in common."""
    shared = [key for key in keys if key not in (*_LAST, *schema.SEED_KEYS)]
    return name(run, shared) if values(run, shared) else run["optimiser"]


def announce(keys: Sequence[str]) -> None:
    os.environ[_VARIABLE] = json.dumps(keys)


def announced() -> list[str]:
    return json.loads(os.environ.get(_VARIABLE, "[]"))
