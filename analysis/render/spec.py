"""A chart as plain data. `figures` draws it for a file, and `svg` for the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike

# Okabe and Ito's colour-blind-safe colours, from warm (no leash) to cool (a tight one).
_COLOURS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9")
NEUTRAL = "#707070"  # it shows on white and on black
ROOT_KL, UPDATES = "√KL from the reference (√nats)", "updates"
Span = tuple[ArrayLike, ArrayLike]  # the lows and the highs


@dataclass(frozen=True)
class Trace:
    x: ArrayLike
    y: ArrayLike
    colour: str
    label: str = ""
    dashes: str = "-"  # as matplotlib spells them; "" draws no line
    marker: str = ""  # "o", "D" for a diamond, or "O" for a hollow one
    band: Span | None = None
    bars: Span | None = None
    x_bars: Span | None = None
    weight: float = 1.0  # of its line. Under a half, it is also faint

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.x, dtype=float), np.asarray(self.y, dtype=float)


@dataclass(frozen=True)
class Plot:
    """One pair of axes. In a chart, those with the same label share their scale."""

    title: str
    x_label: str
    y_label: str
    traces: Sequence[Trace]
    baseline: float | None = None
    x_names: Sequence[str] = ()  # of the places 0, 1, ...
    y_sign: int = 1  # −1: values are those of a cost with its sign turned, and are shown as logged
    linear_below: float | None = None  # and logarithmic above

    @property
    def is_along_updates(self) -> bool:
        return self.x_label == UPDATES


@dataclass(frozen=True)
class Key:
    """An entry of a legend."""

    label: str
    colour: str = NEUTRAL
    dashes: str = "-"
    marker: str = ""


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    plots: Sequence[Plot]
    keys: Sequence[Key] = ()
    data: pd.DataFrame = field(default_factory=pd.DataFrame)  # the numbers drawn
    notes: Sequence[str] = ()  # for its files, which travel without the page
    across: int = 1  # plots that belong side by side


def palette(count: int) -> list[str]:
    if count <= len(_COLOURS):
        order = {1: (3,), 2: (0, 3), 3: (0, 2, 3)}.get(count, range(count))
        return [_COLOURS[index] for index in order]
    return list(map(to_hex, colormaps["viridis_r"](np.linspace(0.12, 0.8, count))))
