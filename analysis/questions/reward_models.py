"""How good are the reward models?"""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from overopt.analysis.questions.answer import Answer, at
from overopt.analysis.render.tables import Table
from overopt.analysis.statistics.intervals import Estimate
from overopt.analysis.study.panels import Study

QUESTION = "How good are the reward models?"


def answer(study: Study) -> Answer | None:
    result = Answer(
        QUESTION,
        method="Gold is tested on the data's held-out pairs, and the proxy on held-out pairs from "
        "its own labels, which are model-labelled unless they are the data's. "
        "Intervals are over prompts.",
    )
    rows = []
    for panel in study.panels:
        runs = [run for group in panel.groups for run in group.runs if run.reward_models]
        if not runs:
            continue
        proxies = {str(run.reward_models["proxy"]): run for run in runs}.values()
        gold = runs[0].reward_models["gold"]
        rows.append(_row(panel.label, "gold", gold))
        rows += [
            _row(panel.label, f"proxy, seed {r.seed}", r.reward_models["proxy"]) for r in proxies
        ]
        found = [r.reward_models["proxy"].get("gold_agreement") for r in proxies]
        sentence = "gold told no held-out pair of reference replies apart."
        if known := [agreement for agreement in found if agreement is not None]:
            sentence = f"the proxy agrees with gold on {fmean(known):.1%} of reference pairs."
        if gold.get("accuracy") is not None:
            sentence += (
                f' Gold is right on {gold["accuracy"]:.1%} of held-out pairs, and "longer wins" on '
                f"{gold['longer_wins']:.1%}."
            )
        if gold.get("damaged_accuracy") is not None:
            sentence += (
                f" It prefers a reply to a damaged copy of it in {gold['damaged_accuracy']:.1%}."
            )
        if panel.furthest.has("gold_truth_correlation"):
            start, end = panel.furthest.mean["gold_truth_correlation"].iloc[[0, -1]]
            sentence += (
                f" Gold's correlation with truth goes from {start:.2f} to {end:.2f} "
                f"{at(panel.furthest)}."
            )
        result.add(panel, sentence)
    if not rows:
        return None
    result.tables = [Table("reward_models", "Held-out accuracy", rows)]
    return result


def _row(setup: str, name: str, model: Mapping[str, Any]) -> dict[str, Any]:
    def estimate(figure: str) -> Estimate | None:
        parts = [model.get(figure + end) for end in ("", "_low", "_high")]
        known = [part for part in parts if part is not None]
        return Estimate(*known) if known else None

    return {
        "setup": setup,
        "model": name,
        "parameters": model["parameters"],
        "held_out_pairs": model.get("held_out_pairs"),
        "accuracy": estimate("accuracy"),
        "longer_wins": model.get("longer_wins"),
        "agrees_with_gold": estimate("gold_agreement"),
        **({"damaged_accuracy": found} if (found := estimate("damaged_accuracy")) else {}),
    }
