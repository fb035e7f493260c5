"""Overopt from Python: run a study, load it as DataFrames, fit a curve, draw a chart."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from overopt.library import Fit, Results, UserError, fit, load, plot, reward, run

__all__ = ["Fit", "Results", "UserError", "fit", "load", "plot", "reward", "run"]


def __getattr__(name: str) -> Any:
    """Imports the library on first use, as the commands live here too and must start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("overopt.library"), name)


def __dir__() -> list[str]:
    return __all__
