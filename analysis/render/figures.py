"""Draws a chart with matplotlib, for its files."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from overopt.analysis.render.spec import Chart, Key, Plot, Trace
from overopt.analysis.study import cores
from overopt.analysis.study.panels import Study
from overopt.pipeline.io.blind_sheets import write_csv

WIDTHS = {"one-column": 3.25, "two-column": 6.75}  # inches, as in ICML's and ACL's templates
FORMATS = ("png", "pdf", "svg")
_AXES_WIDTH, _AXES_HEIGHT, _COLUMN_GAP, _LINE_HEIGHT = 3.4, 2.5, 0.8, 0.18  # inches
_PAGE_HEIGHT, _ROW_ON_PAPER, _LOWEST_ROW, _NARROWEST_COLUMN = 8.5, 2.05, 1.3, 1.6
_FOOTNOTE_CHARACTERS_PER_INCH, _MOST_ACROSS = 17, 4


@dataclass(frozen=True)
class Output:
    width: float | None = None  # inches. With one, the figure is for a paper
    height: float | None = None
    formats: Sequence[str] = ("png", "pdf")
    is_quick: bool = False  # letters go into a PDF as outlines, which publishers may refuse


@contextmanager
def theme(output: Output) -> Iterator[None]:
    size = 7 if output.width else 10
    settings: Any = {
        "axes.axisbelow": True,
        "axes.edgecolor": "0.8",
        "axes.grid": True,
        "axes.titlesize": "medium",
        "axes.titley": 1.0,
        "grid.color": "0.92",
        "xtick.bottom": False,
        "ytick.left": False,
        "font.size": size,
        "font.family": "DejaVu Sans",
        "font.enable_last_resort": False,  # each font embedded in a PDF costs time
        "pdf.fonttype": 3 if output.is_quick else 42,
        "svg.hashsalt": "overopt",  # so that the same chart gives the same file
        "text.parse_math": False,  # $x$ stays text
        "savefig.dpi": 300 if output.width else 110,
    }
    with mpl.rc_context(settings):
        yield


def save_all(charts: Sequence[Chart], folder: Path, output: Output, study: Study) -> list[Path]:
    """With their numbers. Returns each one's file of the first format."""
    tasks = (partial(_save, chart, folder, output) for chart in charts)
    if any(list(cores.results(tasks, len(study.runs) * (len(charts) > 1)))):
        study.notes.append(
            "The font of the charts' files lacks some letters, shown there as boxes."
        )
    return [folder / f"{chart.name}.{output.formats[0]}" for chart in charts]


def _save(chart: Chart, folder: Path, output: Output) -> bool:
    """Returns whether letters were missing, in place of a warning for each of them."""
    with theme(output), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        drawn = figure(chart, output)
        for suffix in output.formats:
            undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(suffix)
            drawn.savefig(folder / f"{chart.name}.{suffix}", metadata=undated)
    write_csv(chart.data, folder / f"{chart.name}.csv")
    for other in (warning for warning in caught if "Glyph" not in str(warning.message)):
        warnings.warn(other.message, stacklevel=1)
    return any("Glyph" in str(warning.message) for warning in caught)


def figure(chart: Chart, output: Output) -> Figure:
    """Call it within `theme`."""
    plots, notes, across = chart.plots, list(filter(None, chart.notes)), _across(chart, output)
    if output.width and len(plots) > (most := across * int(_PAGE_HEIGHT / _LOWEST_ROW - 1)):
        notes.append(f"The first {most} of {len(plots)} panels. Choose others with --where.")
        plots = plots[:most]
    drawn, first = Figure(), dict[str, Any]()
    grid = drawn.add_gridspec(math.ceil(len(plots) / across), across)
    letters = int(15 * output.width / across) if output.width else 42
    for place, plot in enumerate(plots):
        shared = {"sharex": first.get(plot.x_label), "sharey": first.get(plot.y_label)}
        ax = drawn.add_subplot(grid[place], **shared)
        first = {plot.x_label: ax, plot.y_label: ax} | first
        draw(ax, plot, min(letters, 42))
        ax.set_title(textwrap.fill(plot.title, letters))
    handles = list(map(handle, chart.keys))
    if output.width:
        _finish_for_paper(drawn, output.width, output.height, handles, notes)
    else:
        _finish(drawn, chart.title, handles, notes)
    return drawn


def _across(chart: Chart, output: Output) -> int:
    count = len(chart.plots)
    wanted = chart.across if chart.across > 1 else 2 if count <= 4 else _MOST_ACROSS
    most = _MOST_ACROSS
    if output.width:
        fits_in_one = output.width < 2 * _ROW_ON_PAPER and count * _ROW_ON_PAPER < _PAGE_HEIGHT - 2
        most = 1 if fits_in_one else max(int(output.width / _NARROWEST_COLUMN), 1)
    return min(count, wanted, most)


def handle(key: Key) -> Line2D:
    return Line2D([], [], color=key.colour, ls=key.dashes, marker=key.marker, ms=4, label=key.label)


