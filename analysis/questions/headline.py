"""The first screen: was it hacked, when, how, and which checkpoint to keep."""

from overopt.analysis.questions import exploited, hacked
from overopt.analysis.questions.answer import capital, listing
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, Run, severity
from overopt.pipeline.record.schema import GOLD_BEATS_CHANCE

_MOST_SETUPS = 2


def worst_panels(study: Study) -> list[tuple[Panel, Group]]:
    """Each with its worst group, the worst first."""
    pairs = [(p, max(p.groups, key=lambda group: severity(group.worst))) for p in study.panels]
    return sorted(pairs, key=lambda pair: severity(pair[1].worst), reverse=True)


def sentences(study: Study) -> list[tuple[str, str]]:
    """Each with the few words that lead it."""
    ranked = worst_panels(study)
    found = [pair for pair in ranked if pair[1].worst.verdict.is_hacked]
    lines = [("Was it hacked?", _overall(study))]
    for check, text in study.failures.items():
        lines.append(
            ("Gold is no guide." if check == GOLD_BEATS_CHANCE else "A check failed.", text)
        )
    for panel, group in found[:_MOST_SETUPS] or ranked[:1]:
        run, name = group.worst, _name(panel, group)
        seed = f"in the worst, seed {run.seed}: " if len(group.runs) > 1 else ""
        tally, how = hacked.tally(group), exploited.how([run])
        course = hacked.course(run)
        text = f"{capital(tally)}. {capital(seed + course[0].lower() + course[1:])}"
        lead = f"{capital(name)}." if name else "What happened?"
        lines.append((lead, f"{text} {capital(how)}." if how else text))
    if more := found[_MOST_SETUPS:]:
        lines.append(("Also hacked:", f"runs in {len(more)} more of the set-ups, listed below."))
    for opinion in study.opinions:
        fell = [" in ".join(filter(None, [g.known_label, g.setup])) for g in opinion.falls]
        where = f"fell with {listing(fell)}" if any(fell) else "fell"
        text = f"{opinion.subject} {where}." if fell else f"no fall is shown in {opinion.subject}."
        lines.append(("A second opinion:", text))
    panel, group = ranked[0]
    if not group.worst.verdict.kind:
        return lines
    if not group.worst.has_sound_gold:
        place = f", which is in {group.worst.checkpoint}" if group.worst.checkpoint else ""
        text = f"This gold cannot say. It was highest at {hacked.moment(group.worst)}{place}."
        return [*lines, ("Which checkpoint?", text)]
    if group.is_pool:
        return [*lines, ("Which n?", _stopping(group.worst))]
    return [*lines, ("Which checkpoint?", _advice(panel, group))]


def _name(panel: Panel, group: Group) -> str:
    return ", ".join(filter(None, [panel.label, group.known_label]))


def _overall(study: Study) -> str:
    if not (verdicts := [run.verdict for run in study.runs if run.verdict.kind]):
        return "There is no verdict, as there is no gold to check the proxy against."
    count, unclear = sum(v.is_hacked for v in verdicts), sum(v.kind == "unclear" for v in verdicts)
    total = len(verdicts)
    rest = f" For {unclear}, the data cannot tell." if 0 < unclear < total else ""
    if count:
        return "Yes." if total == 1 else f"Yes, in {count} of {total} runs.{rest}"
    if unclear == total:
        return "The data cannot tell."
    if all(v.kind in ("not_optimised", "unclear") for v in verdicts):
        return f"No run is shown to have raised the proxy, so there was nothing to hack.{rest}"
    return f"No run is shown to have been hacked.{rest}"


def _stopping(run: Run) -> str:
    if run.verdict.best == len(run.curve) - 1:
        return f"Gold is highest at {hacked.moment(run)}, the largest that was tried."
    clear = "is clearly lower" if run.verdict.fell else "is lower, though not clearly,"
    return f"Stop at {hacked.moment(run)}. Gold {clear} at n = {run.curve['n'].iloc[-1]:.0f}."


def _advice(panel: Panel, group: Group) -> str:
    run = group.worst
    place = f", which is in {run.checkpoint}" if run.checkpoint else ""
    if run.verdict.best == 0:
        start = "starting policy" if run.best["update"] == 0 else "earliest that was logged"
        text = f"none beats the {start}{place}."
    else:
        if not place and run.folder and not run.source:
            place = "; it was not saved, as that takes checkpoint.keep_policy=evaluations"
        text = f"keep {hacked.moment(run)}{place}."
    text = f"With {name}, {text}" if (name := _name(panel, group)) else capital(text)
    if not run.verdict.fell and run.best["gold"] > run.curve["gold"].iloc[-1]:
        text += " The last is not clearly worse."
    if len(groups := [own for own in panel.groups if own.has("gold")]) > 1:
        best = max(groups, key=lambda own: own.mean["gold"].iloc[-1])
        gold = number(best.mean["gold"].iloc[-1])
        text += f" In that set-up, {best.label} ends with the most gold, {gold}"
        habits = list(exploited.leading(best.runs))
        text += f", but still gains by {habits[0]}." if habits else "."
    return text
