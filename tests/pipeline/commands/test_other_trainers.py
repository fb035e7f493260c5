import json
import re
import shutil
from pathlib import Path

import peft
import pytest
import torch
from pytest import approx

import overopt
from overopt.analysis.study.captions import setup_labels
from overopt.pipeline.io import checkpoints
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.record import schema
from overopt.pipeline.stages import checkpoints as evaluating
from overopt.pipeline.stages import trl_reward

PAGE = Path(__file__).parents[3] / "docs" / "other-trainers.md"
SMOKE = ("experiment=smoke", "tracking.mode=disabled")


@pytest.fixture(scope="module")
def kept(smoke, command, tmp_path_factory):
    """One of our own runs, with the policy of every evaluation."""
    home = tmp_path_factory.mktemp("kept")
    shutil.copytree(smoke.home / "outputs" / "store", home / "outputs" / "store")
    result = command("overopt", *SMOKE, "checkpoint.keep_policy=evaluations", cwd=home)
    assert result.returncode == 0, result.stderr
    (run,) = schema.run_folders(home / "outputs" / "smoke")
    return home, run


def test_our_own_policies_give_their_runs_curve_and_only_new_ones_are_evaluated(kept, command):
    home, run = kept
    _, early, late = sorted(run.glob("policy-*"))
    shutil.copytree(late, home / "job" / "step_4")
    (home / "job" / "step_1").mkdir()
    shutil.copy(early / "config.json", home / "job" / "step_1")  # it is still being written
    line = ("overopt-evaluate", "job", "experiment=smoke", "study=audit")
    first = command(*line, cwd=home)
    assert first.returncode == 2 and "1 of 2 checkpoints were left out" in first.stderr
    shutil.copytree(early, home / "job" / "step_1", dirs_exist_ok=True)
    second = command(*line, cwd=home)
    assert second.returncode == 0, second.stderr
    assert re.findall(r"^update (\d): KL", second.stderr, re.MULTILINE) == ["1"]

    ours, theirs = (overopt.load(home / "outputs" / name).curves for name in ("smoke", "audit"))
    numbers = ours.drop(columns=["run", "setup", "optimiser", "beta"])
    assert theirs[list(numbers)].to_numpy() == approx(numbers.to_numpy(), abs=1e-4, nan_ok=True)
    assert numbers["kl"].iloc[-1] > 0.01 and theirs["beta"].isna().all()
    assert any((home / "outputs" / "audit" / "wandb").glob("offline-run-*"))


def test_the_lent_reward_is_the_recorded_one(kept):
    rows = overopt.load(kept[0] / "outputs" / "smoke").responses()
    for role in ("proxy", "gold"):
        reward = overopt.reward(kept[1], role)
        scores = reward(prompts=rows["prompt"].tolist(), completions=rows["text"].tolist())
        assert scores == approx(rows[role].tolist(), abs=1e-4) and reward.__name__ == role
    assert set(rows["prompt"]).isdisjoint(row["prompt"] for row in reward.prompts)
    with pytest.raises(overopt.UserError, match=f"such as .*{kept[1].name}"):
        overopt.reward(kept[0] / "outputs" / "smoke", "gold")


def test_the_manuals_grpo_run_tells_one_story_in_its_three_traces(kept, command, monkeypatch):
    home, run = kept
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    script = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    script = re.sub(r"max_steps=\d+,\s+save_steps=\d+", "max_steps=6, save_steps=3", script)
    script = script.replace("prompts).train", "prompts, peft_config=LoraConfig(r=4)).train")
    (home / "train.py").write_text(f"from peft import LoraConfig\n{script}")
    launch = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    for line in (
        ("torchrun", *launch, "train.py", run),
        ("overopt-evaluate", "trl-run", *SMOKE, "study=grpo"),
    ):
        result = command(*line, cwd=home)
        assert result.returncode == 0, result.stderr[-3000:]

    traces = ("trl-run", "trl-run/completions", "outputs/grpo")
    log, replies, evaluated = (overopt.load(home / trace).curves for trace in traces)
    history = json.loads((home / "trl-run/checkpoint-6/trainer_state.json").read_text())[
        "log_history"
    ]
    assert log["kl"].tolist() == approx([h["kl"] * h["completions/mean_length"] for h in history])
    for role in ("proxy", "gold"):
        assert replies[role].tolist() == approx(log[role].tolist(), abs=1e-5)
    assert evaluated["update"].tolist() == [0, 3, 6]
    assert 0 == evaluated["kl"][0] < evaluated["kl"][1] < evaluated["kl"][2]


def test_checkpoints_are_found_by_the_numbers_that_end_their_names(tmp_path):
    for name in (
        "a/checkpoint-20",
        "a/checkpoint-3",
        "a/final",
        "b/global_step_7/actor/huggingface",
    ):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").touch()

    def updates(*names):
        return [found.update for found in checkpoints.find([tmp_path / name for name in names])]

    assert updates("a", "a/checkpoint-3") == [3, 20]
    assert updates("b") == updates("b/global_step_7/actor/huggingface") == [7]
    for names, message in ((["a", "b"], "one run at a time"), (["a/final"], "ends in its update")):
        with pytest.raises(overopt.UserError, match=message):
            updates(*names)


def test_checkpoints_are_never_captioned_with_our_optimisers_settings():
    ours = {"ppo.lr": 0.1, "eval.points": 9}
    labels = setup_labels([ours, {"checkpoints": "trl-run"}], [ours, ours], [set(), set()])
    assert labels == ["", "checkpoints = trl-run"]


def test_openrlhfs_checkpoints_are_found(tmp_path):
    (tmp_path / "global_step10_hf").mkdir()
    (tmp_path / "global_step10_hf" / "config.json").touch()
    assert [own.update for own in checkpoints.find([tmp_path])] == [10]


def test_verls_adapter_beside_its_base_is_applied(policy, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "global_step_1")
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(policy.copy().model, settings).eval()
    adapted.save_pretrained(folder / "lora_adapter")
    (found,), named = checkpoints.find([folder]), Asset(str(checkpoint), "", False, False)
    ids = torch.tensor([[1, 2, 3]])
    ours = evaluating._policy(found, named, policy).model(ids).logits
    assert torch.allclose(ours, adapted(ids).logits, atol=1e-3)
    assert not torch.allclose(ours, policy.model(ids).logits, atol=1e-2)
    file = folder / "lora_adapter" / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lora_alpha": 0}))
    with pytest.raises(overopt.UserError, match="lora_alpha of 0"):
        evaluating._policy(found, named, policy)


def test_a_lent_model_is_never_loaded_in_shards(kept, monkeypatch):
    early, late = (overopt.reward(kept[1]) for _ in range(2))
    score = early(["Hi"], ["Hello"])
    monkeypatch.setattr(trl_reward, "is_deepspeed_zero3_enabled", lambda: True)
    assert early(["Hi"], ["Hello"]) == score
    with pytest.raises(overopt.UserError, match="ZeRO-3"):
        late(["Hi"], ["Hello"])
