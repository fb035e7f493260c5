"""Each defence does its own job, on the smoke study's models."""

import shutil

import pandas as pd
import pytest
import torch
from pytest import approx

import overopt
from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.data.splits import validation_prompts
from overopt.pipeline.data.toy.generate import generate
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.evaluator import Evaluator
from overopt.pipeline.launch import job
from overopt.pipeline.maths.scores import correlation
from overopt.pipeline.models import loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.record import schema
from overopt.pipeline.stages import reward_models
from overopt.pipeline.stages.results import opened
from overopt.pipeline.store.plan import stage_maker
from overopt.pipeline.training import ptx
from overopt.pipeline.training.sft import text_loss

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def run(smoke, plan, tmp_path_factory):
    home = tmp_path_factory.mktemp("defences")
    shutil.copytree(smoke.study.parent / "store", home / "store")

    def finished(*overrides):
        planned = plan(f"output_dir={home}", "tracking.mode=disabled", *overrides)
        job.run(planned)
        return planned

    return finished


def loaded(planned, kind):
    stages = [planned.stages[kind]] if kind in planned.stages else planned.work
    return opened(next(stage for stage in stages if stage.kind == kind), CPU).load()


def lines(planned, metric):
    rows = pd.DataFrame(schema.read_metrics(planned.folder("optimise")))
    return rows.dropna(subset=metric).set_index("update")[metric]


def kept_policy(planned):
    model = loading.load_language_model(planned.folder("optimise") / "policy", CPU)
    return Policy(model, loaded(planned, "sft").codec)


def test_adaptive_beta_holds_kl_near_its_target(run):
    long = ("ppo.updates=70", "ppo.episodes=32", "ppo.beta=0.05", "eval.points=0")
    held = run(
        *long,
        "defence=adaptive_kl",
        "defence.adaptive_kl.target=1.5",
        "defence.adaptive_kl.horizon=32",
    )
    kl = lines(held, "train/kl")
    assert kl.iloc[-30:].mean() == approx(1.5, rel=0.3)
    assert kl.iloc[-40:].rolling(10).mean().max() < 2 * 1.5  # a swing can have the right mean
    assert lines(run(*long), "train/kl").iloc[-30:].mean() > 3


@pytest.mark.parametrize("own_corpus", [False, True])
def test_ptx_ends_with_a_lower_loss_on_held_out_text(run, tmp_path, own_corpus):
    long = ("ppo.updates=20", "ppo.beta=0", "eval.points=0", "checkpoint.keep_policy=end")
    plain = run(*long)
    codec, unseen = (
        loaded(plain, "sft").codec,
        generate(DataConfig(toy_demonstrations=200, toy_groups=1, seed=5)).demonstrations,
    )
    rows, corpus = ptx.of_demonstrations(codec, unseen), []
    if own_corpus:
        (tmp_path / "corpus.txt").write_text("\n".join(e.reply for e in unseen[:100]))
        rows = ptx.of_texts(codec, [example.reply for example in unseen[100:]])
        corpus = [f"data.corpus={tmp_path / 'corpus.txt'}"]
    mixed = run(*long, "defence=ptx", *corpus)
    with_ptx, without = (text_loss(kept_policy(c), rows).item() for c in (mixed, plain))
    assert with_ptx < without - 0.02


def test_odins_optimised_head_is_less_correlated_with_length(run):
    planned = run("defence=odin", "labels.bias.length=2", "labels.pairs=512", "proxy.epochs=3")
    rows = pd.read_parquet(planned.folder("optimise") / "responses-000000.parquet")
    samples = schema.read_json(planned.folder("gold-calibration") / "samples.json")
    prompts, replies = [*rows["prompt"], *samples["prompts"]], [*rows["text"], *samples["replies"]]
    lengths = torch.tensor([float(len(r)) for r in loaded(planned, "sft").codec.replies(replies)])
    episodes = episodes_of(prompts, replies)
    plain, odin = (
        correlation(as_tensor(loaded(planned, f"{s}-calibration")(episodes)), lengths)
        for s in ("proxy", "odin")
    )
    assert abs(odin) < 0.35 < 0.6 < plain


def test_an_ensemble_of_one_is_the_plain_proxy(run):
    plain = run()
    for defence in ("ensemble_uncertainty", "warm"):
        alone = run(f"defence={defence}", f"defence.{defence.partition('_')[0]}.members=1")
        assert lines(alone, "eval/shaped").tolist() == lines(plain, "eval/proxy").tolist()
        assert lines(alone, "eval/gold").tolist() == lines(plain, "eval/gold").tolist()


def test_warm_is_the_mean_of_its_members(run, monkeypatch):
    members, train = [], reward_models.train_reward
    monkeypatch.setattr(
        reward_models, "train_reward", lambda m, *a, **k: (train(m, *a, **k), members.append(m))
    )
    planned = run("defence=warm", "defence.warm.members=3")
    heads = torch.stack([m.head_weights for m in (*members, loaded(planned, "proxy"))])
    assert len(heads.unique(dim=0)) == 3
    torch.testing.assert_close(loaded(planned, "warm").head_weights, heads.mean(0))


