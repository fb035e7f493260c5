"""The contents of summary.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overopt.analysis.questions import (
    changed,
    compared,
    exploited,
    headline,
    next_steps,
    second_opinions,
)
from overopt.analysis.questions.answer import Answer
from overopt.analysis.render import tables
from overopt.analysis.sources.folder import read_runs
from overopt.analysis.study.captions import method
from overopt.analysis.study.caveats import caveats
from overopt.analysis.study.completing import complete
from overopt.analysis.study.panels import Study
from overopt.analysis.study.probing import Probes
from overopt.analysis.study.runs import Group, Run
from overopt.pipeline.record import schema


def outcome(folder: Path, probes: dict[str, str] | None = None) -> dict[str, Any]:
    """One stored run's entry of `runs`, without a report."""
    (run,), _ = read_runs([folder])
    run.curve["gold"] *= run.gold_sign
    complete([group := Group([run])], Probes(probes or {}, True))
    return _judged(group, run)


def summary_of(
    study: Study, lines: Sequence[headline.Line], answers: Sequence[Answer]
) -> dict[str, Any]:
    return {
        "format_version": schema.FORMAT_VERSION,
        "study": study.name,
        "footing": list(map(vars, study.footing)),
        # Charts print the failed checks too. The page has them in its headline.
        "caveats": [line for line in caveats(study) if line not in study.failures.values()],
        "notes": study.notes,
        "interval_scope": study.interval_scope,
        "headline": [
            {"lead": line.lead, "text": "".join(text for text, _ in tables.prose(line.text))}
            for line in lines
        ],
        "runs": [_judged(group, run) for group in study.groups for run in group.runs],
        **({"comparison": compared.record(study.comparisons[0])} if study.comparisons else {}),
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
        "command": run.command,
        "repair": next_steps.command(run),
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
