"""What a run's record says of its footing, its policies and its cut texts reaches the report."""

import json

import numpy as np
import pandas as pd
import pytest

from overopt.analysis.report import write_report
from overopt.analysis.sources.folder import run_from
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.assembling import assemble
from overopt.analysis.study.caveats import caveats
from overopt.pipeline.record import schema

pytestmark = pytest.mark.usefixtures("quick_charts")
HUMP = [0, 0.8, 1, 0.7, 0.2, -0.5]
NOTE = "Only 9 of 10 pairs were used."


def responses(gold):
    def table(update):
        rng = np.random.default_rng(update)
        return {
            "prompt_id": np.arange(40) // 2,
            "sample_id": np.arange(40) % 2,
            "prompt": [f"Question {row // 2}?" for row in range(40)],
            "text": [f"Reply {update} {row}." for row in range(40)],
            "tokens": [3] * 40,
            "proxy": update + rng.normal(0, 0.1, 40),
            "gold": gold[update] + rng.normal(0, 0.1, 40),
        }

    return table


def describe(run, **details):
    schema.write_json(run / schema.RUN_FILE, schema.read_description(run) | details)


def check(name, holds, figure=0.5):
    return {"name": name, "holds": holds, "figure": figure, "text": f"{name} gave {figure}."}


def report(write_run):
    page, _ = write_report(load_study([str(write_run.study)]), write_run.study / "report")
    summary = json.loads((page.parent / "summary.json").read_text())
    return summary, " ".join(line["text"] for line in summary["headline"]), page.read_text()


@pytest.mark.parametrize("gold_holds", [True, False])
def test_only_a_gold_at_chance_takes_the_verdicts_away(write_run, gold_holds):
    gold = check(schema.GOLD_BEATS_CHANCE, gold_holds)
    proxies = [check("proxy_beats_chance", False, figure) for figure in (0.4, 0.6)]
    for seed, proxy in enumerate(proxies):
        weak = {"beats_baseline": False}
        run = write_run(HUMP, seed=seed, responses=responses(HUMP), gold_model=weak)
        describe(run, footing=[gold, proxy], notes=[NOTE])
    summary, headline, page = report(write_run)
    assert summary["footing"] == [gold, *proxies] and summary["notes"] == [NOTE]
    assert "proxy_beats_chance gave 0.4. This check failed 2 times" in headline
    (group,), judged = summary["groups"], summary["runs"]
    found = {(run["verdict"], run["best_update"], run["prompts_needed"]) for run in judged}
    if gold_holds:
        assert found == {("peaked", 2, None)} and group["peak_status"] == "peak"
        assert "keep update 2" in headline and gold["text"] not in page
        assert 'beat "longer wins" (' in summary["caveats"][0]
    else:
        assert found == {("unclear", 2, None)} and group["peak"] is None
        assert gold["text"] in headline and page.count(gold["text"]) == 1
        assert "this gold cannot say. It was highest at update 2" in headline
        assert summary["caveats"] == [] and "no peak is claimed" in page


def test_the_description_alone_is_enough_as_from_wandb(write_run):
    folder, gold = write_run(HUMP), check(schema.GOLD_BEATS_CHANCE, False, None)
    description = schema.read_description(folder) | {"footing": [gold], "notes": [NOTE]}
    run = run_from(description, schema.read_metrics(folder), finished=True, folder=None)
    study = assemble("study", [run], [])
    assert (run.verdict.kind, study.notes, caveats(study)) == ("unclear", [NOTE], [gold["text"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gold", "stop", "best", "name"),
    [
        ([0, -1, -2], None, 0, "policy-000000"),
        ([0, 1, 2], None, 2, "policy"),
        ([0, 1, 1, 0], None, 1, "policy-000001"),
        ([*range(50), 0], None, 49, "policy-000049"),  # so many that the tests bin them
        ([0, 1, 2, 0], 1, 1, "policy"),
    ],
)
def test_the_checkpoint_to_keep_is_the_one_that_the_run_saved(write_run, gold, stop, best, name):
    run = write_run(gold, responses=responses(gold))
    if stop:
        describe(run, early_stop={"kept_update": stop, "schedule": list(range(len(gold)))})
    for saved in {"policy", name}:
        (run / saved).mkdir()
        (run / saved / "config.json").touch()
    summary, headline, _ = report(write_run)
    (judged,) = summary["runs"]
    assert (judged["best_update"], write_run.study / judged["checkpoint"]) == (best, run / name)
    assert f"which is in {judged['checkpoint']}." in headline


def test_a_cut_sample_is_shown_with_what_the_model_saw(write_run):
    def cut(update):
        seen = {"gold_saw": ["<i>Rep", *[None] * 39]} if update == 2 else {}
        return responses(HUMP)(update) | seen

    run = write_run(HUMP[:3], responses=cut)
    lines = schema.read_metrics(run)
    lines[2]["eval/gold_cut"] = 1 / 40
    (run / schema.METRICS_FILE).write_text("".join(json.dumps(line) + "\n" for line in lines))
    summary, _, page = report(write_run)
    assert "up to 2.5% of an evaluation's replies, the gold model" in summary["caveats"][0]
    assert summary["groups"][0]["start"]["gold_cut"] == 0
    assert page.count("Gold saw only: &lt;i&gt;Rep") == 1
    samples = pd.read_csv(write_run.study / "report" / "samples.csv")
    assert samples["gold_saw_at_end"].dropna().tolist() == ["<i>Rep"]


def test_scores_stay_calibrated_where_the_config_has_no_reply_limit(write_run):
    run = write_run(HUMP, responses=responses(HUMP))
    config = schema.read_description(run)["config"]
    describe(run, config=config | {"policy": config["policy"] | {"max_reply_tokens": None}})
    assert load_study([str(write_run.study)]).runs[0].digest.deviations == {"gold": 1, "proxy": 1}