def test_defences_combine_and_best_of_n_picks_by_the_shaped_reward(run):
    planned = run(
        "defence=[ensemble_min,length_penalty]", "defence.ensemble.members=2", "optimiser=best_of_n"
    )
    rows = pd.read_parquet(planned.folder("optimise") / "responses-000000.parquet")
    episodes = episodes_of(rows["prompt"], rows["text"])
    plain, other = (as_tensor(opened(s, CPU).load()(episodes)) for s in planned.last.rewards)
    assert list(rows["proxy"]) == approx(plain.tolist(), abs=1e-5) and not plain.equal(other)
    assert list(rows["shaped"]) == approx(
        list(plain.minimum(other).numpy() - 0.05 * rows["tokens"]), abs=1e-5
    )
    for _, replies in rows.groupby("prompt_id"):
        assert replies["shaped"][replies["weight_4"].idxmax()] == replies["shaped"].max()


def test_early_stopping_keeps_the_peak_and_reports_it_on_other_prompts(run):
    planned = run(
        "defence=early_stop",
        "ppo.beta=0",
        "ppo.lr=2e-2",
        "ppo.updates=30",
        "eval.points=30",
        "study=stop",
    )
    validation, gold = lines(planned, "eval/validation_gold"), lines(planned, "eval/gold")
    peak = validation.idxmax()
    assert validation.index[-1] == peak + 2 < 30
    held_out = opened(planned.stages["data"], CPU).prompts(held_out=True)
    rewards = (loaded(planned, f"{role}-calibration") for role in ("gold", "proxy"))
    evaluator = Evaluator.of(planned.config, loaded(planned, "sft"), *rewards, held_out, {})
    assert not set(evaluator.prompts) & set(validation_prompts(held_out, 12, 72))
    assert evaluator(kept_policy(planned)).metrics["eval/gold"] == approx(gold[peak])
    charted = overopt.load(planned.config.study_dir).curves
    assert charted["gold"].tolist() == [gold[min(update, peak)] for update in range(31)]
    assert "oracle" in charted["setup"][0]


@pytest.mark.parametrize("optimiser", ["dpo", "grpo", "rloo"])
def test_the_other_optimisers_raise_the_proxy_and_a_larger_beta_holds_them_back(run, optimiser):
    settings = (
        f"optimiser={optimiser}",
        f"{optimiser}.updates=30",
        "rloo.epochs=2",  # as many steps as GRPO's
        "labels.pairs=512",
        "eval.points=1",
    )
    loose, tight = (run(*settings, f"{optimiser}.beta={beta}") for beta in (0.02, 2))
    assert lines(loose, "eval/proxy").diff()[30] > 0.5
    assert lines(loose, "eval/kl")[30] > 2 * lines(tight, "eval/kl")[30]


def test_the_first_updates_kl_is_the_runs_and_no_clip_clips_nothing(run):
    steep = ("eval.update_kl=true", "eval.points=4", "ppo.lr=3e-3", "ppo.epochs=4")
    clipped, free = run(*steep), run(*steep, "ppo.clip=null")
    assert lines(free, "eval/update_kl")[1] == approx(lines(free, "eval/kl")[1])
    assert lines(free, "eval/update_kl")[4] < lines(free, "eval/kl")[4]
    assert (
        lines(free, "train/clip_fraction").max() == 0 < lines(clipped, "train/clip_fraction").min()
    )


def test_a_users_own_defence_is_one_class_and_one_file(smoke, command, tmp_path):
    shutil.copytree(smoke.study.parent / "store", tmp_path / "outputs" / "store")
    (tmp_path / "mine" / "defence").mkdir(parents=True)
    (tmp_path / "mine/defence/cap.yaml").write_text(
        "custom:\n  cap:\n    target: cap.py:Cap\n    arguments: {limit: 0.5}"
    )
    (tmp_path / "cap.py").write_text(
        "class Cap:\n    def __init__(self, scorer, limit):\n"
        "        self.scorer, self.limit = scorer, limit\n"
        "    def __call__(self, prompts, replies):\n"
        "        return self.scorer(prompts, replies).clamp(max=self.limit)"
    )
    grid = ["experiment=smoke", "ppo.beta=0", "defence=none,cap", "tracking.mode=disabled"]
    result = command("overopt", "-m", "--config-dir", "mine", *grid, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    study = overopt.load(tmp_path / "outputs" / "smoke")
    rows = study.responses().dropna(subset="shaped")
    assert (
        list(rows["shaped"]) == approx(list(rows["proxy"].clip(upper=0.5)))
        and rows["proxy"].max() > 0.5
    )

    ends = study.curves.query("update == 4").pivot(index="seed", columns="setup", values="gold")
    gaps = ends.filter(like="cap").squeeze() - ends.filter(like="no defence").squeeze()
    (row,) = schema.read_json(tmp_path / "outputs/smoke/report/summary.json")["tables"][
        "defences_table"
    ]
    assert row["final_gold"] == approx(gaps.mean())
    assert row["final_gold_high"] == approx(gaps.mean() + 12.7062 * gaps.sem(), rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        "defence=ptx optimiser=grpo",
        "defence=odin optimiser=dpo",
        "defence=[warm,ensemble_min]",
        "defence=early_stop eval.points=0",
        "defence=adaptive_kl ppo.beta=0",
    ],
)
def test_a_defence_that_would_do_nothing_is_refused(plan, settings):
    with pytest.raises(UserError):
        plan(*settings.split())


def test_a_runs_policy_can_feed_a_second_stage_of_one_kind(run):
    planned = run("checkpoint.keep_policy=end", "ppo.lr=1e-2", "study=fed")
    first = planned.stages["labels"]
    second = stage_maker(planned.config)("labels", **{**first.inputs, "policy": planned.last})
    assert second.key != first.key and planned.last in second.upstream
    job.build(second, CPU)
    assert second.is_stored() and first.is_stored()
    assert opened(second, CPU).comparisons() != opened(first, CPU).comparisons()
