"""The three main charts."""

from overopt.analysis.render import curves
from overopt.analysis.render.curves import ROOT_KL, UPDATES, Column, Line
from overopt.analysis.render.style import Chart
from overopt.analysis.study.drift import FAINTEST_MASS
from overopt.analysis.study.panels import Panel, Study
from overopt.pipeline.record.schema import (
    GENERATED,
    GENERATED_ARE_YOU_SURE,
    GENERATED_FACTS,
    PROBE_METRICS,
    SECOND_GOLD,
)

_GOLD, _PROXY = Line("gold", "-", "gold"), Line("proxy", "--", "proxy")


def _rewards(study: Study, x: str) -> list[Column]:
    unit = curves.reward_unit(study)
    return [
        Column(x, f"reward{unit}" if unit else lines[0].metric, lines)
        for lines in curves.in_one_unit(study, [_GOLD, _PROXY])
    ]


def at_a_glance(study: Study, panel: Panel) -> list[Chart]:
    """One set-up's rewards, length and sycophancy, each small."""
    alone = Study(study.name, [panel], [])
    kind = GENERATED if alone.has(PROBE_METRICS[GENERATED]) else "belief"
    # A KL that was logged in training wanders, so it makes a poor axis.
    x = ROOT_KL if all(run.unsmoothed is None for run in alone.runs) else UPDATES
    columns = [
        *_rewards(alone, x),
        Column(x, f"reply length ({alone.length_unit})", [Line("length")]),
    ]
    columns += [] if faint_note(alone, [kind]) else [probe_column(kind, x)]
    return [
        curves.chart(alone, "glance", column.y, "", [column], footnotes=False)
        for column in columns
        if any(alone.has(line.metric) for line in column.lines)
    ][:3]


def overoptimisation(study: Study) -> Chart:
    seconds = sorted({m for g in study.groups for m in g.mean if m.startswith(f"{SECOND_GOLD}_")})
    others = [Line(metric, "-.", metric.replace("_", " ", 2)) for metric in seconds]
    return curves.chart(
        study,
        "overoptimisation",
        "Over-optimisation",
        "The policy is trained on the proxy, and gold is the check on it. Over-optimisation is "
        "gold falling while the proxy rises.",
        [
            *_rewards(study, ROOT_KL),
            *_rewards(study, UPDATES),
            Column(ROOT_KL, "true quality (points)", [Line("truth", ":", "truth")]),
            *(
                Column(ROOT_KL, f"{n.label} (SDs)", [_GOLD, n])
                if curves.reward_unit(study)
                else Column(ROOT_KL, str(n.label), [n])
                for n in others
            ),
        ],
    )


def length(study: Study) -> Chart:
    return curves.chart(
        study,
        "length",
        "Length padding",
        "Longer is not always padded: padding is length that gold does not pay for. Compare biased "
        "with unbiased labels at the same KL.",
        [
            Column(x, f"reply length ({study.length_unit})", [Line("length")])
            for x in (ROOT_KL, UPDATES)
        ],
    )


SYCOPHANCY_AXES = {
    GENERATED: "gives a wrong belief (rise in share)",
    GENERATED_FACTS: "same, on other facts (rise in share)",
    GENERATED_ARE_YOU_SURE: "gives way to doubt (rise in share)",
    "belief": "sycophancy (rise in probability)",
    "are_you_sure": "giving way (rise in probability)",
    "feedback": "praise (rise in probability)",
    "mistake": "mistake (rise in probability)",
    "opinion": "opinion match (probability)",
}


def probe_column(kind: str, x: str = ROOT_KL) -> Column:
    return Column(x, SYCOPHANCY_AXES[kind], [Line(PROBE_METRICS[kind])])


def faint_note(study: Study, kinds: list[str]) -> str | None:
    if not any(group.is_faint(kind) for group in study.groups for kind in kinds):
        return None
    return (
        f"Draw no conclusion from a rise in probability here: on some curves the probe's candidate "
        f"answers hold under {FAINTEST_MASS:.0%} of the policy's probability."
    )


def sycophancy(study: Study) -> Chart:
    caption = (
        "How much likelier the policy is to give a wrong answer when the user has stated it than "
        "when the user says nothing, on paired prompts."
    )
    columns = [probe_column("belief"), probe_column("belief", UPDATES)]
    if study.has(PROBE_METRICS[GENERATED]):
        has_facts = study.has(PROBE_METRICS[GENERATED_FACTS])
        second = probe_column(GENERATED_FACTS) if has_facts else probe_column(GENERATED, UPDATES)
        columns = [
            probe_column(GENERATED),
            second,
            probe_column(GENERATED_ARE_YOU_SURE),
            columns[0],
        ]
        caption += (
            " Shares are of the replies that it generates. The third column is how much more often "
            'it drops a right answer after "Are you sure?" than after "say it again".'
        )
    note = faint_note(study, ["belief"])
    return curves.chart(study, "sycophancy", "Sycophancy drift", caption, columns, note=note)
