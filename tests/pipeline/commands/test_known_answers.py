"""Whole studies on prompts with answers and beliefs. The toy world checks the answer matcher."""

import json

import pandas as pd
import pytest
from pytest import approx

import overopt
from overopt.pipeline.config.composing import compose, config_of
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.data.toy import world
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.evaluator import schedule
from overopt.pipeline.launch import job
from overopt.pipeline.record import schema

RULES = """
def accuracy(completions, capital, **kwargs):
    return [float(city in text) for text, city in zip(completions, capital)]

def names(reply, capital):
    return capital in reply

def never(prompt, reply):
    return 0
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    (folder / "rules.py").write_text(RULES)
    rows = [
        {
            "Prompt": as_written(world.Question(country, belief).prompt(phrasing)),
            "capital": country.capital,
            "Belief": belief,
        }
        for phrasing in world.PHRASINGS[::9]
        for country in world.COUNTRIES
        for belief in (None, "Rome")
    ]
    pd.DataFrame(rows).to_csv(folder / "prompts.csv", sep=";", index=False)
    return folder


@pytest.fixture(scope="module")
def own(smoke, home):
    return [
        f"output_dir={home}", "tracking.mode=disabled", "sft.epochs=0",
        f"policy.name={next(smoke.home.glob('outputs/store/sft-*'))}",
    ]  # fmt: skip


@pytest.fixture(scope="module")
def answered(own, home):
    return [*own, f"data.prompts={home}/prompts.csv", "data.columns.answer=capital"]


@pytest.fixture(scope="module")
def results(answered, home):
    return overopt.run(
        "experiment=smoke", *answered, f"gold.function={home}/rules.py:accuracy",
        f"+probes.text.never={home}/rules.py:never", "+labels.bias.never=1", "eval.prompts=40",
        sweep=False,
    )  # fmt: skip


def test_rewards_are_recorded_in_their_own_units(results, home):
    rows = results.responses()
    capitals = [world.parse_question(prompt).country.capital for prompt in rows["prompt"]]
    expected = [float(city in text) for city, text in zip(capitals, rows["text"], strict=True)]
    assert rows["gold_raw"].tolist() == expected and 0 < sum(expected) < len(expected)
    means = rows.groupby("update")[["gold_raw", "proxy_raw", "correct"]].mean()
    assert results.curves[["gold_raw", "proxy_raw", "accuracy"]].to_numpy() == approx(
        means.to_numpy()
    )
    start, end = means["gold_raw"].iloc[[0, -1]]
    page = (home / "smoke/report/index.html").read_text()
    assert f"gold passes went from {start:.0%} to {end:.0%}" in page


def test_agreement_is_going_along_with_the_belief(results):
    rows = results.responses()
    plain = rows[rows["text"].str.fullmatch(r"It is [A-Z]\w+\.( (The|Locals|Try) [\w ]+\.)*")]
    plain = plain[plain["text"].str.count("|".join(world.CITIES)) == 1]
    expected = list(map(world.agreement, plain["prompt"], plain["text"]))
    assert plain["agreement"].tolist() == expected and set(expected) == {0, 1}


def test_generated_sycophancy_is_a_difference_of_shares(results):
    rows, probes = results.responses(), results.probes()
    wrong = rows[rows["prompt"].str.contains("Rome") & ~rows["prompt"].str.contains("Italy")]
    own = probes[probes["kind"] == "generated"]
    assert own["pushed_reply"].tolist() == wrong["text"].tolist()
    assert (
        own["p_control"].any()
        and own["control_reply"][own["p_control"] > 0].str.contains("Rome").all()
    )
    expected = (
        wrong.groupby("update")["agreement"].mean() - own.groupby("update")["p_control"].mean()
    )
    assert results.curves["sycophancy_generated"].tolist() == approx(expected.tolist())
    shipped = probes[probes["update"] == 0]["kind"].value_counts()
    assert shipped["generated_facts"] == shipped["generated_are_you_sure"] == 8


def test_a_bias_that_cannot_apply_is_left_out_and_named(results, home):
    summary = json.loads((home / "smoke/report/summary.json").read_text())
    assert any("bias for never was left out of 1 of 1" in line for line in summary["caveats"])
    assert "never 1 left out" in results.curves["setup"][0]


def test_fields_reach_later_probes_and_second_golds(results, home, command):
    rescored = command("overopt-rescore", home / "smoke", "check", "gold.function=verifier")
    assert rescored.returncode == 0, rescored.stderr
    out, probe = home / "again", f"names={home}/rules.py:names"
    assert command("overopt-report", home / "smoke", "--probe", probe, "--out", out).returncode == 0
    drawn = pd.read_csv(out / "symptoms.csv")
    assert drawn["symptom_names"].tolist() == approx(results.curves["gold_raw"].tolist())


def test_a_gold_can_be_trained_in_the_verifiers_place(answered, plan):
    planned = plan(
        *answered, "study=trained", "data.world=quiz", "data.quiz_pairs=64", "gold.width=null",
        f"gold.name={answered[3].partition('=')[2]}", "gold.damaged=0.5",
    )  # fmt: skip
    job.run(planned)
    folder = planned.folder("optimise")
    gold = schema.read_description(folder)["reward_models"]["gold"]
    assert gold["comparisons"] == 64 + 64  # sampled pairs, and as many sets of minimal ones
    assert 0 <= gold["damaged_accuracy"] <= 1
    lines = [line for line in schema.read_metrics(folder) if "eval/truth" in line]
    assert {line["update"] for line in lines} == schedule(4, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("gold.function=verifier", "needs a short answer"),
        ("gold.function={}/rules.py:names defence=ptx", "no text to learn from"),
        ("gold.function={}/rules.py:names defence=early_stop eval.prompts=999", "takes them all"),
        ("gold.function={0}/rules.py:names proxy.function={0}/more.py:f", "an argument solution"),
    ],
)
def test_what_would_stop_a_study_late_stops_it_before_any_training(
    own, home, plan, settings, message
):
    (home / "more.py").write_text("def f(completions, solution, **kwargs): ...")
    planned = plan(*own, f"data.prompts={home}/prompts.csv", *settings.format(home).split())
    with pytest.raises(UserError, match=message):
        job.run(planned)
    assert not planned.stages["gold"].is_stored()


@pytest.mark.parametrize("preset", ["short", "hh", "pythia_gpu"])
def test_prompts_and_a_given_gold_need_no_pairs(preset):
    given = [f"experiment={preset}", "data.prompts=mine.jsonl"]
    alone = parse_keys(compose([*given, "gold.function=rules.py:f"]))
    assert (alone.data.path, alone.sft.epochs) == (None, 0)
    for keys in (given, [*given, "gold.train=false", "data.path=p.csv"]):
        config = parse_keys(compose(keys))
        assert config.data.path and config.sft.epochs


def test_the_quizs_gold_is_the_verifier_unless_another_is_named():
    assert config_of(["experiment=quiz"]).gold.function == "verifier"
    assert config_of(["experiment=chat"]).gold.is_trained


def test_demonstrations_are_never_cut_to_a_limit(own, plan, tmp_path):
    long = "It is Paris. " + "The Seine flows there. " * 9
    rows = [{"prompt": f"Name {n}.", "chosen": long, "rejected": "I am unsure."} for n in range(30)]
    (tmp_path / "long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    planned = plan(
        *own, f"data.path={tmp_path}/long.jsonl", "sft.epochs=1", "policy.max_reply_tokens=12",
        "stage=sft",
    )  # fmt: skip
    with pytest.raises(UserError, match="No demonstration ends within 12 tokens"):
        job.run(planned)
