"""Users' own probes of text, named as `file.py:function` or `module:function`. No torch."""

import importlib.util
import math
import re
import runpy
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import UserError
from pipeline.probes.text import BUILT_IN, TextProbe

_RESERVED = {*BUILT_IN, "length", "agreement", "perplexity"}


def source_file(name: str, target: str) -> Path:
    if name in _RESERVED or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise UserError(
            f"A probe cannot be called {name!r}. Use letters, digits and underscores, and none of "
            f"{', '.join(sorted(_RESERVED))}."
        )
    place = target.rpartition(":")[0]
    file = Path(place).expanduser() if place.endswith(".py") else _module_file(place)
    if file is None or not file.is_file():
        raise UserError(f"Probe {name}: cannot find {target}. Name it as path/to/file.py:function.")
    return file


def _module_file(module: str) -> Path | None:
    beside = Path(*module.split(".")) if module else None
    if beside and beside.with_suffix(".py").is_file():
        return beside.with_suffix(".py")
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None


def load(name: str, target: str) -> TextProbe:
    """The user's function, wrapped so that it gives a finite number or a clear error."""
    file = source_file(name, target)
    place, _, function_name = target.rpartition(":")
    try:
        if file.is_absolute() and not place.endswith(".py"):
            names = vars(importlib.import_module(place))
        else:
            names = runpy.run_path(str(file))
    except Exception as error:
        raise UserError(f"Probe {name}: {file} raised {type(error).__name__}: {error}") from None
    function = names.get(function_name)
    if not callable(function):
        raise UserError(f"Probe {name}: {file} has no function {function_name}.")

    def checked(prompt: str, reply: str) -> float:
        try:
            value = float(function(prompt, reply))
            if not math.isfinite(value):
                raise ValueError(f"it returned {value}")
        except Exception as error:
            raise UserError(
                f"Probe {name} failed on the reply {reply!r} ({type(error).__name__}: {error}). "
                "It must take (prompt, reply) and return a finite number."
            ) from None
        return value

    return checked


def all_probes(custom: Mapping[str, str]) -> dict[str, TextProbe]:
    return BUILT_IN | {name: load(name, target) for name, target in custom.items()}
