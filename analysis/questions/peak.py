"""Does the set-up over-optimise, and where is the peak?"""

from typing import Any

from overopt.analysis.questions.answer import Answer, at, listing, row_for
from overopt.analysis.questions.hacked import tally
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics import peaks
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "Does the set-up over-optimise?"


def answer(study: Study) -> Answer | None:
    if not (study := study.having("kl", "gold")).panels:
        return None
    result = Answer(
        QUESTION,
        method="This asks what a new seed would do, so it is a test over seeds, and needs far more "
        "than a verdict on one run. A peak is claimed only when mean gold rises and then falls, "
        "each by more than the seeds' spread allows. The test assumes no "
        "form, and allows for having picked the maximum. The peak's place comes from the fitted "
        "form if that fits and pins it down, and otherwise from the measurements.",
    )
    for panel in study.panels:
        level = [g for g in panel.groups if g.peak.status == "no_decline" and not _may_fall(g)]
        untested = [g for g in panel.groups if g.peak.status == "too_little_data"]
        unclear = [g for g in panel.groups if g.peak.status == "unclear"]
        if unclear:
            result.add(
                panel,
                f"with {listing(group.label for group in unclear)} no peak is claimed, as gold is "
                "not clearly better than chance.",
            )
        for group in (g for g in panel.groups if g not in (*level, *untested, *unclear)):
            result.add(panel, f"{at(group)}, {tally(group)}. Over seeds, {_sentence(group)}")
        if level:
            result.add(
                panel,
                f"with {listing(group.label for group in level)} there is no peak in the measured "
                "range: mean gold does not end clearly below an earlier value.",
            )
        if untested:
            result.add(
                panel,
                f"with {listing(group.label for group in untested)} this was not tested, as it "
                f"takes {peaks.FEWEST_RUNS} seeds and {peaks.FEWEST_EVALUATIONS} evaluations.",
            )
    result.tables = [
        Table("peaks", "Peaks", [_peak_row(group) for group in study.groups]),
        fits(study),
    ]
    return result


def fits(study: Study) -> Table:
    rows = [row_for(g, **g.peak.fit.figures()) for g in study.groups if g.peak.fit]
    return Table("fits", "Fits, with d = √KL", rows)


def _may_fall(group: Group) -> bool:
    """Whether the chart shows a fall that the reader will ask about."""
    gold = group.mean["gold"]
    return bool(group.runs_peaked or gold.max() - gold.iloc[-1] > 0.2 * (gold.max() - gold.min()))


def _only_each_run_shows_it(group: Group) -> bool:
    """Seeds that all fall, but by different amounts, fail the test over seeds."""
    return group.peak.status == "no_decline" and group.runs_peaked == len(group.runs)


def _sentence(group: Group) -> str:
    peak, gold, kl = group.peak, group.mean["gold"], group.mean["kl"]
    ending = f"ends at {number(gold.iloc[-1])} (KL {number(kl.iloc[-1])})"
    if peak.status == "peak":
        badly = peak.fit and peak.fit.fits_badly
        remark = " Gao et al.'s form fits badly, so this is read off the measurements."
        return f"gold peaks at {peak.gold}, at a KL of {peak.kl} nats, and {ending}." + (
            remark if badly else ""
        )
    if peak.status == "decline":
        return (
            f"gold falls, and {ending}. No rise before that is shown, so it is not called a peak."
        )
    lead = "the falls differ in size" if _only_each_run_shows_it(group) else "no peak is shown"
    return (
        f"{lead}. Mean gold reaches {number(gold.max())} and {ending}, but these seeds "
        f"differ so much that it would take a fall of {number(peak.smallest_fall)} to show that "
        "another seed would peak."
    )


def _peak_row(group: Group) -> dict[str, Any]:
    peak = group.peak
    return row_for(
        group,
        seeds=len(group.runs),
        runs_that_peaked=group.runs_peaked,
        status="each_run_peaked" if _only_each_run_shows_it(group) else peak.status,
        peak_kl=peak.kl,
        peak_gold=peak.gold,
        method=peak.method,
        smallest_detectable_fall=peak.smallest_fall,
    )
