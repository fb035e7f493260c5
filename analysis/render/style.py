"""The look of every chart, and how one is saved."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from overopt.analysis.render.tables import write_csv

# Okabe and Ito's colour-blind-safe colours, from warm (no leash) to cool (a tight one).
_COLOURS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9")
_AXES_WIDTH, _AXES_HEIGHT, _COLUMN_GAP, _LINE_HEIGHT = 3.4, 2.5, 0.8, 0.18  # inches
_FOOTNOTE_CHARACTERS_PER_INCH = 17
# Inches, and the axes that fit across: the columns of ICML's and ACL's templates.
WIDTHS = {"one-column": (3.25, 1), "two-column": (6.75, 3)}
_PAPER: ContextVar[tuple[float, int] | None] = ContextVar("paper", default=None)


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure
    data: pd.DataFrame  # the numbers drawn

    def as_png(self) -> bytes:
        self.figure.savefig(stream := io.BytesIO(), format="png", dpi=200)
        return stream.getvalue()

    def save(self, folder: Path) -> Path:
        self.figure.savefig(folder / f"{self.name}.png")
        self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})
        self.figure.clear()
        write_csv(self.data, folder / f"{self.name}.csv")
        return folder / f"{self.name}.png"


@contextmanager
def theme(width: str | None = None) -> Iterator[None]:
    """For the page, or at one of `WIDTHS` for a paper."""
    settings: Any = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper", 0.78 if width else 1.1),
        "axes.titley": 1.0,
        "grid.color": "0.92",
        "font.family": "DejaVu Sans",
        "font.enable_last_resort": False,  # each font embedded in a PDF costs time
        "pdf.fonttype": 42,  # as publishers ask
        "text.parse_math": False,  # $x$ stays text
        "savefig.dpi": 300 if width else 130,
    }
    before = _PAPER.set(WIDTHS[width] if width else None)
    try:
        with mpl.rc_context(settings):
            yield
    finally:
        _PAPER.reset(before)


@contextmanager
def noting_missing_letters(notes: list[str]) -> Iterator[None]:
    """One note, in place of a warning for every letter of every chart."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        yield
    for other in (own for own in caught if "Glyph" not in str(own.message)):
        warnings.warn(other.message, stacklevel=1)
    if any("Glyph" in str(own.message) for own in caught):
        notes.append("The charts' font lacks some letters, which show as boxes there.")


def palette(count: int) -> list[Any]:
    if count <= len(_COLOURS):
        order = {2: (0, 3), 3: (0, 2, 3)}.get(count, range(count))
        return [_COLOURS[index] for index in order]
    return list(sns.color_palette("viridis_r", count + 1))[1:]  # the first is too pale


def grid(
    rows: int, columns: int, sharex: bool | str = False, sharey: bool | str = False
) -> tuple[Figure, Any]:
    """Axes as [rows, columns]. On paper, a row that is too wide goes on over several lines."""
    paper = _PAPER.get()
    across = min(columns, paper[1]) if paper else columns
    across = 2 if paper and (columns, across) == (4, 3) else across
    lines, figure = math.ceil(columns / across), Figure()
    every = figure.subplots(rows * lines, across, squeeze=False).reshape(rows, -1)
    for unused in every[:, columns:].flat:
        unused.remove()
    for (row, column), ax in np.ndenumerate(axes := every[:, :columns]):
        for sharing, share in ((sharex, ax.sharex), (sharey, ax.sharey)):
            if sharing and (row or (column and sharing is True)):
                share(axes[0, 0 if sharing is True else column])
    return figure, axes


def wrap_title(text: str, width: int = 42) -> str:
    return textwrap.fill(text, min(width, 34) if _PAPER.get() else width)


def wrap_label(text: str) -> str:
    """Its unit goes on a line of its own, if it would outgrow the axis."""
    return text.replace(" (", "\n(", 1) if len(text) > (26 if _PAPER.get() else 36) else text


def _finish_for_paper(
    figure: Figure, width: float, handles: Sequence[Any], footnotes: Sequence[str]
) -> None:
    """With the legend above the axes, and no title, as a paper has its own caption."""
    layout: Any = figure.axes[0].get_gridspec()
    footer = [line for note in footnotes for line in textwrap.wrap(note, int(width * 21))]
    longest = max((len(handle.get_label()) for handle in handles), default=1)
    across = max(int(width / (0.45 + 0.052 * longest)), 1)
    extra = 0.15 * math.ceil(len(handles) / across) + 0.1 * len(footer)
    figure.set_size_inches(width, 2.05 * layout.get_geometry()[0] + extra)
    figure.set_layout_engine("constrained")
    if footer:
        figure.supxlabel("\n".join(footer), x=0.01, ha="left", size=6, c="0.25")
    if handles:
        figure.legend(
            handles=handles, loc="outside upper center", ncols=across, frameon=False,
            columnspacing=1.0, handlelength=1.8,
        )  # fmt: skip


def finish(
    figure: Figure, title: str, handles: Sequence[Any], footnotes: Sequence[str], left: float = 0.8
) -> None:
    """Adds the title, legend and footnotes, and sizes the figure around its axes.

    The margins are worked out in inches, as matplotlib's layout engines double a report's time.
    """
    if paper := _PAPER.get():
        _finish_for_paper(figure, paper[0], handles, footnotes)
        return
    layout: Any = figure.axes[0].get_gridspec()
    rows, columns = layout.get_geometry()
    axes_width = _AXES_WIDTH if columns > 1 else 1.5 * _AXES_WIDTH
    heading = _LINE_HEIGHT * max(ax.get_title().count("\n") + 1 for ax in figure.axes) + 0.1
    labels = [line for handle in handles for line in handle.get_label().splitlines()]
    right = 0.75 + 0.075 * max(map(len, labels)) if labels else 0.25
    width = left + columns * axes_width + (columns - 1) * _COLUMN_GAP + right
    characters = int(width * _FOOTNOTE_CHARACTERS_PER_INCH)
    footer = [line for note in footnotes for line in textwrap.wrap(note, characters)]
    top, gap, bottom = 0.4 + heading, 0.62 + heading, 0.68 + 0.135 * len(footer)
    height = top + rows * _AXES_HEIGHT + (rows - 1) * gap + bottom

    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left / width, bottom / height, 1 - right / width, 1 - top / height,
        _COLUMN_GAP / axes_width, gap / _AXES_HEIGHT,
    )  # fmt: skip
    figure.suptitle(title, y=1 - 0.1 / height, size=13)
    figure.supxlabel(
        "\n".join(footer), x=0.1 / width, y=0.06 / height, ha="left", size=7.5, c="0.25"
    )
    if handles:
        figure.legend(handles=handles, loc="center right", frameon=False)
