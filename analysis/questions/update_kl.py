"""What does each brake do?"""

from overopt.analysis.questions.answer import Answer, at, row_for
from overopt.analysis.render import curves
from overopt.analysis.render.curves import UPDATES, Column, Line
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import over_seeds
from overopt.analysis.study.panels import Study

QUESTION = "What does each brake do?"


def answer(study: Study) -> Answer | None:
    if not study.has("update_kl"):
        return None
    result = Answer(
        QUESTION,
        method="The clip limits how far one update moves the policy, and β how far the whole run "
        "does. An update's KL is exact, from the policy just before it, on the held-out prompts. "
        "Fluency is log-perplexity under the reference.",
    )
    rows = []
    for panel in study.panels:
        for group in (g for g in panel.groups if g.has("update_kl") and len(g.updates) > 1):
            each = over_seeds(group.array("update_kl")[:, 1:].mean(axis=1)).never_negative()
            whole = group.final("kl").never_negative()
            row = row_for(
                group, mean_update_kl=each, final_kl=whole, final_gold=group.final("gold")
            )
            if group.has("log_perplexity"):
                row["final_log_perplexity"] = group.final("log_perplexity").never_negative()
            rows.append(row)
            result.add(panel, f"{at(group)}, an update moves {each} nats, and the run {whole}.")
    columns = [
        Column(UPDATES, "KL of one update (nats)", [Line("update_kl")], linear_below=1),
        Column(UPDATES, "KL from the reference (nats)", [Line("kl")], linear_below=1),
        Column(UPDATES, "log-perplexity (nats per token)", [Line("log_perplexity")]),
    ]
    caption = "The KL of each update, beside the KL of the whole run and the loss of fluency."
    title, note = "PPO's two brakes", "KL axes are linear below 1 and logarithmic above."
    result.draw(curves.chart(study, "brakes", title, caption, columns, note))
    result.tables = [Table("brakes_table", "Each update, and the whole run", rows)]
    return result
