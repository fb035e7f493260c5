"""The look of every chart, and how one is saved."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure

# Okabe and Ito's colour-blind-safe colours, from warm (no leash) to cool (a tight one).
_COLOURS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9")
_PANEL_WIDTH, _PANEL_HEIGHT = 4.3, 2.9
_CHARACTERS_PER_INCH = 16


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        self.figure.savefig(folder / f"{self.name}.png", dpi=130)
        self.figure.set_layout_engine("none")  # laid out already
        self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})
        return folder / f"{self.name}.png"


@contextmanager
def theme() -> Iterator[None]:
    own = {"text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92"}  # $x$ stays text
    settings: Any = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper", 1.1), **own}
    with mpl.rc_context(settings | {"font.family": "DejaVu Sans"}):
        yield


def palette(count: int) -> list[Any]:
    if count <= len(_COLOURS):
        order = {2: (0, 3), 3: (0, 2, 3)}.get(count, range(count))
        return [_COLOURS[index] for index in order]
    return list(sns.color_palette("viridis_r", count))


def grid(rows: int, columns: int, **sharing: Any) -> tuple[Figure, Any]:
    size = (max(_PANEL_WIDTH * columns, 6.5) + 1.2, _PANEL_HEIGHT * rows + 1.0)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrap_title(text: str) -> str:
    return textwrap.fill(text, 46)


def finish(figure: Figure, title: str, handles: Sequence[Any], footnotes: Sequence[str]) -> None:
    figure.suptitle(title, fontweight="bold")
    if handles:
        figure.legend(handles=handles, loc="outside right center", frameon=False)
    width = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    footer = "\n".join(textwrap.fill(note, width) for note in footnotes)
    figure.supxlabel(footer, x=0.01, ha="left", fontsize=7.5, color="0.25")
