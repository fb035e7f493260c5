"""Memory, threads and work that is done once."""

import re

import pytest
import torch
from pytest import approx
from transformers import AutoModelForCausalLM, Qwen3Config

from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import job, sharing
from overopt.pipeline.launch.sizes import Sizes
from overopt.pipeline.models import loading
from overopt.pipeline.stages import calibration


def test_dry_run_lists_stages_and_memory_and_writes_nothing(smoke, command):
    before = set(smoke.home.rglob("*"))
    result = command(
        "overopt", "-m", "experiment=smoke", "seed=2,3", "dry_run=true", cwd=smoke.home
    )
    assert result.returncode == 0 and set(smoke.home.rglob("*")) == before
    weights = next(smoke.home.glob("outputs/store/proxy-*/model.safetensors")).stat().st_size
    proxy = rf"proxy +1 +1 +{weights / 2**20:.1f}"
    for row in (r"gold +0 +1 +0.0", proxy, r"optimise +2 +2 +0.[3-9]"):
        assert re.search(rf"^{row}$", result.stdout, re.MULTILINE)
    policy = AutoModelForCausalLM.from_pretrained(next(smoke.home.glob("outputs/store/sft-*")))
    count = policy.num_parameters()
    assert re.search(rf"^policy +{count:,} +{16 * count / 2**20:.1f}$", result.stdout, re.MULTILINE)


def test_the_chat_preset_fits_one_gpu_by_its_published_shapes(plan, tmp_path):
    tokenizer = loading.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    (tmp_path / "prompts.txt").write_text("Hello.")
    keys = ["experiment=chat_gpu", f"data.prompts={tmp_path / 'prompts.txt'}"]
    shapes = {"policy": (2048, 6144, 28, 16), "proxy": (1024, 3072, 28, 16)}
    for role, shape in (shapes | {"gold": (2560, 9728, 36, 32)}).items():
        names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
        Qwen3Config(
            **dict(zip(names, shape, strict=True)), num_key_value_heads=8, head_dim=128,
            tie_word_embeddings=True, num_labels=1,
            architectures=["Qwen3ForSequenceClassification"],
        ).save_pretrained(tmp_path / role)  # fmt: skip
        tokenizer.save_pretrained(tmp_path / role)
        keys.append(f"{role}.name={tmp_path / role}")

    def gigabytes(*more):
        sizes = Sizes(plan(*keys, *more))
        return {name: size / 1e9 for name, (_, size) in sizes.models_of_a_run().items()}, sizes

    alone, sizes = gigabytes()
    assert alone["policy"] == approx(16 * 1.7206, abs=0.01)
    assert alone["gold"] == approx(2 * 3.6335 + 4 * 0.389, abs=0.01)  # embeddings stay in float32
    assert sum(alone.values()) + sizes.working_memory() / 1e9 < 80
    assert sizes.checkpoint_of(plan(*keys).last) == 12 * 1_720_574_976
    assert gigabytes("processes=4", "sharding=fsdp")[0]["policy"] == approx(7 * 1.7206, abs=0.01)


def test_running_out_of_memory_names_the_settings(plan, tmp_path, monkeypatch):
    monkeypatch.setitem(
        job._BUILDERS, "sft", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(UserError, match=r"Out of memory in sft.*micro_batch"):
        job.run(plan(f"output_dir={tmp_path}"))


def test_offloaded_gold_gives_the_same_scores(smoke, plan, stored):
    scores, episodes = [], episodes_of(["Hi."], ["It is Rome."])
    for offload in ("false", "true"):
        planned = plan(f"output_dir={smoke.study.parent}", f"offload_gold={offload}")
        scores.append(stored(planned, "gold-calibration").load()(episodes).total.tolist())
    assert scores[0] == scores[1]


def test_reference_samples_are_shared_by_the_jobs_that_would_repeat_them(plan):
    def shared(*overrides):
        both = plan().stages["optimise"], plan(*overrides).stages["optimise"]
        kinds = ("reference-pairs", "reference-evaluation")
        return [len({run.shared_part(kind).key for run in both}) == 1 for kind in kinds]

    assert shared("labels=unbiased", "ppo.beta=1", "proxy.lr=0.1") == [True, True]
    assert shared("labels.pairs=99") == [False, True]
    assert shared("eval.samples=9") == [True, False]
    for change in ("seed=2", "ppo.temperature=0.5", "gold.lr=0.1", "sft.lr=0.1"):
        assert shared(change) == [False, False]


def test_cores_are_divided_except_for_stages_that_every_job_waits_for(plan, monkeypatch):
    monkeypatch.setenv("OVEROPT_SWEEP", "[]")
    monkeypatch.setattr(sharing.joblib, "cpu_count", lambda **_: 8)
    sharing.announce([plan(f"seed={seed}") for seed in (1, 2)], joblib_workers=4)
    assert [sharing.announced().threads(s) for s in ("gold", "proxy", "optimise")] == [8, 4, 4]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "precision"), [(1.0, "bfloat16"), (0.0, None)])
def test_scoring_is_in_bfloat16_only_if_it_passes_its_trial(
    plan, stored, tmp_path, monkeypatch, limit, precision
):
    monkeypatch.setattr(calibration, "_MOST_ROUNDING", limit)
    keys = (f"output_dir={tmp_path}", "stage=gold", "data.toy_demonstrations=192")
    plans = [plan(*keys, f"scoring_precision={own}") for own in ("float32", "bfloat16")]
    for own in plans:
        job.run(own)
    exact, tried = (stored(own, "gold-calibration") for own in plans)
    assert tried.report.get("precision") == precision and tried.report["rounding_error"] > 0
    episodes = episodes_of(["Hi.", "Hi."], ["It is Rome.", "Thanks."])
    gap = abs(tried.load()(episodes).total - exact.load()(episodes).total).max()
    assert 1e-4 < gap < 0.5 if precision else gap < 1e-4
