"""Places a chart's plots for the page, whose template writes them as SVG."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from overopt.analysis.render.spec import Plot, Trace
from overopt.analysis.statistics.intervals import number

WIDTH, HEIGHT = 400, 270
LEFT, RIGHT, TOP, BOTTOM = 56, 388, 10, 226
DASHES = {"-": "", "--": "6 3", "-.": "7 2 1.5 2", ":": "1.5 2.5", "": ""}
_MOST_POINTS, _MOST_NAMES = 600, 8


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    pixels: tuple[int, int]
    linear_below: float | None = None

    @staticmethod
    def of(
        parts: Iterable[ArrayLike], pixels: tuple[int, int], linear_below: float | None = None
    ) -> "Scale":
        values = np.concatenate([np.ravel(part) for part in parts] or [np.zeros(1)]).astype(float)
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        margin = (
            0.04
            * (np.ptp(values) or abs(values[0]) or 1)
            * (not linear_below or not np.ptp(values))
        )
        return Scale(values.min() - margin, values.max() + margin, pixels, linear_below)

    def __call__(self, values: ArrayLike) -> np.ndarray:
        places, ends = np.asarray(values, dtype=float), np.array([self.low, self.high])
        if self.linear_below:
            places, ends = (
                np.arcsinh(places / self.linear_below),
                np.arcsinh(ends / self.linear_below),
            )
        return np.interp(places, ends, self.pixels).round(1)

    def ticks(self, sign: int = 1, *, whole: bool = False) -> list[tuple[float, str]]:
        values = np.asarray(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole).tick_values(self.low, self.high)
        )
        if self.linear_below:
            values = np.array([0, *10.0 ** np.arange(12)])
        shown = values[(self.low <= values) & (values <= self.high)]
        return [(float(self(v)), f"{sign * v + 0:g}".replace("-", "−")) for v in shown]


@dataclass(frozen=True)
class Shape:
    trace: Trace
    points: list[tuple[float, float]]
    values: str  # of the points, to be shown on hover
    band: str  # paths
    bars: str

    @property
    def line(self) -> str:
        return " ".join(f"{x:g},{y:g}" for x, y in self.points)


@dataclass(frozen=True)
class Placed:
    plot: Plot
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    shapes: list[Shape]
    baseline: float | None


def placed(plots: Sequence[Plot]) -> Iterator[Placed]:
    for plot in plots:
        along = [
            trace for other in plots if other.x_label == plot.x_label for trace in other.traces
        ]
        upward = [
            trace for other in plots if other.y_label == plot.y_label for trace in other.traces
        ]
        ends = [-0.3, len(plot.x_names) - 0.7] if plot.x_names else []
        x = Scale.of(
            [ends, *(part for t in along for part in (t.x, *(t.x_bars or ())))], (LEFT, RIGHT)
        )
        heights = [part for t in upward for part in (t.y, *(t.band or ()), *(t.bars or ()))]
        base = [] if plot.baseline is None else [plot.baseline]
        y = Scale.of([base, *heights], (BOTTOM, TOP), plot.linear_below)
        names = [(float(x(at)), name) for at, name in enumerate(plot.x_names)]
        x_ticks = (
            names[:: math.ceil(len(names) / _MOST_NAMES)]
            if names
            else x.ticks(whole=plot.is_along_updates)
        )
        shapes = [_shape(plot, trace, x, y) for trace in plot.traces]
        yield Placed(
            plot, x_ticks, y.ticks(plot.y_sign), shapes, float(y(base[0])) if base else None
        )


def _shape(plot: Plot, trace: Trace, x: Scale, y: Scale) -> Shape:
    xs, ys = trace.points()
    kept = np.flatnonzero(np.isfinite(xs + ys))
    kept = kept[:: math.ceil(len(kept) / _MOST_POINTS) or 1]
    across, up = x(xs[kept]), y(ys[kept])
    band = bars = ""
    if trace.band:  # a piece for each step, all drawn one way round, as KL may turn back
        low, high = (y(np.asarray(edge)[kept]) for edge in trace.band)
        for step in range(len(kept) - 1):
            a, b = sorted((step, step + 1), key=across.__getitem__)
            band += f"M{across[a]} {low[a]}V{high[a]}L{across[b]} {high[b]}V{low[b]}Z"
    if trace.bars:
        spans = zip(across, *(y(np.asarray(edge)[kept]) for edge in trace.bars), strict=True)
        bars += "".join(f"M{at} {low}V{high}" for at, low, high in spans if np.isfinite(low))
    if trace.x_bars:
        spans = zip(up, *(x(np.asarray(edge)[kept]) for edge in trace.x_bars), strict=True)
        bars += "".join(f"M{low} {at}H{high}" for at, low, high in spans if np.isfinite(low))
    places = (plot.x_names[round(v)] if plot.x_names else f"{v:.4g}" for v in xs[kept])
    values = (f"{number(plot.y_sign * v)} at {at}" for v, at in zip(ys[kept], places, strict=True))
    points = list(zip(across.tolist(), up.tolist(), strict=True))
    return Shape(trace, points, "\t".join(values) if trace.label else "", band, bars)


def sparkline(x: ArrayLike, y: ArrayLike, heights: Iterable[ArrayLike]) -> str:
    """The points of a line in a box of 90 by 26."""
    plot, trace = Plot("", "", "", []), Trace(x, y, "")
    return _shape(plot, trace, Scale.of([x], (0, 90)), Scale.of(heights, (26, 0))).line