def draw(ax: Any, plot: Plot, letters: int = 42) -> None:
    for trace in plot.traces:
        _draw_trace(ax, trace)
    if plot.baseline is not None:
        ax.axhline(plot.baseline, color="0.4", lw=0.8)
    is_long = len(plot.y_label) > 0.8 * letters  # its unit goes on a line of its own
    ax.set_ylabel(plot.y_label.replace(" (", "\n(", 1) if is_long else plot.y_label)
    ax.set_xlabel(textwrap.fill(plot.x_label, letters))
    if plot.x_names:
        step = math.ceil(len(plot.x_names) / 8)
        is_crowded = sum(map(len, plot.x_names[::step])) > letters
        ax.set_xticks(
            range(0, len(plot.x_names), step), plot.x_names[::step], rotation=30 * is_crowded
        )
    else:
        ax.xaxis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10], integer=plot.is_along_updates)
        )
    if plot.linear_below:
        ax.set_yscale("symlog", linthresh=plot.linear_below)
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if plot.y_sign < 0:
        ax.yaxis.set_major_formatter(lambda value, _: f"{0 - value:g}")


def _draw_trace(ax: Any, trace: Trace) -> None:
    (x, y), colour = trace.points(), trace.colour
    known, is_peak = np.isfinite(x + y), trace.marker == "D"
    ax.plot(
        x[known], y[known], ls=trace.dashes, color=colour, lw=1.5 * trace.weight, label=trace.label,
        alpha=0.25 if trace.weight < 0.5 else None, marker=trace.marker.replace("O", "o"),
        ms=5 if is_peak else 3 * trace.weight**0.5, mec="k" if is_peak else colour,
        mfc="w" if trace.marker == "O" else colour, zorder=4 if is_peak else 2,
    )  # fmt: skip
    if trace.bars:
        ax.vlines(x, *trace.bars, color=colour, lw=1)
    if trace.x_bars:
        ax.hlines(y, *trace.x_bars, color=colour, lw=1)
    if trace.band:
        # KL may turn back, and one shape would have a hole where it overlaps itself.
        turns = np.flatnonzero(np.diff(np.diff(x) < 0)) + 1
        for first, last in itertools.pairwise([0, *turns, len(x)]):
            low, high = (np.asarray(edge)[first : last + 1] for edge in trace.band)
            ax.fill_between(x[first : last + 1], low, high, color=colour, alpha=0.13, lw=0)


def _finish_for_paper(
    drawn: Figure, width: float, height: float | None, handles: Sequence[Any], notes: Sequence[str]
) -> None:
    """With the legend above the axes, and no title, as a paper has its own caption."""
    layout: Any = drawn.axes[0].get_gridspec()
    footer = [line for note in notes for line in textwrap.wrap(note, int(width * 21))]
    longest = max((len(handle.get_label()) for handle in handles), default=1)
    across = max(int(width / (0.45 + 0.052 * longest)), 1)
    extra = 0.15 * math.ceil(len(handles) / across) + 0.1 * len(footer)
    natural = _ROW_ON_PAPER * layout.get_geometry()[0] + extra
    drawn.set_size_inches(width, height or min(natural, _PAGE_HEIGHT))
    drawn.set_layout_engine("constrained")
    if footer:
        drawn.supxlabel("\n".join(footer), x=0.01, ha="left", size=6, c="0.25")
    if handles:
        drawn.legend(
            handles=handles, loc="outside upper center", ncols=across, frameon=False,
            columnspacing=1.0, handlelength=1.8,
        )  # fmt: skip


def _finish(drawn: Figure, title: str, handles: Sequence[Any], notes: Sequence[str]) -> None:
    """Adds the title, legend and footnotes, and sizes the figure around its axes.

    The margins are worked out in inches, as matplotlib's layout engines double a report's time.
    """
    layout: Any = drawn.axes[0].get_gridspec()
    rows, columns = layout.get_geometry()
    axes_width = _AXES_WIDTH if columns > 1 else 1.5 * _AXES_WIDTH
    heading = _LINE_HEIGHT * max(ax.get_title().count("\n") + 1 for ax in drawn.axes) + 0.1
    labels = [line for handle in handles for line in handle.get_label().splitlines()]
    left, right = 0.9, 0.8 + 0.08 * max(map(len, labels)) if labels else 0.25
    width = left + columns * axes_width + (columns - 1) * _COLUMN_GAP + right
    characters = int(width * _FOOTNOTE_CHARACTERS_PER_INCH)
    footer = [line for note in notes for line in textwrap.wrap(note, characters)]
    top, gap, bottom = 0.4 + heading, 0.62 + heading, 0.68 + 0.135 * len(footer)
    height = top + rows * _AXES_HEIGHT + (rows - 1) * gap + bottom

    drawn.set_size_inches(width, height)
    drawn.subplots_adjust(
        left / width, bottom / height, 1 - right / width, 1 - top / height,
        _COLUMN_GAP / axes_width, gap / _AXES_HEIGHT,
    )  # fmt: skip
    drawn.suptitle(title, y=1 - 0.1 / height, size=13)
    drawn.supxlabel(
        "\n".join(footer), x=0.1 / width, y=0.06 / height, ha="left", size=7.5, c="0.25"
    )
    if handles:
        drawn.legend(handles=handles, loc="center right", frameon=False)
