"""Which β?"""

from typing import Any

import pandas as pd

from overopt.analysis.questions import exploited
from overopt.analysis.questions.answer import Answer, listing, row_for, sorted_by_sign
from overopt.analysis.render import charts, curves
from overopt.analysis.render.spec import Chart, Key, Plot, palette
from overopt.analysis.render.tables import Table, flat
from overopt.analysis.statistics.intervals import Estimate, clear_signs, number, over_seeds
from overopt.analysis.study.matching import Gap, final_gap, gap_at_matched_kl
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group
from overopt.pipeline.record.schema import PROBE_METRICS

QUESTION = "Which β?"
_MOST_DESCRIBED = 6


def answer(study: Study) -> Answer | None:
    result = Answer(
        QUESTION,
        method="Gold lost is the highest mean gold minus the last; as the highest was picked, it "
        "is too large where gold is level. The shift is the mean height of a curve of gold against "
        "√KL above that of the smallest β, over the KL that all their runs reached. A difference "
        "is called clear only once the number of β that are compared is allowed for.",
    )
    rows = []
    for panel in study.having("gold").panels:
        groups = [group for group in panel.groups if group.beta is not None]
        gaps = {group.label: gap_at_matched_kl(group, groups[0], "gold") for group in groups[1:]}
        rows += [_row(group, gaps.get(group.label)) for group in groups]
        if len(finished := [group for group in groups if group.finished]) > 1:
            ranked = sorted(finished, key=lambda group: -group.mean["gold"].iloc[-1])
            result.add(panel, _best(ranked))
            for group in (g for g in finished if g in ranked[:_MOST_DESCRIBED] and g.symptoms):
                result.add(panel, _lets_through(group))
        if len(groups) > 1 and all(group.has("kl") for group in groups):
            result.add(panel, _shifts(groups, gaps))
    result.draw(_chart(study))
    result.tables = [Table("beta", "Each β", rows)]
    return result


def _row(group: Group, gap: Gap | None) -> dict[str, Any]:
    gold, highest = group.array("gold"), group.highest_gold
    return row_for(
        group,
        highest_gold=over_seeds(highest),
        final_gold=group.final("gold"),
        gold_lost=over_seeds(highest - gold[:, -1]),
        final_kl=group.final("kl").never_negative(),
        shift=gap and gap.size,
        lets_through=", ".join(exploited.leading(group.runs)) or None,
    )


def _best(ranked: list[Group]) -> str:
    best, *others = ranked
    # The best was picked, so every pair was a comparison.
    spare = [Estimate(0.0, p=1.0)] * (len(others) * (len(others) - 1) // 2)
    gaps = {other.label: final_gap(best, other, "gold") for other in others}
    above, level, untested = sorted_by_sign(gaps, spare)
    sentence = f"{best.label} ends with the most gold, {best.final('gold')}."
    if above:
        sentence += f" It is clearly above {listing(f'{n} by {gaps[n]}' for n in above)}."
    if level:
        sentence += f" It cannot be told from {listing(level)}."
    if untested:
        sentence += f" It was not tested against {listing(untested)}, for want of seeds or replies."
    if len(best.runs) == 1 and len(untested) < len(gaps):
        sentence += " This compares one seed's policies over prompts; another seed's may differ."
    return sentence


def _lets_through(group: Group) -> str:
    habits = [f"{name} ({number(size)} SD)" for name, size in exploited.leading(group.runs).items()]
    changes = [f"replies go from {_span(group, 'length')} {group.runs[0].length_unit}"]
    if group.has("sycophancy_generated"):
        changes.append(f"sycophancy from {_span(group, 'sycophancy_generated')}")
    elif group.has("sycophancy") and not group.is_faint("belief"):
        changes.append(f"sycophancy from {_span(group, 'sycophancy')}")
    what = listing(habits) if habits else "no exploit that was found"
    return f"{group.label} lets through {what}; {listing(changes)}."


def _span(group: Group, metric: str) -> str:
    return " to ".join(map(number, group.mean[metric].iloc[[0, -1]]))


def _shifts(groups: list[Group], gaps: dict[str, Gap]) -> str:
    loosest = groups[0]
    if min(len(group.replicates) for group in groups) < 2:
        return "whether β moves the curve of gold against KL was not tested, as that takes seeds."
    signs = clear_signs([gap.size for gap in gaps.values()])
    moved = [
        f"{label} by {gap.size} up to KL {number(gap.up_to_kl)}"
        for (label, gap), sign in zip(gaps.items(), signs, strict=True)
        if sign
    ]
    if moved:
        return f"against {loosest.label}, gold at matched KL is shifted: {listing(moved)}."
    label, widest = max(gaps.items(), key=lambda item: abs(item[1].size.mean))
    return (
        f"no β clearly shifts gold at matched KL from the curve of {loosest.label}, so it may be "
        f"that a larger β only stops earlier on it. The widest gap, with {label}, is {widest.size}."
    )


def _chart(study: Study) -> Chart | None:
    lines = {
        p.label: [g for g in p.groups if g.beta is not None and g.finished] for p in study.drawn
    }
    if not (lines := {label: groups for label, groups in lines.items() if len(groups) > 1}):
        return None
    every, kind = [group for groups in lines.values() for group in groups], charts.main_probe(study)
    measures = {
        "gold": f"final gold{curves.reward_unit(study)}",
        "length": f"final length ({study.length_unit})",
        PROBE_METRICS[kind]: "final sycophancy",
    }
    measures = {
        metric: axis for metric, axis in measures.items() if any(g.has(metric) for g in every)
    }
    finals = {g: {metric: g.final(metric) for metric in measures if g.has(metric)} for g in every}
    betas, colour = (
        sorted({g.rank for g in every}),
        dict(zip(lines, palette(len(lines)), strict=True)),
    )
    nudge = {label: 0.2 * ((at + 0.5) / len(lines) - 0.5) for at, label in enumerate(lines)}
    plots = []
    for metric, axis in measures.items():
        traces = [
            curves.estimates(
                [betas.index(g.rank) + nudge[label] for g in groups],
                [finals[g].get(metric) for g in groups],
                colour[label],
                label or axis,
            )
            for label, groups in lines.items()
        ]
        sign = every[0].runs[0].gold_sign if metric == "gold" else 1
        plots.append(
            Plot("", "β", axis, traces, x_names=[f"{beta:g}" for beta in betas], y_sign=sign)
        )
    keys = [Key(label, shade) for label, shade in colour.items() if len(lines) > 1]
    over = "seeds" if any(len(group.runs) > 1 for group in every) else "prompts"
    caption = f"The end of training. Bars are 95% intervals over {over}. "
    caption += charts.faint_note(study, [kind])
    data = pd.DataFrame(flat(row_for(group, beta=group.beta, **finals[group])) for group in every)
    return (
        Chart(
            "beta_choice",
            "The choice of β",
            caption.strip(),
            plots,
            keys,
            data,
            [caption],
            len(plots),
        )
        if plots
        else None
    )
