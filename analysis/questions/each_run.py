"""The table of runs, and the view that each of its rows opens."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from overopt.analysis.questions import changed, exploited, hacked, next_steps
from overopt.analysis.questions.answer import capital, name_of
from overopt.analysis.render import charts, curves, stepper, svg
from overopt.analysis.render.spec import Chart, Key, Plot, Trace, palette
from overopt.analysis.render.tables import Table, in_words
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, Run, severity
from overopt.pipeline.progress import track
from overopt.pipeline.record.schema import PROBE_METRICS

_CHARACTERS_OF_REPLIES = 1_500_000  # shared among the runs, to keep the page light
_PROXY_COLOUR, _GOLD_COLOUR = palette(2)


@dataclass(frozen=True)
class RunView:
    title: str
    cells: dict[str, Any]
    sparklines: list[tuple[str, str]]  # points, and a colour
    sentences: list[str]
    command: str | None
    chart: Chart
    tables: list[Table]
    journeys: list[stepper.Journey]


def views(study: Study) -> list[RunView]:
    """The worst first."""
    pairs = [(group, run) for group in study.groups for run in group.runs]
    pairs.sort(key=lambda pair: severity(pair[1]), reverse=True)
    budget = _CHARACTERS_OF_REPLIES // len(pairs)
    return [_view(study, group, run, budget) for group, run in track(pairs, "reading each run")]


def main_habit(run: Run) -> str | None:
    """What a hacked run gained most by, and else its largest change."""
    if run.verdict.is_hacked and (habits := exploited.leading([run])):
        return next(iter(habits)).removesuffix(f" {exploited.UNDER_PENALISED}")
    if not (change := next(iter(run.changes), None)):
        return None
    return f"{changed.named(change)} {'rose' if change.end > change.start else 'fell'}"


def _view(study: Study, group: Group, run: Run, budget: int) -> RunView:
    verdict = run.verdict
    seed = f"seed {run.seed}" * (run.seed is not None)
    title = ", ".join(filter(None, [name_of(group), seed])) or run.title or run.name
    cells = {
        "verdict": verdict.kind
        and in_words(verdict.kind) + f" ({verdict.cause})" * bool(verdict.cause),
        "onset": verdict.onset,
        "best update": None if run.is_pool else run.best_update,
        "final gold": float(run.as_logged(run.curve)["gold"].dropna().iloc[-1])
        if run.has("gold")
        else None,
        "main exploit or change": main_habit(run),
    }
    chart, rows = _chart(study, run), stepper.readable(run)
    journeys = [] if rows is None else stepper.journeys(run, rows, budget)
    sentences = [capital(sentence) for sentence in _sentences(run) if sentence]
    return RunView(
        title, cells, list(_sparklines(run)), sentences, run.command, chart, _tables(run), journeys
    )


def _sentences(run: Run) -> Iterator[str | None]:
    yield hacked.course(run)
    yield run.verdict.doubt
    yield (words := exploited.how([run])) and f"{words}."
    yield next_steps.checkpoint(run) if run.verdict.best is not None else None
    yield changed.missed(run)


def _sparklines(run: Run) -> Iterator[tuple[str, str]]:
    curve = run.as_logged(run.curve)
    shown = {m: c for m, c in (("proxy", _PROXY_COLOUR), ("gold", _GOLD_COLOUR)) if run.has(m)}
    for metric, colour in shown.items():
        heights = [curve[name] for name in (shown if run.reward_models else [metric])]
        yield svg.sparkline(curve["update"], curve[metric], heights), colour


def _chart(study: Study, run: Run) -> Chart:
    curve, kind = run.as_logged(run.curve), charts.main_probe(study)
    x_label, x = ("n", curve["n"]) if run.is_pool else (curves.UPDATES, curve["update"])
    axes = (
        {"reward (reference SDs)": ["gold", "proxy"]}
        if run.reward_models
        else {"gold": ["gold"], "proxy": ["proxy"]}
    )
    axes |= {
        f"reply length ({run.length_unit})": ["length"],
        "sycophancy": [PROBE_METRICS[kind]],
        "KL (nats)": ["kl"],
    }

    def trace(metric: str) -> Trace:
        colour, dashes = (_PROXY_COLOUR, "--") if metric == "proxy" else (_GOLD_COLOUR, "-")
        return Trace(x, curve[metric], colour, in_words(metric), dashes, "o" * (len(x) == 1))

    plots = [
        Plot("", x_label, axis, list(map(trace, filter(run.has, metrics))))
        for axis, metrics in axes.items()
    ]
    keys = [Key("gold", _GOLD_COLOUR), Key("proxy", _PROXY_COLOUR, "--")] * bool(run.reward_models)
    return Chart("", "Its curves", "", [plot for plot in plots if plot.traces], keys)


def _tables(run: Run) -> list[Table]:
    exploits = [
        {
            "habit": exploited.habit(exploit),
            "went from": f"{number(exploit.start)} to {number(exploit.end)}",
            "gap explained (SD)": exploit.explains,
        }
        for exploit in run.exploits
    ]
    changes = [
        {
            "what": changed.named(c),
            "went from": changed.span(c),
            "onset": c.onset,
            "the proxy pays for it": c.is_paid,
        }
        for c in run.changes
    ]
    return [t for t in (Table("", "Exploits", exploits), Table("", "Changes", changes)) if t.rows]
