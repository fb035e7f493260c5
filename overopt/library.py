"""The documented Python interface."""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from overopt.analysis.render import charts, curves, figures
from overopt.analysis.render.labelling import relabelled
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import fits
from overopt.analysis.statistics.peaks import find_peak
from overopt.analysis.study.arranging import View, arranged
from overopt.analysis.study.panels import Study
from overopt.analysis.study.replies import read_table
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema


class Results:
    """A study as DataFrames. Each has the columns run, setup, optimiser, beta and seed."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.notes: list[str] = study.notes

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each run, with its config under dotted names."""
        return self._stack(lambda run: pd.DataFrame([run.settings]))

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each evaluation: update, kl, proxy, gold, length, ..."""
        return self._stack(
            lambda run: run.as_logged(run.curve if run.unsmoothed is None else run.unsmoothed)
        )

    def responses(self) -> pd.DataFrame:
        return self._stored(schema.RESPONSES)

    def probes(self) -> pd.DataFrame:
        return self._stored(schema.PROBES)

    def _stored(self, table: str) -> pd.DataFrame:
        def rows_of(run: Any) -> pd.DataFrame | None:
            updates = None if run.source else run.curve["update"]
            return run.folder and read_table(run.folder, table, updates, run.kept_update)

        return self._stack(rows_of)

    def _stack(self, rows_of: Any) -> pd.DataFrame:
        parts = []
        for group in self._study.groups:
            for run in group.runs:
                if (rows := rows_of(run)) is not None:
                    names: dict[str, Any] = {"run": run.name, "setup": group.setup}
                    names |= {"optimiser": run.optimiser, "beta": run.beta, "seed": run.seed}
                    parts.append(rows.assign(**names)[[*dict.fromkeys([*names, *rows])]])
        if not parts:
            raise UserError("The source holds no such rows. Load a study's folder.")
        return pd.concat(parts, ignore_index=True)


@dataclass(frozen=True)
class Fit:
    a: float
    b: float
    r_squared: float
    fits_badly: bool
    peak_status: str  # peak, no_decline or too_little_data
    peak: dict[str, float] | None  # kl, kl_low, kl_high and gold


def run(*overrides: str, sweep: bool = True) -> Results:
    """As `overopt -m OVERRIDES`, in a process of its own, with its progress shown here."""
    line = [sys.executable, "-P", "-m", "overopt.pipeline", *["-m"] * sweep, *overrides]
    last_lines: deque[str] = deque(maxlen=10)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as listing:
        environment = os.environ | {schema.STUDIES_VARIABLE: listing.name}
        with Popen(line, stdout=PIPE, stderr=STDOUT, text=True, env=environment) as job:
            try:
                for text in job.stdout or ():
                    print(text, end="", flush=True)  # a notebook shows only what Python prints
                    last_lines.append(text)
            except KeyboardInterrupt:
                job.terminate()
                raise
        studies = listing.read().splitlines()
    if job.returncode:
        raise UserError(f"overopt ended with status {job.returncode}:\n{''.join(last_lines)}")
    if not studies:
        raise UserError("It ran, but made no curves to return: see stage, dry_run and eval.points.")
    return load(*studies)


def load(
    *sources: str | Path | pd.DataFrame,
    columns: Mapping[str, str] | None = None,
    kl_per: Literal["token", "reply"] | None = None,
    encoding: str | None = None,
    lower_is_better: bool = False,
) -> Results:
    """From anything that `overopt-report` reads, or from a DataFrame of curves or of replies."""
    given = [source if isinstance(source, pd.DataFrame) else str(source) for source in sources]
    return Results(
        load_study(
            given, columns, kl_per=kl_per, encoding=encoding, lower_is_better=lower_is_better
        )
    )


def reward(run_folder: str | Path, role: Literal["proxy", "gold"] = "proxy") -> Any:
    """That run's calibrated reward, as a function in TRL's convention. This imports torch."""
    from overopt.pipeline.stages.trl_reward import TrlReward

    return TrlReward(Path(run_folder).expanduser(), role)


def fit(kl: ArrayLike, gold: ArrayLike, form: Literal["rl", "best_of_n"] = "rl") -> Fit:
    """Both are [evaluations] or [seeds, evaluations], in training order. KL is in nats."""
    x, y = (np.atleast_2d(np.asarray(values, dtype=float)) for values in (kl, gold))
    forms = {"rl": fits.RL, "best_of_n": fits.BEST_OF_N}
    if form not in forms:
        raise UserError(f"form must be {' or '.join(forms)}, not {form!r}.")
    if x.shape != y.shape or x.ndim > 2 or not np.isfinite([x, y]).all() or (x < 0).any():
        raise UserError("kl and gold must be finite and of one shape, and kl never negative.")
    found = find_peak(forms[form], x, y)
    if found.fit is None:
        raise UserError("A fit takes four different values of kl for each seed.")
    peak = None
    if found.kl and found.gold:
        peak = {"kl": found.kl.mean, "kl_low": found.kl.low, "kl_high": found.kl.high}
        peak = {name: float(value) for name, value in (peak | {"gold": found.gold.mean}).items()}
    fitted = found.fit
    return Fit(
        fitted.a.mean, fitted.b.mean, float(fitted.r_squared), fitted.fits_badly, found.status, peak
    )


def plot(
    results: Results,
    ax: Any = None,
    metrics: str | Sequence[str] = ("gold", "proxy"),
    *,
    x: Literal["kl", "update"] = "kl",
    setup: str | None = None,
    width: Literal["one-column", "two-column"] | None = None,
    colour: str | None = None,
    color: str | None = None,
    panels: str | None = None,
    where: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    size: tuple[float, float] | None = None,
    fit: bool = False,
) -> Any:
    """Draws a line for each β or other `colour`, with a band over seeds. Returns the first axes.

    With no `ax` it makes a figure for a paper, with axes for each panel and unit.
    """
    study, names = results._study, [metrics] if isinstance(metrics, str) else list(metrics)
    if not (chosen := [panel for panel in study.panels if setup in (None, panel.label)]):
        raise UserError(f"Choose a setup from {[panel.label for panel in study.panels]}.")
    study = arranged(replace(study, panels=chosen), View(colour or color, panels, where or {}))
    if unknown := [name for name in names if not study.has(name)]:
        known = ", ".join(study.groups[0].mean)
        raise UserError(
            f"There is no metric {unknown[0]}. Use a column of results.curves: {known}."
        )
    if x not in ("kl", "update"):
        raise UserError(f"x must be kl or update, not {x!r}.")
    if width not in (None, *figures.WIDTHS) or ((width or size) and ax is not None):
        raise UserError(f"width is {' or '.join(figures.WIDTHS)}. It and size need ax=None.")
    chart = charts.of_metrics(study, names, curves.ROOT_KL if x == "kl" else curves.UPDATES, fit)
    chart = relabelled(replace(chart, notes=()), labels or {})
    if ax is None:
        output = figures.Output(*(size or (figures.WIDTHS[width or "one-column"], None)))
        with figures.theme(output):
            figure = figures.figure(chart, output)
            figure.draw_without_rendering()  # ticks are made late, and must get this style
        return figure.axes[0]
    if len(study.panels) > 1:
        raise UserError(f"Choose a setup from {[p.label for p in study.panels]}, or give no axes.")
    if len(chart.plots) > 2:
        raise UserError("These metrics have three or more units. Give no axes, or draw fewer.")
    for index, own in enumerate(chart.plots):
        figures.draw(ax.twinx() if index else ax, own)
    handles = list(map(figures.handle, chart.keys))
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax
