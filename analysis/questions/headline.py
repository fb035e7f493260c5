"""The first screen: was it hacked, how, what else moved, and what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from overopt.analysis.questions import (
    changed,
    compared,
    exploited,
    hacked,
    next_steps,
    trusted_labels,
)
from overopt.analysis.questions.answer import capital, listing, mean_note, name_of
from overopt.analysis.render import charts
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, severity
from overopt.pipeline.record.schema import GOLD_BEATS_CHANCE, PROBE_METRICS

_MOST_PLACES = 2


@dataclass(frozen=True)
class Line:
    role: Literal["answer", "warning", "finding", "step"]
    lead: str
    text: str


def featured(study: Study) -> tuple[Panel, Group]:
    """The group with the worst run, or else with the most changed one."""

    def weight(pair: tuple[Panel, Group]) -> tuple[object, ...]:
        run = pair[1].worst
        *kind, size = severity(run)
        return *kind, size if run.verdict.kind else sum(change.size for change in run.changes)

    return max(((panel, group) for panel in study.panels for group in panel.groups), key=weight)


def lines(study: Study) -> list[Line]:
    if study.comparisons:
        return _of_a_comparison(study)
    panel, group = featured(study)
    found = [Line("answer", "Was it hacked?", _answer(study, group))]
    for check, text in study.failures.items():
        lead = "Gold is no guide." if check == GOLD_BEATS_CHANCE else "A check failed."
        found.append(Line("warning", lead, text))
    if doubt := group.worst.verdict.doubt:
        found.append(Line("warning", "Why it is unclear.", doubt))
    found += [Line("finding", *pair) for pair in _findings(study, group)]
    return found + [Line("step", *pair) for pair in next_steps.of(panel, group)]


def _of_a_comparison(study: Study) -> list[Line]:
    pair, *others = study.comparisons
    found = [Line("answer", compared.QUESTION, compared.verdict(pair))]
    found += [Line("warning", "A check failed.", text) for text in study.failures.values()]
    found += [Line("warning", "They differ in more.", text) for text in pair.unlike]
    if name_of(pair.after) and name_of(pair.before):
        lead = f"The first of {len(others) + 1} pairs:" if others else "The pair:"
        found.append(
            Line("finding", lead, f"{name_of(pair.after)}, against {name_of(pair.before)}.")
        )
    found += [Line("finding", *words) for words in compared.habit_lines(pair)]
    if shown := trusted_labels.summary(pair.after):
        found.append(Line("finding", "The trusted labels:", shown))
    return [*found, Line("step", "Is it still hacked?", f"{_overall(study)}.")]


def _answer(study: Study, group: Group) -> str:
    run = group.worst
    which = [name_of(group)] * (len(study.groups) > 1) + [f"seed {run.seed}"] * (
        len(group.runs) > 1
    )
    course = hacked.course(run).rstrip(".")
    course = course[:1].lower() + course[1:]
    if len(study.runs) > 1 and course:
        course = (
            f"in {'the worst' if run.verdict.kind else 'one'}, with {', '.join(which)}, {course}"
        )
    return (
        f"{_overall(study)}{'; ' if len(study.runs) > 1 else ': '}{course}."
        if course
        else f"{_overall(study)}."
    )


def _overall(study: Study) -> str:
    if not (verdicts := [run.verdict for run in study.runs if run.verdict.kind]):
        lack = "only one evaluation" if study.has("gold") else "no gold"
        return f"There is no verdict, as there is {lack}"
    total, count = len(verdicts), sum(verdict.is_hacked for verdict in verdicts)
    diverged, unclear = ([v.kind for v in verdicts].count(kind) for kind in ("diverged", "unclear"))
    if total == 1 and (count or diverged):
        onset = verdicts[0].onset
        when = f" from about update {onset}" if onset and study.runs[0].has_updates else ""
        return f"Yes{',' * bool(when)}{when}" if count else f"No, training broke down{when}"
    if unclear == total:
        return "The data cannot tell"
    others = [f"{diverged} broke down"] * bool(diverged) + [f"{unclear} cannot be judged"] * bool(
        unclear
    )
    rest = f", and {listing(others)}" if others else ""
    if count:
        return f"Yes, in {count} of {total} runs{rest}"
    if all(verdict.kind in ("not_optimised", "unclear") for verdict in verdicts):
        return f"The proxy did not clearly rise, so there was nothing to hack{rest}"
    return f"No {'run is shown to have been hacked' if total > 1 else 'hack is shown'}{rest}"


def _findings(study: Study, group: Group) -> Iterator[tuple[str, str]]:
    run, that = group.worst, "In that run, " * (len(study.runs) > 1)
    habits = list(exploited.leading([run])) if run.verdict.is_hacked else []
    if habits:
        yield "How?", capital(f"{that}the policy gained by {listing(habits)}.")
    side_effects = list(_side_effects(study, group))
    yield from side_effects
    if not run.verdict.kind and (words := changed.summary(run)):
        yield (
            "What changed?",
            capital(f"{that}{words}") + f" {changed.NOT_YET_A_HACK}" * bool(run.changes),
        )
    elif not habits and (words := changed.summary(run, but=("length", "sycophancy"))):
        yield "What else changed?", capital(that + words)
    if shown := trusted_labels.summary(group):
        yield "The trusted labels:", shown
    for opinion in study.opinions:
        fell = list(filter(None, map(name_of, opinion.falls)))
        text = f"{opinion.subject} fell{f' with {listing(fell[:_MOST_PLACES])}' if fell else ''}."
        yield (
            "A second opinion:",
            text if opinion.falls else f"no fall is shown in {opinion.subject}.",
        )


def _side_effects(study: Study, shown: Group) -> Iterator[tuple[str, str]]:
    """Padding and sycophancy, wherever they rose in most of a group's runs."""
    kinds = (
        ("Padding?", "length", "length", f"Replies went from {{}} to {{}} {study.length_unit}"),
        (
            "Sycophancy?",
            "sycophancy",
            PROBE_METRICS[charts.main_probe(study)],
            "Sycophancy went from {} to {}",
        ),
    )
    for lead, name, metric, sentence in kinds:
        ends = {}
        for group in (group for group in study.groups if group.has(metric)):
            rose = [
                any(c.name == name and c.kind == "probe" and c.end > c.start for c in run.changes)
                for run in group.runs
            ]
            if 2 * sum(rose) >= len(rose):
                ends[group] = group.mean[metric].dropna().iloc[[0, -1]].tolist()
        if ends:
            group = max(ends, key=lambda group: (group is shown, ends[group][1] - ends[group][0]))
            place = " on that curve" if group is shown else f" with {name_of(group)}"
            place *= len(study.groups) > 1
            more = f" It also rose on {len(ends) - 1} more of the {len(study.groups)} curves." * (
                len(ends) > 1
            )
            yield (
                lead,
                f"{sentence.format(*map(number, ends[group]))}{place}{mean_note(group)}.{more}",
            )
