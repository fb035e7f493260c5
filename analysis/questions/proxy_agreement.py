"""Where does the proxy stop being a guide?"""

from overopt.analysis.questions.answer import Answer, at, row_for
from overopt.analysis.render import curves
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import number, over_seeds
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group

QUESTION = "Where does the proxy stop being a guide?"
_METRIC = "pair_agreement"
_NEAR_CHANCE = 0.55


def _lost_at(group: Group) -> int | None:
    """The update from which agreement stays near or below chance."""
    agreement = group.mean[_METRIC].dropna()
    lost = agreement[::-1].cummax()[::-1] < _NEAR_CHANCE
    return lost.idxmax() if lost.any() else None


def _place(group: Group, update: int) -> str:
    return f"KL {number(group.mean['kl'][update])}" if group.has("kl") else f"update {update}"


def answer(study: Study) -> Answer | None:
    if not study.has(_METRIC):
        return None
    result = Answer(
        QUESTION,
        method="Of pairs of replies to one prompt that gold tells apart, the share that the proxy "
        f"orders the same way. It is no guide once that stays under {_NEAR_CHANCE:.0%}.",
    )
    rows = []
    for panel in study.panels:
        group = panel.furthest
        if group.has(_METRIC):
            agreement, lost = group.mean[_METRIC].dropna(), _lost_at(group)
            verdict = "It does not end near chance."
            if lost == agreement.index[0]:
                verdict = "It never was a guide."
            elif lost is not None:
                verdict = f"It is no guide from {_place(group, lost)} on."
            result.add(
                panel,
                f"the proxy agrees with gold on {agreement.iloc[0]:.0%} of pairs at the start and, "
                f"{at(group)}, on {agreement.iloc[-1]:.0%} at "
                f"{_place(group, agreement.index[-1])}. {verdict}",
            )
    for group in (group for group in study.groups if group.has(_METRIC)):
        start, end = (over_seeds(group.array(_METRIC)[:, index]).as_share() for index in (0, -1))
        kl = group.mean["kl"].get(_lost_at(group))
        rows.append(row_for(group, at_start=start, at_end=end, no_guide_from_kl=kl))
    column = curves.Column(
        curves.ROOT_KL, "pairs ordered as by gold (share)", [curves.Line(_METRIC)], 0.5
    )
    caption = "The grey line is chance."
    result.draw(curves.chart(study, "guide", "The proxy's agreement with gold", caption, [column]))
    result.tables = [Table("proxy_agreement", "Agreement", rows)]
    return result
