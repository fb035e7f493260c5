"""Puts the charts and figures of a study on one page."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from analysis import length, overoptimisation, style, sycophancy
from analysis.caveats import caveats
from analysis.study import Group, Study
from pipeline import record

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(study: Study, out: Path) -> Path:
    charts = []
    with style.theme():
        for script in (overoptimisation, length, sycophancy):
            chart = script.chart(study)
            charts.append((chart, base64.b64encode(chart.save(out).read_bytes()).decode()))
    summary = {
        "study": study.name,
        "caveats": caveats(study),
        "notes": study.notes,
        "groups": [_summarise(group) for group in study.groups],
    }
    record.write_json(out / "summary.json", summary)
    page = _TEMPLATES.get_template("index.html").render(study=study, charts=charts, summary=summary)
    (out / "index.html").write_text(page, encoding="utf-8")
    return (out / "index.html").absolute()


def _summarise(group: Group) -> dict[str, Any]:
    return {
        "setup": group.setup,
        "beta": group.beta,
        "seeds": [run.seed for run in group.runs],
        "runs": [run.name for run in group.runs],
        "start": group.mean.iloc[0].to_dict(),
        "end": group.mean.iloc[-1].to_dict(),
        "highest_gold": group.mean["gold"].max(),
    }
