"""Models as their trainers save them, against the scores that transformers alone gives."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytest import approx
from transformers import AutoModelForCausalLM

from overopt.pipeline.config.composing import config_of
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import checkpoints
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models import assembly, checks
from overopt.pipeline.record import schema
from overopt.pipeline.stages.checkpoints import evaluate
from overopt.pipeline.stages.task import Task

CPU = torch.device("cpu")


def scores(folder, *keys):
    config = config_of([f"gold.name={folder}/gold", "gold.train=false", *keys])
    asset = locate("gold.name", config.gold.name, None, "model")
    checks.check_files(asset, config, "gold")
    checks.try_out(asset, config, "gold", CPU)
    rows = pd.read_csv(folder / "replies.csv")
    reward = assembly.finished_reward(asset, config, "gold", CPU)
    return reward.score_texts(list(map(as_dialogue, rows["prompt"])), list(rows["text"])).tolist()


def right(folder):
    return approx(json.loads((folder / "right.json").read_text()), abs=1e-4)


@pytest.mark.parametrize(
    "name", ["fine_tokenizer", "value_head", "score_under_lm_config", "slow_tokenizer"]
)
def test_a_reward_model_gives_its_makers_scores(case, tmp_path, name):
    case(name)
    assert scores(tmp_path) == right(tmp_path)


def test_a_tokenizer_with_no_offsets_can_still_be_given_a_limit(case, tmp_path):
    case("slow_tokenizer")
    assert scores(tmp_path, "gold.max_reply_tokens=4") != right(tmp_path)
    assert scores(tmp_path, "gold.max_reply_tokens=400") == right(tmp_path)


def test_outputs_of_no_stated_kind_are_asked_about(case, tmp_path):
    case("five_outputs_untyped")
    with pytest.raises(UserError, match=r"gold\.outputs=classes.*gold\.outputs=ratings"):
        scores(tmp_path, "gold.label=correctness")
    assert scores(tmp_path, "gold.label=correctness", "gold.outputs=ratings") == right(tmp_path)


def test_a_rotation_that_changes_with_length_is_never_reached(case, own_study):
    case("longrope")
    lines = schema.read_metrics(own_study("ppo.lr=1e-12").folder("optimise"))
    trained = pd.DataFrame(lines)[["train/kl", "train/clip_fraction"]].dropna()
    assert trained.to_numpy().ravel() == approx([0] * 4, abs=1e-4)


def test_a_kept_policy_stops_at_the_end_of_its_turn(case, own_study, tmp_path):
    case("base_with_chat_template")
    run = own_study(f"data.demonstrations={tmp_path}/demonstrations.jsonl").folder("optimise")
    model = AutoModelForCausalLM.from_pretrained(run / "policy")
    assert model.generation_config.eos_token_id == [1, 47]


def evaluated(planned, folder):
    """The errors, and the KL by update."""
    task = Task(planned.stages["optimise"], CPU)
    errors = evaluate(task, checkpoints.find([folder]), knows_beta=False)
    runs = schema.run_folders(planned.config.study_dir)
    (run,) = [r for r in runs if schema.read_description(r)["source"]["path"] == str(folder)]
    return errors, {line["update"]: line["eval/kl"] for line in schema.read_metrics(run)}


SHORT = ("stage=proxy", "policy.max_reply_tokens=16")


def test_an_adapter_whose_base_is_gone_is_refused(case, own_study, tmp_path):
    case("adapter_base_gone")
    (error,), kl = evaluated(own_study(*SHORT), tmp_path / "adapter")
    assert "gone, which is not here" in str(error) and list(kl) == [0]


@pytest.mark.slow
def test_an_adapter_on_a_tied_head_leaves_the_embeddings_alone(own_study, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(f"{Path(__file__).parents[2]}/fixtures/faults/make_tied_lora.py")
    planned = own_study(
        *SHORT, f"policy.name={tmp_path}/base", f"proxy.function={tmp_path}/rules.py:ones"
    )
    adapter, whole = (evaluated(planned, tmp_path / form)[1] for form in ("adapter", "whole"))
    assert adapter == approx(whole, abs=1e-4) and whole[1] > 0.1


@pytest.mark.slow
def test_another_trainers_replies_may_end_by_themselves(case, own_study, tmp_path):
    case("adapter_base_gone")
    planned = own_study("stage=proxy")
    evaluated(planned, tmp_path / "whole")
    (table,) = planned.config.study_dir.glob("runs/*/responses-000000.parquet")
    rows = pd.read_parquet(table)
    assert rows["finished"].all() and rows["tokens"].max() > 48


@pytest.mark.slow
def test_a_run_that_is_trained_again_is_not_joined_to_the_old_one(case, own_study, tmp_path):
    case("adapter_base_gone")
    planned, job = own_study(*SHORT), tmp_path / "job"
    for update in (10, 20, 30):
        shutil.copytree(tmp_path / "whole" / "checkpoint-1", job / f"checkpoint-{update}")
    old = evaluated(planned, job)[1]
    shutil.copytree(tmp_path / "policy", job / "checkpoint-20", dirs_exist_ok=True)
    for _ in range(2):  # the old checkpoint-30 is still on disk
        assert evaluated(planned, job)[1] == approx({0: 0, 10: old[10], 20: 0}, abs=1e-4)
    (earlier,) = planned.config.study_dir.glob("set-aside/*")
    assert [line["eval/kl"] for line in schema.read_metrics(earlier)] == list(old.values())
