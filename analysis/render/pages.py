"""Fills in the templates of page/. A page is one file, and asks nothing of the network."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from overopt.analysis.render import svg, tables
from overopt.analysis.study.runs import partition

_FOLDER = Path(__file__).parent / "page"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["svg"] = svg
_TEMPLATES.filters |= {"cell": tables.cell, "in_words": tables.in_words, "prose": tables.prose}
_TEMPLATES.filters["by_setup"] = lambda findings: partition(findings, lambda finding: finding[0])


def write(template: str, file: Path, **context: Any) -> None:
    """The page's policy lets no script run but this one, which it knows by its hash."""
    script = (_FOLDER / "script.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _TEMPLATES.get_template(template).render(script=script, script_hash=digest, **context)
    file.write_text(page, encoding="utf-8")
