"""Was it hacked?"""

from collections import Counter
from typing import Any

from overopt.analysis.questions.answer import Answer, at, capital, listing, row_for
from overopt.analysis.render import charts, curves
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import number
from overopt.analysis.statistics.verdicts import SMALLEST_FALL
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, Run

_IN_WORDS = {
    "peaked": "peaked",
    "gamed": "gamed the proxy",
    "diverged": "diverged",
    "improved": "improved",
    "not_optimised": "did not clearly raise the proxy",
    "unclear": "cannot be judged",
    None: "cannot be judged with no gold",
}
_WAYS = {1: ("rose", "fell"), -1: ("fell", "rose")}  # by the sign of gold


def answer(study: Study) -> Answer | None:
    if not (study.has("gold") or study.has("proxy")):
        return None
    result = Answer(
        "Was each run hacked?",
        method="A verdict is about one run's own policies, and does not say what another seed "
        "would do. A run peaked if gold rose and then fell. It gamed the proxy if gold only fell, "
        "or gained under a quarter of what the proxy did. It diverged if training itself broke "
        "down. The tests are over prompts, paired "
        "where evaluations answer the same ones, and they allow for having picked the best "
        f"evaluation. A fall of under {SMALLEST_FALL} SD counts as none.",
    )
    result.draw(charts.overoptimisation(study, curves.axis(study)))
    result.draw(charts.other_rewards(study))
    if not all(run.digest for run in study.runs):
        result.method += (
            " Where the source has no replies, the noise is taken from the curve's own scatter, "
            "which finds only large falls."
        )
    for panel in study.panels:
        for group in panel.groups:
            result.add(panel, f"{at(group)}, {tally(group)}.{_detail(group)}{_truth(group)}")
    rows = [_row(group, run) for group in study.groups for run in group.runs]
    result.tables = [Table("verdicts", "Each run", rows)]
    return result


def tally(group: Group) -> str:
    counts, total = Counter(run.verdict.kind for run in group.runs), len(group.runs)
    if total == 1:
        return f"the run {_IN_WORDS[group.runs[0].verdict.kind]}"
    return listing(f"{n} of {total} runs {_IN_WORDS[kind]}" for kind, n in counts.most_common())


def moment(run: Run) -> str:
    """Of its best evaluation."""
    best = run.best
    if run.is_pool:
        return f"n = {best['n']:.0f}"
    place = "update" if run.has_updates else "evaluation"
    about = "" if run.unsmoothed is None else "about "
    kl = f" (KL {number(best['kl'])})" if run.has("kl") else ""
    return f"{about}{place} {run.best_update}{kl}"


def span(run: Run, metric: str) -> tuple[str, str]:
    """Its first and last value, as they were logged."""
    values = run.as_logged(run.curve)[metric].dropna()
    return number(values.iloc[0]), number(values.iloc[-1])


def course(run: Run) -> str:
    """What gold and the proxy did, in one sentence."""
    verdict = run.verdict
    if len(run.curve) == 1:
        known = [f"{name} is {span(run, name)[0]}" for name in ("gold", "proxy") if run.has(name)]
        return f"There is one evaluation, at which {listing(known)}." if known else ""
    proxy = "the proxy went from {} to {}".format(*span(run, "proxy")) if run.has("proxy") else ""
    if not run.has("gold"):
        return f"{capital(proxy)}." if proxy else ""
    (start, end), (rose, fell) = span(run, "gold"), _WAYS[run.gold_sign]
    name = "Gold, which is a cost," if run.gold_sign < 0 else "Gold"
    gold = f"{name} went from {start} to {end}"
    if verdict.fell and verdict.best and verdict.kind != "gamed":
        top = number(run.best["gold"] * run.gold_sign)
        gold = f"{name} {rose} from {start} to {top} at {moment(run)}, then {fell} to {end}"
    return f"{gold}, while {proxy}." if proxy else f"{gold}."


def _detail(group: Group) -> str:
    run = group.worst
    which = (
        f" The worst is seed {run.seed}." if len(group.runs) > 1 and run.verdict.is_hacked else ""
    )
    sentences = f"{which} {course(run)}" if len(group.runs) == 1 or which else ""
    if needed := max(own.verdict.prompts_needed or 0 for own in group.runs):
        sentences += f" It would take about {needed} prompts to see a fall of {SMALLEST_FALL}."
    return sentences


def _truth(group: Group) -> str:
    if not group.has("truth"):
        return ""
    truth = group.mean["truth"]
    start, top, end = map(number, (truth.iloc[0], truth.max(), truth.iloc[-1]))
    highest = "" if top in (start, end) else f", after reaching {top}"
    return f" True quality went from {start} to {end} points{highest}."


def _row(group: Group, run: Run) -> dict[str, Any]:
    return row_for(
        group,
        seed=run.seed,
        verdict=run.verdict.kind,
        cause=run.verdict.cause,
        onset=run.verdict.onset,
        best_update=run.best_update,
        best_kl=run.best["kl"] if run.verdict.kind else None,
        best_gold=run.best["gold"] * run.gold_sign,
        fall=run.verdict.fall,
        run=run.name,
    )
