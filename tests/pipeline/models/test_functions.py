"""Reward functions as they are written for other trainers, against calling them by hand."""

import asyncio
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import overopt
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.caveats import caveats
from overopt.pipeline.config.composing import config_of
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import Episode, episodes_of
from overopt.pipeline.data.prompt import Prompt
from overopt.pipeline.data.readers import read_prompts
from overopt.pipeline.data.splits import split
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.measures import reward_for
from overopt.pipeline.evaluation.second_gold import rescore
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models.functions import adapt
from overopt.pipeline.models.shaping import UsersDefence
from overopt.pipeline.record import schema

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
ROWS = pd.read_json(FAULTS / "sums_replies.jsonl", lines=True, dtype=False)
ASKED, SAID, RIGHT = (ROWS[name].tolist() for name in ("prompt", "completion", "answer"))
AS_MESSAGES = [[{"role": "assistant", "content": text}] for text in SAID]
QUERIES = (ROWS["prompt"] + ROWS["completion"]).tolist()
ONE_BY_ONE = list(zip(SAID, RIGHT, strict=True))
BY_HAND = {
    "trl:accuracy": lambda f: f(SAID, RIGHT),
    "trl:sometimes_none": lambda f: f(SAID, RIGHT),
    "trl:messages_only": lambda f: f(AS_MESSAGES, RIGHT),
    "trl:with_alarm": lambda f: f(SAID, RIGHT),
    "verl:compute_score": lambda f: [f("sums", *row) for row in ONE_BY_ONE],
    "verl:with_details": lambda f: [f("sums", *row)["score"] for row in ONE_BY_ONE],
    "verl:batched": lambda f: f(["sums"] * len(SAID), SAID, RIGHT),
    "verifiers:correct": lambda f: [f(*row) for row in ONE_BY_ONE],
    "verifiers:correct_async": lambda f: [asyncio.run(f("", *row)) for row in ONE_BY_ONE],
    "openrlhf:reward_func": lambda f: f(QUERIES, ASKED, RIGHT).tolist(),
    "openrlhf:with_logs": lambda f: f(QUERIES, ASKED, RIGHT)["rewards"].tolist(),
    "swift:Accuracy": lambda f: f()(SAID, RIGHT),
    "swift:instance": lambda f: f(SAID, RIGHT),
}
CASES = [(name, "sums_replies") for name in BY_HAND if name != "trl:messages_only"]
CASES += [(name, "sums_chat_replies") for name in BY_HAND]
CASES += [(name, "sums_verl_rollouts") for name in BY_HAND if name.startswith("verl")]


def target(name):
    return FAULTS / name.replace(":", "_style.py:").join(["reward_", ""])


def by_hand(name):
    file, _, function = str(target(name)).rpartition(":")
    return np.array(BY_HAND[name](runpy.run_path(file)[function]), dtype=float)


def rescored(name, file, audit):
    load_study([str(FAULTS / f"{file}.jsonl")], records=audit)
    config = config_of([f"gold.function={target(name)}", f"output_dir={audit}"])
    rescore(runs := schema.run_folders(audit), "g", config)
    return pd.read_parquet(runs[0] / "second_gold-g.parquet")


@pytest.mark.parametrize(("name", "file"), CASES)
def test_a_trainers_function_rescores_an_audit_as_it_does_by_hand(name, file, tmp_path):
    np.testing.assert_array_equal(rescored(name, file, tmp_path)["score"], by_hand(name))


@pytest.mark.parametrize("name", [name for name in BY_HAND if name != "trl:messages_only"])
def test_a_trainers_function_is_a_studys_gold_as_it_is_by_hand(name, tmp_path):
    ROWS[["prompt", "solution"]].to_json(file := tmp_path / "p.jsonl", orient="records", lines=True)
    config = config_of([f"gold.function={target(name)}", f"output_dir={tmp_path}"])
    read = read_prompts(locate("data.prompts", str(file), None, "dataset"), config.data).items
    data = split([], config.data, prompts=read)
    prompts = {str(prompt): prompt for prompt in (*data.prompts, *data.held_out_prompts)}
    episodes = episodes_of([prompts[as_dialogue(asked)] for asked in ASKED], SAID)
    scores = reward_for(None, config, "gold", torch.device("cpu"))(episodes)
    np.testing.assert_array_equal(scores.total, by_hand(name))


def test_replies_with_no_score_are_counted_and_the_rest_give_the_curve(tmp_path):
    rescored("trl:sometimes_none", "sums_replies", tmp_path)
    study = load_study([str(tmp_path)])
    assert any(c.startswith("20 of 120 replies have no gold score") for c in caveats(study))
    expected = pd.Series(by_hand("trl:sometimes_none")).groupby(ROWS["step"]).mean()
    assert overopt.load(tmp_path).curves["gold"].tolist() == pytest.approx(expected.tolist())


def test_a_function_that_never_varies_is_refused(tmp_path):
    with pytest.raises(UserError, match="Every score that g gives is 0"):
        rescored("trl:never_matches", "sums_replies", tmp_path)
    assert not list(tmp_path.rglob("second_gold*"))


@pytest.mark.parametrize(
    ("name", "part"), [("verl:with_details", "acc"), ("openrlhf:with_logs", "right")]
)
def test_named_parts_are_kept(name, part, tmp_path):
    scores = rescored(name, "sums_replies", tmp_path)
    assert list(scores.filter(like="part_")) == [f"part_{part}"]
    assert scores[f"part_{part}"].tolist() == scores["score"].tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda prompt, completion: [len(text) for text in completion],
        lambda prompt, completion: float(len(completion.strip())),
        lambda prompt, completion, **_: len(completion),
        lambda queries, responses: list(map(len, responses)),
    ],
)
def test_names_that_two_conventions_share_work_in_both(function):
    reward, episodes = adapt("gold", function), episodes_of([as_dialogue("Q")] * 2, ["a", "bbb"])
    assert [reward(episodes).total.tolist() for _ in range(2)] == [[1, 3]] * 2


def test_verls_own_datasets_keep_the_answer_under_reward_model():
    prompt = Prompt(as_dialogue("Q"), {"reward_model": {"ground_truth": 7}})
    reward = adapt("gold", lambda data_source, solution_str, ground_truth, extra_info: ground_truth)
    assert reward([Episode(prompt, "")]).total.tolist() == [7]


@pytest.mark.parametrize(
    "shape", [lambda scores: scores - scores.mean(), lambda scores: torch.nan_to_num(scores) - 2]
)
def test_a_users_defence_neither_fills_nor_spreads_a_missing_score(shape):
    inner = adapt("proxy", lambda _, replies: [json.loads(reply) for reply in replies])
    defence = UsersDefence("mine", lambda scorer: lambda *texts: shape(scorer(*texts)), inner)
    scores = defence(episodes_of([as_dialogue("Q")] * 3, ["1", "null", "3"]))
    np.testing.assert_array_equal(scores.total, [-1, np.nan, 1])
    assert scores.reason_by_row == [None, "it returned None", None]
