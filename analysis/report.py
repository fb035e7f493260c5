"""Puts every answer on one page that works offline, and in summary.json."""

from dataclasses import replace
from pathlib import Path

from overopt.analysis.questions import (
    beta,
    changed,
    compared,
    defences,
    each_run,
    exploited,
    forecast,
    hacked,
    headline,
    length_share,
    own_units,
    peak,
    proxy_agreement,
    reward_models,
    rounds,
    samples,
    scaling,
    second_opinions,
    sycophancy_drift,
    symptoms,
    trusted_labels,
    update_kl,
)
from overopt.analysis.render import charts, curves, figures, pages, tables
from overopt.analysis.render.spec import Chart
from overopt.analysis.study.panels import Study
from overopt.analysis.study.probing import VALUES_FILE
from overopt.analysis.summary import summary_of
from overopt.pipeline.progress import doing, track
from overopt.pipeline.record import report_files, schema

_QUESTIONS = (
    compared, trusted_labels, hacked, second_opinions, exploited, changed, samples, beta, defences,
    rounds, update_kl, peak, own_units, length_share, sycophancy_drift, symptoms, proxy_agreement,
    forecast, scaling, reward_models,
)  # fmt: skip
_CARDS = ("overoptimisation", "length", "sycophancy", "beta_choice")


def write_report(study: Study, out: Path, width: str | None = None) -> tuple[Path, list[Path]]:
    """Returns the page and its charts' PNG files."""
    with report_files.publishing(out, is_whole=True) as draft:
        images = _write_files(study, draft, width)
    return (out / report_files.PAGE).absolute(), [out / image.name for image in images]


def _write_files(study: Study, out: Path, width: str | None) -> list[Path]:
    answers = list(
        filter(None, (question.answer(study) for question in track(_QUESTIONS, "testing")))
    )
    drawn = {chart.name: chart for answer in answers for chart in answer.charts}
    output = figures.Output(figures.WIDTHS[width] if width else None, is_quick=not width)
    with doing("drawing"):
        images = figures.save_all(list(drawn.values()), out.absolute(), output, study)
    for answer in answers:
        answer.tables = [table for table in answer.tables if table.rows]
        for table in answer.tables:
            tables.write_table(table, out)
    if study.probe_values is not None:
        schema.write_table(out / VALUES_FILE, dict(study.probe_values.items()))
    lines = headline.lines(study)
    summary = summary_of(study, lines, answers)
    schema.write_json(out / report_files.SUMMARY, summary)
    glance = drawn.get("comparison") or _glance(study)
    # A study of one panel has its first chart at the top already.
    repeated = glance.name if glance and len(study.panels) == 1 else None
    habits = [table for answer in answers for table in answer.tables if table.name == "habits"]
    pages.write(
        "report.html", out / report_files.PAGE, title=study.name, headline=lines, glance=glance,
        runs=each_run.views(study), leading_tables=habits, card_names=_CARDS,
        cards=[drawn[name] for name in _CARDS if name in drawn and name != repeated],
        answers=[a for a in answers if a.findings or any(t.is_text for t in a.tables)],
        **{name: summary[name] for name in ("caveats", "notes", "interval_scope")},
    )  # fmt: skip
    return images


def _glance(study: Study) -> Chart | None:
    part = replace(study, panels=[headline.featured(study)[0]])
    chart = charts.overoptimisation(part, curves.axis(part)) or charts.length(part, curves.UPDATES)
    return chart and replace(chart, caption=curves.seeds_note(part))
