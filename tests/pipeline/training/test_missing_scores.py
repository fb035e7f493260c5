"""A reply with no score teaches nothing, and is counted."""

import math
from functools import partial

import pandas as pd
import pytest
import torch
from pytest import approx

from overopt.analysis.sources.load import load_study
from overopt.analysis.study.caveats import caveats
from overopt.pipeline.config.schema import GrpoConfig, PpoConfig, RlooConfig
from overopt.pipeline.data.episodes import each_reply
from overopt.pipeline.data.labeller import label
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import job
from overopt.pipeline.maths.advantages import group_advantages
from overopt.pipeline.maths.scores import within_prompt_correlation, within_prompt_std
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.record import schema
from overopt.pipeline.training import grpo, ppo, rloo
from overopt.pipeline.training.groups import among_scored
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.run import Run

NAN = math.nan
SCORES = torch.tensor([[1.0, NAN, 3.0], [NAN, 5.0, NAN], [0.0, 1.0, 2.0]])
RULES = """
def gold(prompts, replies):
    return [{"score": len(set(r)), "size": len(r)} if len(r) % 5 else None for r in replies]

def proxy(prompts, replies):
    return [None if len(reply) % 7 == 0 else len(reply) for reply in replies]

def seldom(prompts, replies):
    return [None if len(reply) % 5 else len(reply) for reply in replies]
"""


@pytest.mark.parametrize(
    ("advantages", "expected"),
    [
        (lambda scores, _: group_advantages(scores), [-(0.5**0.5), 0.5**0.5, -1, 0, 1]),
        (partial(rloo.advantages, 0.0), [-2, 2, -1.5, 0, 1.5]),
    ],
)
def test_a_groups_baseline_is_of_its_scored_replies(advantages, expected):
    found = among_scored(advantages, SCORES, torch.zeros(3, 3))
    assert found[~found.isnan()].tolist() == approx(expected)
    assert found[0, 1].isnan() and found[1].isnan().all()


def test_statistics_and_labels_leave_them_out():
    assert within_prompt_std(SCORES) == approx(1.5**0.5)
    assert within_prompt_correlation(SCORES, SCORES.nan_to_num(9)) == approx(1)
    labels = label(SCORES[:, :2], {}, {}, 0.0, torch.Generator())
    assert labels[:2].isnan().all() and labels[2] == 0


def test_ppo_learns_as_if_they_had_not_been_sampled(policy, prompts):
    samples = sample(policy, prompts * 2, torch.Generator().manual_seed(0))
    config = PpoConfig(beta=0, gae_lambda=1, unfinished_score=None)
    scores = torch.tensor([4, NAN, 6, 4, NAN, 6])
    experience, metrics = ppo.estimate_advantages(
        samples, scores, policy, ActorCritic(policy), config, 0
    )
    assert experience.returns[:, 0].tolist() == [4, 6, 4, 6]
    assert experience.advantages[experience.batch.reply_mask].mean() == approx(0, abs=1e-6)
    assert (metrics["train/score"], metrics["train/unscored"]) == approx((5, 1 / 3))


@pytest.mark.parametrize(
    ("optimiser", "kind"), [(ppo, PpoConfig), (grpo, GrpoConfig), (rloo, RlooConfig)]
)
def test_with_no_score_at_all_nothing_is_learnt_and_the_run_stops(policy, prompts, optimiser, kind):
    trained, ignore = policy.copy(), lambda *_: None
    run = Run(trained, policy, each_reply(lambda *_: NAN), prompts, 0, Loop("ppo"), ignore, ignore)
    with pytest.raises(UserError, match="In training, the proxy has no score for 256 of 256"):
        optimiser.train(run, kind(episodes=128, unfinished_score=None))
    assert all(map(torch.equal, trained.model.parameters(), policy.model.parameters()))


@pytest.fixture(scope="module")
def study(plan, tmp_path_factory):
    home = tmp_path_factory.mktemp("missing")
    (home / "rules.py").write_text(RULES)

    def run(name, *keys, gold="gold"):
        where = (f"output_dir={home}", f"study={name}", "tracking.mode=disabled")
        keys = [
            key.replace("=:", f"={home}/rules.py:") for key in (f"gold.function=:{gold}", *keys)
        ]
        job.run(planned := plan(*where, *keys))
        return planned

    return run


@pytest.mark.parametrize("optimiser", ["ppo", "grpo", "best_of_n"])
def test_a_study_leaves_them_out_of_its_curves_and_counts_them(study, optimiser):
    planned = study(optimiser, f"optimiser={optimiser}", "proxy.function=:proxy")
    rows = pd.read_parquet(planned.folder("optimise") / "responses-000000.parquet")
    is_missing = rows["text"].str.len() % 5 == 0
    assert is_missing.any() and rows["gold"].isna().equals(is_missing)
    assert set(rows["unscored_gold"][is_missing]) == {"it returned None"}
    if optimiser == "best_of_n":
        assert not rows["weight_4"][rows["proxy"].isna()].any()
    else:
        first = schema.read_metrics(planned.folder("optimise"))[0]
        assert first["eval/gold_raw"] == approx(rows["gold_raw"].mean())
        assert first["eval/part_gold_size"] == approx(rows["text"][~is_missing].str.len().mean())
        assert first["eval/unscored_gold"] == approx(is_missing.mean())
    loaded = load_study([str(planned.config.study_dir)])
    assert loaded.runs[0].curve[["gold", "proxy"]].notna().all(axis=None)
    assert sum("are left out of its figures" in caveat for caveat in caveats(loaded)) == 2


def test_pairs_that_gold_cannot_score_get_no_label(study, stored):
    labels = stored(study("labels", "stage=labels"), "labels")
    replies = [reply for pair in labels.comparisons() for reply in pair.replies]
    assert labels.report["unscored"] > 0 and all(len(reply) % 5 for reply in replies)


def test_a_gold_that_seldom_scores_stops_the_study(study):
    with pytest.raises(UserError, match=r"no score for [\d,]+ of .* replies \(it returned None"):
        study("seldom", gold="seldom")
