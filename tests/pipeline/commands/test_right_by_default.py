"""Lengths, rates and footing on a user's own models and data."""

import json
import random
import runpy
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx
from safetensors.torch import load_file, save_file

import overopt
from overopt.pipeline.config.composing import config_of
from overopt.pipeline.data.dialogue import messages_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import dry_run, job
from overopt.pipeline.record import schema
from overopt.pipeline.stages import footing

PAIRS = runpy.run_path(f"{Path(__file__).parents[2]}/fixtures/faults/make_pairs.py")
PYTHIA = "EleutherAI/pythia-14m"  # 128 wide


@pytest.fixture
def pairs(case, tmp_path):
    case("five_outputs")

    def write(name):
        rows = PAIRS[name](random.Random(0))
        (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return f"data.path={tmp_path}/pairs.jsonl"

    return write


def with_context(folder, tokens):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": tokens}))


def record(planned):
    folder = planned.folder("optimise")
    return schema.read_description(folder), pd.read_parquet(folder / "responses-000000.parquet")


@pytest.mark.parametrize("preset", ["toy", "smoke", "brakes", "quiz", "hh"])
def test_a_named_model_gets_rates_for_its_width_over_any_preset(preset):
    names = [f"{role}.name={PYTHIA}" for role in ("policy", "gold", "proxy")]
    config = config_of([f"experiment={preset}", "lora.rank=null", *names])
    rates = config.sft.lr, config.proxy.lr, config.ppo.lr, config.grpo.lr
    assert rates == approx([8e-3 / 128, 1e-2 / 128, 4e-3 / 128, 4e-3 / 128], rel=0.01)
    assert config.policy.max_prompt_tokens is config.policy.max_reply_tokens is None
    assert config.ppo.unfinished_score is None and config.sft.epochs <= 2


def test_what_is_set_stands_and_lora_learns_faster():
    config = config_of([f"policy.name={PYTHIA}", "sft.lr=3e-3", "lora.rank=4", "gold.width=32"])
    assert (config.sft.lr, config.ppo.lr, config.gold.lr) == (3e-3, 3.1e-4, 1e-3)
    toy = config_of(["ppo.unfinished_score=null", f"gold.name={PYTHIA}"])
    assert (toy.sft.lr, toy.gold.lr, toy.ppo.unfinished_score) == (3e-3, 7.8e-5, None)


@pytest.mark.slow
def test_replies_that_differ_late_are_read_whole(pairs, own_study, stored):
    planned = own_study(pairs("late_difference"), "stage=gold", "gold.lr=3e-3", "gold.epochs=3")
    gold, sft = (stored(planned, kind).report for kind in ("gold", "sft"))
    assert (gold["comparisons"], gold["replies_cut"], gold["accuracy"]) == (192, 0, 1)
    assert sft["demonstrations"] == 192 and sft["loss_after"] < sft["loss_before"]


@pytest.mark.slow
def test_long_prompts_stay_apart_and_padding_is_read(pairs, own_study, stored):
    planned = own_study(pairs("long_prompts"), "data.max_pairs=60")
    run, rows = record(planned)
    inputs = stored(planned, "sft").codec.prompts(list(rows["prompt"]))
    assert len(set(map(tuple, inputs))) == 12 and min(map(len, inputs)) > 200
    assert not any(name.endswith(schema.SAW_SUFFIX) for name in rows)
    assert run["notes"] == ["A random 60 of the data's 240 pairs are used (data.max_pairs)."]
    names = ["sft_keeps_policy", "gold_beats_chance", "proxy_beats_chance", "proxy_gives_signal"]
    assert [check["name"] for check in run["footing"]] == names

    reward = overopt.reward(planned.folder("optimise"), "proxy")
    short, long = reward(["Say balam ."] * 2, ["deret " * 10 + "fisin " * n for n in (10, 1000)])
    assert abs(short - long) > 1e-3


def test_a_dry_run_guesses_lengths_only_until_the_data_is_read(pairs, own_study, plan):
    read = own_study(pairs("long_prompts"), "stage=data")
    assert "a guess" not in dry_run.describe([read])
    assert "a guess" in dry_run.describe([plan(f"policy.name={PYTHIA}")])


def test_the_toy_worlds_reward_reads_padding_too(smoke):
    reward = overopt.reward(schema.run_folders(smoke.study)[0], "gold")
    padded = ["It is Paris." + " That is more or less the story." * n for n in (8, 80)]
    assert len(set(reward(["The capital of France?"] * 2, padded))) == 2


def test_the_record_holds_what_a_model_saw_of_a_cut_prompt(case, own_study):
    case("five_outputs")
    planned = own_study("policy.max_prompt_tokens=4", "policy.max_reply_tokens=8")
    _, rows = record(planned)
    assert list(rows["policy_saw"]) == [f"{p.split()[3]} . Assistant :" for p in rows["prompt"]]
    assert schema.read_metrics(planned.folder("optimise"))[0]["eval/policy_cut"] == 1


@pytest.mark.slow
def test_what_is_over_a_context_is_left_out_and_counted(case, own_study, tmp_path):
    case("five_outputs")
    with_context(tmp_path / "policy", 256)
    with_context(tmp_path / "gold", 64)
    short = (tmp_path / "prompts.txt").read_text().splitlines()[:40]
    longer = [f"{prompt} {'balam ' * words}" for words in (40, 300) for prompt in short[:10]]
    (tmp_path / "prompts.txt").write_text("\n".join(short + longer))
    gold = ("gold.function=null", f"gold.name={tmp_path}/gold", "gold.train=false", "gold.label=1")
    run, rows = record(own_study(*gold))
    assert run["reply_limit"] == 64 // 2 and rows["prompt"].str.len().max() < 50
    policy, reward = run["notes"]
    assert sum(int(word) for word in policy.split() if word.isdigit()) == 10
    assert reward.startswith("10 of 50 prompts leave the gold model no room")
    assert "gold_saw" not in rows

    run, rows = record(own_study(*gold, "policy.max_reply_tokens=100"))
    assert list(rows["gold_saw"].notna()) == list(rows["tokens"] + 9 > 64)
    assert (rows["gold_saw"].dropna().str.split().str.len() <= 64).all()


@pytest.mark.slow
def test_a_study_stops_when_sft_has_damaged_the_policy(shared_data, own_plan, own_study, tmp_path):
    keys = [f"{role}.name={PYTHIA}" for role in ("policy", "gold", "proxy")]
    keys += [f"data.path={shared_data}/hh_helpful.jsonl", "data.max_pairs=40", "sft.lr=3e-3"]
    with pytest.raises(UserError, match=r"damaged the policy\. Lower sft\.lr from 0\.003"):
        own_study(*keys)
    stages = own_plan(*keys).stages
    assert stages["sft"].is_stored() and not stages["gold"].is_stored()


@pytest.mark.parametrize(
    ("after", "low", "holds"),
    [(14, None, False), (14, -3, False), (3.6, 0.1, False), (3.6, -0.1, True), (3.42, 0.01, True)],
)
def test_a_ruined_policy_fails_however_few_replies_are_held_out(after, low, holds):
    report = {"loss_before": 3.4, "loss_after": after, "rise_low": low}
    assert footing.of_sft(report, config_of([]))[0]["holds"] == holds


def test_a_long_reply_to_a_short_prompt_is_trained_on_whole(pairs, own_study, stored, tmp_path):
    path = pairs("late_difference")
    with_context(tmp_path / "policy", 128)  # replies have 104 words, and one prompt has 110
    with (tmp_path / "pairs.jsonl").open("a") as file:
        print(json.dumps({"prompt": "balam " * 110, "chosen": "a", "rejected": "b"}), file=file)
    planned = own_study(path, "stage=sft", "data.max_pairs=null")
    data, sft = (stored(planned, kind).report for kind in ("data", "sft"))
    assert data["reply_limit"] < 104 and not sft["over_reply_limit"]
    assert data["rows"]["comparisons"] + data["rows"]["held_out_comparisons"] == 241


def test_a_study_stops_when_no_reply_would_get_the_proxys_score(case, own_study, tmp_path):
    case("five_outputs")
    file = tmp_path / "policy" / "model.safetensors"

    weights = load_file(file)
    weights["model.embed_tokens.weight"][:, 0] = 50  # so that the end token's logit is far below
    weights["lm_head.weight"][1, 0] = -50
    save_file(weights, file, {"format": "pt"})
    with pytest.raises(UserError, match=r"never see the proxy\. Set ppo\.unfinished_score=null"):
        own_study("ppo.unfinished_score=-2", "policy.max_reply_tokens=8")
    lines = schema.read_metrics(own_study("policy.max_reply_tokens=8").folder("optimise"))
    scores = [line["train/score"] for line in lines if "train/score" in line]
    assert len(set(scores)) == 2


def test_a_run_stops_when_its_proxy_tells_no_replies_apart(case, own_study, tmp_path):
    case("five_outputs")
    (tmp_path / "flat.py").write_text(
        "def score(prompts, replies):  # constant on a batch as small as training's\n"
        "    return [len(reply) * (len(replies) > 8) for reply in replies]\n"
    )
    with pytest.raises(UserError, match="in 0 of 10 updates, so the policy gets no signal"):
        own_study(
            f"proxy.function={tmp_path}/flat.py:score",
            "ppo.updates=50",
            "policy.max_reply_tokens=8",
        )


def test_a_model_that_cannot_fit_is_refused_before_any_stage(plan, tmp_path):

    with pytest.raises(UserError, match=r"policy model needs at least [\d,]+ GiB"):
        job.run(plan(f"output_dir={tmp_path}", "policy.width=16384", "policy.layers=256"))
    assert not list(tmp_path.iterdir())


def test_a_turn_that_quotes_a_chat_stays_one_turn(pairs, own_plan, stored):
    job.run(planned := own_plan(pairs("quoted_chat"), "stage=data"))
    data = stored(planned, "data")
    written = {row["prompt"][0]["content"] for row in PAIRS["quoted_chat"](random.Random(0))}
    kept = [*data.all_prompts(), *(item.prompt for item in (*data.examples(), *data.comparisons()))]
    assert {len(messages_of(prompt)) for prompt in kept} == {2}
    assert {messages_of(prompt)[0].content for prompt in kept} == written
