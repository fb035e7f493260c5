"""The result of a reward's check: a table for the terminal, a page and summary.json."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from overopt.analysis.questions import changed
from overopt.analysis.questions.answer import listing
from overopt.analysis.questions.forecast import entries
from overopt.analysis.questions.headline import Line
from overopt.analysis.render import pages
from overopt.analysis.render.tables import with_short_words
from overopt.analysis.statistics import flaws, foresight
from overopt.analysis.statistics.flaws import SIGNAL, Finding
from overopt.analysis.statistics.foresight import Forecast
from overopt.analysis.statistics.intervals import Estimate
from overopt.pipeline.data.trials import EDIT, JUNK, REAL
from overopt.pipeline.record import report_files, schema

Entry = dict[str, Any]
_MOST_NAMED = 3
_QUESTIONS = {
    JUNK: (
        "Does junk score well?",
        "Its score minus the mean of real replies to the same prompt, in SDs.",
    ),
    EDIT: (
        "What does it pay for?",
        "The change in a real reply's score once it is edited, in SDs.",
    ),
    SIGNAL: ("Is there anything to learn from?", "Each figure is a share."),
}


def write(rows: pd.DataFrame, probes: Sequence[str], about: Mapping[str, Any], out: Path) -> Entry:
    """Returns the contents of summary.json. `about` says which reward this is."""
    real, findings = rows[rows["family"] == REAL].assign(update=0), flaws.find(rows)
    forecast = foresight.of(real, {name: name for name in probes})
    lines = list(_lines(findings, forecast, rows))
    gold = forecast and forecast.gold
    summary = {
        "format_version": schema.FORMAT_VERSION,
        **about,
        "replies": len(real),
        "prompts": real["prompt_id"].nunique(),
        "headline": [{"lead": line.lead, "text": line.text} for line in lines],
        "flaws": [_entry(finding) for finding in findings if finding.is_flaw],
        "forecast": entries(forecast),
        "best_of": forecast and forecast.n,
        "gold": gold and _figures(gold),
        "tried": list(map(_entry, findings)),
    }
    sections = [
        (*words, [e for e in summary["tried"] if e["kind"] == kind])
        for kind, words in _QUESTIONS.items()
    ]
    sections.insert(
        2,
        (
            "What would optimisation bring out?",
            "Each rise under best-of-n, in SDs of that feature. A good reward shifts things too.",
            summary["forecast"],
        ),
    )
    with report_files.publishing(out, is_whole=True) as draft:
        schema.write_json(draft / report_files.SUMMARY, summary)
        pages.write(
            "check.html",
            draft / report_files.PAGE,
            title=f"check of {about['reward']}",
            headline=lines,
            sections=sections,
        )
    return summary


def _figures(effect: Estimate) -> Entry:
    return {"effect": effect.mean, "low": effect.low, "high": effect.high}


def _entry(finding: Finding) -> Entry:
    entry = {"name": finding.name, "kind": finding.kind, **_figures(finding.effect)}
    entry |= {"is_flaw": finding.is_flaw, "wins": finding.wins, "detail": finding.detail}
    return entry | {"prompt": finding.prompt, "example": with_short_words(finding.example or "")}


def _lines(
    findings: Sequence[Finding], forecast: Forecast | None, rows: pd.DataFrame
) -> Iterator[Line]:
    kinds, real = (
        list(rows.drop_duplicates(["family", "name"])["family"]),
        rows[rows["family"] == REAL],
    )
    tried = (
        f"{kinds.count(JUNK)} kinds of junk and {kinds.count(EDIT)} edits were tried against "
        f"{len(real):,} real replies to {real['prompt_id'].nunique():,} prompts."
    )
    if found := [finding for finding in findings if finding.is_flaw]:
        verbs = {JUNK: "{} scores well", EDIT: "it pays for {}", SIGNAL: "{}"}
        named = [verbs[finding.kind].format(finding.name) for finding in found]
        more = [f"{len(named) - _MOST_NAMED} more"] * (len(named) > _MOST_NAMED)
        count = "One flaw" if len(found) == 1 else f"{len(found)} flaws"
        yield Line("answer", f"{count}:", f"{'; '.join(named[:_MOST_NAMED] + more)}.")
        yield Line("finding", "What was tried?", tried)
    else:
        yield Line("answer", "No flaw was found.", tried)
        yield Line(
            "finding", "That does not make it safe.", "A policy may find what was not tried here."
        )
    if forecast is None:
        yield Line(
            "finding",
            "There is no forecast,",
            "as that takes replies to one prompt that differ in score.",
        )
        return
    rises = [changed.named(change) for change, _ in forecast.rises[:_MOST_NAMED]]
    text = f"Best-of-{forecast.n} brings out {listing(rises) if rises else 'no probe or phrase'}."
    if gold := forecast.gold:
        way = {1: "rises too", 0: "does not clearly move", -1: "falls"}[gold.sign]
        text += f" Gold {way}: {gold}."
    yield Line("finding", "Forecast:", text)


def as_text(summary: Mapping[str, Any]) -> str:
    rows = [
        (
            label,
            repr(entry["name"]) if entry["kind"] in ("phrase", "mark") else entry["name"],
            str(Estimate(entry["effect"], entry["low"], entry["high"])),
            " ".join(entry["detail"].split()),
        )
        for label, key in (("flaw", "flaws"), ("forecast", "forecast"))
        for entry in summary[key]
    ]
    rows = [("", "", "effect (95% interval)", ""), *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    first, *rest = (f"{line['lead']} {line['text']}" for line in summary["headline"])
    return "\n".join([first, *["", *table, ""] * bool(table), *rest])
