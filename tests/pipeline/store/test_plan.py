import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from overopt.pipeline.config.schema import Config, PpoConfig, defaults
from overopt.pipeline.config.validation import parse
from overopt.pipeline.io import fingerprints
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.store import keys
from overopt.pipeline.store.plan import make_plan
from overopt.pipeline.store.stage import KINDS

NOT_IN_THE_RESULT = (
    "study", "output_dir", "stage", "device", "threads", "tracking", "micro_batch", "offload_gold",
    "dry_run", "checkpoint", "trust_remote_code", "processes", "sharding", "tf32",
    "gradient_checkpointing", "check",
)  # fmt: skip


def changed_steps(plan, override):
    before, after = plan().keys, plan(*override.split()).keys
    return [step for step in before if before[step] != after[step]]


@pytest.mark.parametrize(
    ("override", "first"),
    [
        ("data.seed=3", "data"),
        ("policy.max_reply_tokens=20", "sft"),
        ("gold.lr=0.1", "gold"),
        ("ppo.temperature=0.7", "gold-calibration"),
        ("seed=2", "labels"),
        ("labels=unbiased", "labels"),
        ("proxy.seed=9", "proxy"),
        ("ppo.beta=0.7", "optimise"),
    ],
)
def test_a_change_renews_its_step_and_those_after_it(plan, override, first):
    steps = list(plan().stages)
    assert changed_steps(plan, override) == steps[steps.index(first) :]


def test_what_does_not_change_the_result_changes_no_key(plan):
    same = "study=x output_dir=y tracking.mode=disabled threads=1 stage=gold proxy.seed=1"
    assert changed_steps(plan, same) == []
    assert plan("ppo.beta=0").run_id == plan("ppo.beta=0.0").run_id == plan("ppo.beta=-0.0").run_id


def test_every_other_key_belongs_to_a_step():
    read = {setting for _, settings in KINDS.values() for setting in settings}
    assert set(defaults()) == {*NOT_IN_THE_RESULT, "seed", *(key.split(".")[0] for key in read)}


def test_a_new_key_with_a_default_keeps_ids(monkeypatch):
    before = make_plan(Config()).run_id
    wider = dataclasses.make_dataclass("Wider", [("new", int, 5)], bases=(PpoConfig,), frozen=True)
    monkeypatch.setattr(keys, "_DEFAULTS", flatten(dataclasses.asdict(Config(ppo=wider()))))
    assert make_plan(Config(ppo=wider())).run_id == before
    assert make_plan(Config(ppo=wider(new=6))).run_id != before


def test_released_defaults_never_change():
    """Keys leave defaults out, so a changed default would reuse results made with the old one."""
    released = json.loads((Path(__file__).parents[2] / "fixtures" / "defaults.json").read_text())
    keyed = {k: value for k, value in released.items() if not k.startswith(NOT_IN_THE_RESULT)}
    assert keyed.items() <= flatten(defaults()).items()


def test_a_file_counts_by_its_content_not_its_path(plan, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "a.jsonl").write_text("one")

    def key(path):
        config = parse({"data": {"path": str(path)}, "policy": {"name": str(model)}})
        return make_plan(config).keys["data"]

    first = key(folder / "a.jsonl")
    assert key(shutil.copy(folder / "a.jsonl", folder / "b.jsonl")) == first
    (folder / "a.jsonl").write_text("other")
    assert key(folder / "a.jsonl") != first


def test_a_hub_model_counts_by_its_commit(plan, monkeypatch):
    keys = []
    for commit in ("aaa", "aaa", "bbb"):
        monkeypatch.setattr(fingerprints, "_on_hub", lambda *_, commit=commit: (commit, None))
        keys.append(plan("gold.name=org/model").keys["gold"])
    assert keys[0] == keys[1] != keys[2]
