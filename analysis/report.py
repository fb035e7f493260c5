"""Puts every answer on one page that works offline, and in summary.json."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from overopt.analysis.questions import (
    beta,
    changed,
    defences,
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
    update_kl,
)
from overopt.analysis.questions.answer import Answer
from overopt.analysis.render import charts, style, tables
from overopt.analysis.study.captions import method
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.panels import Study
from overopt.analysis.study.probing import VALUES_FILE
from overopt.analysis.study.runs import Group, Run, partition
from overopt.pipeline.progress import track
from overopt.pipeline.record import report_files, schema

_QUESTIONS = (
    hacked, second_opinions, exploited, changed, samples, beta, defences, rounds, update_kl, peak,
    own_units, length_share, sycophancy_drift, symptoms, proxy_agreement, forecast, scaling,
    reward_models,
)  # fmt: skip
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "render"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["cell"] = tables.cell
_TEMPLATES.filters["by_setup"] = lambda findings: partition(findings, lambda finding: finding[0])


def write_report(study: Study, out: Path, width: str | None = None) -> tuple[Path, list[Path]]:
    """Returns the page and its charts' PNG files."""
    with report_files.publishing(out, is_whole=True) as draft:
        images = _write_files(study, draft, width)
    return (out / report_files.PAGE).absolute(), [out / image.name for image in images]


def _write_files(study: Study, out: Path, width: str | None) -> list[Path]:
    answers = []
    images: dict[str, Path] = {}
    with style.noting_missing_letters(study.notes):
        with style.theme("one-column"):
            small = charts.at_a_glance(study, headline.worst_panels(study)[0][0])
            glance = [(chart.title, _encoded(chart.as_png())) for chart in small]
        with style.theme(width):
            for question in track(_QUESTIONS, "drawing"):
                if (answer := question.answer(study)) is None:  # it is for another kind of study
                    continue
                answers.append(answer)
                answer.tables = [table for table in answer.tables if table.rows]
                images |= {chart.name: chart.save(out) for chart in answer.charts}
                for table in answer.tables:
                    tables.write_csv(pd.DataFrame(table.records()), out / f"{table.name}.csv")
    if study.probe_values is not None:
        schema.write_table(out / VALUES_FILE, dict(study.probe_values.items()))
    summary = _summary(study, answers)
    schema.write_json(out / report_files.SUMMARY, summary)
    encoded = {name: _encoded(file.read_bytes()) for name, file in images.items()}
    page = _TEMPLATES.get_template("index.html").render(
        answers=answers, images=encoded, glance=glance, width=width, **summary
    )
    (out / report_files.PAGE).write_text(page, encoding="utf-8")
    return list(images.values())


def _encoded(image: bytes) -> str:
    return base64.b64encode(image).decode()


def _summary(study: Study, answers: Sequence[Answer]) -> dict[str, Any]:
    return {
        "format_version": schema.FORMAT_VERSION,
        "study": study.name,
        "footing": list(map(vars, study.footing)),
        # Charts print the failed checks too. The page has them in its headline.
        "caveats": [line for line in caveats(study) if line not in study.failures.values()],
        "notes": study.notes,
        "interval_scope": study.interval_scope,
        "headline": [{"lead": lead, "text": text} for lead, text in headline.sentences(study)],
        "runs": [_judged(group, run) for group in study.groups for run in group.runs],
        "groups": [_summarise(group) for group in study.groups],
        "ratings": {o.name: second_opinions.means(o) for o in study.opinions if o.is_rated},
        "findings": [
            {"question": answer.question, "setup": setup, "text": text}
            for answer in answers
            for setup, text in answer.findings
        ],
        "tables": {t.name: t.records() for a in answers for t in a.tables if not t.is_text},
    }


def _judged(group: Group, run: Run) -> dict[str, Any]:
    found = run.digest and run.digest.exploits
    return {
        "id": run.name,
        "setup": group.setup,
        "curve": group.label,
        "seed": run.seed,
        "verdict": run.verdict.kind,
        "cause": run.verdict.cause,
        "onset": run.verdict.onset,
        "best_update": run.best_update,
        "checkpoint": run.checkpoint,
        **tables.flat({"fall": run.verdict.fall}),
        "prompts_needed": run.verdict.prompts_needed,
        "gap": found and found.gap,
        "unexplained": found and found.unexplained,
        "exploits": [tables.flat(exploited.record(e, found.gap)) for e in found.found]
        if found
        else [],
        "changes": list(map(changed.record, run.changes)),
        "smallest_change": run.digest and run.digest.changes and run.digest.changes.smallest,
    }


def _summarise(group: Group) -> dict[str, Any]:
    found, fit, logged = group.peak, group.peak.fit, group.runs[0].as_logged(group.unsmoothed.mean)
    return {
        "setup": group.setup,
        "curve": group.label,
        "optimiser": group.optimiser,
        "beta": group.beta,
        "method": method(group.runs[0].settings),
        "seeds": [run.seed for run in group.runs],
        "runs": [run.name for run in group.runs],
        "peak_status": found.status,
        "runs_peaked": group.runs_peaked,
        "peak": found.kl and tables.flat({"kl": found.kl, "gold": found.gold}),
        "fit": fit and tables.flat(fit.figures()),
        "start": logged.iloc[0].to_dict(),
        "end": logged.iloc[-1].to_dict(),
        "highest_gold": group.unsmoothed.mean["gold"].max() * group.runs[0].gold_sign,
    }
