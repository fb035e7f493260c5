"""wandb's own settings decide, and it gets the user's text only when asked to."""

import shutil
import sys

import pytest
import wandb

from overopt.pipeline.commands import sync
from overopt.pipeline.config.schema import TrackingConfig
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema, tracking


@pytest.fixture(autouse=True)
def apart(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_commands_outrank_a_login_but_not_our_key(command, monkeypatch, mode):
    monkeypatch.setenv("WANDB_API_KEY", "ab12" * 10)
    assert tracking.resolve_mode("auto") == "online"
    assert command("wandb", mode).returncode == 0
    assert (tracking.resolve_mode("auto"), tracking.resolve_mode("online")) == (mode, "online")


def test_wandbs_variable(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "ab12" * 10)
    monkeypatch.setenv("WANDB_MODE", "dryrun")
    assert tracking.resolve_mode("auto") == "offline"
    monkeypatch.setenv("WANDB_MODE", "ofline")
    with pytest.raises(UserError, match="WANDB_ variable"):
        tracking.resolve_mode("auto")


@pytest.mark.parametrize(
    ("theirs", "ours", "used"), [(None, None, "overopt"), ("a", None, "a"), ("a", "b", "b")]
)
def test_the_project(monkeypatch, tmp_path, theirs, ours, used):
    seen = {}
    monkeypatch.setattr(wandb, "init", lambda **settings: seen.update(settings))
    if theirs:
        monkeypatch.setenv("WANDB_PROJECT", theirs)
    destination = tracking.Destination(tmp_path, "study", TrackingConfig("offline", ours))
    with tracking.tracked(destination, "run", "run", "ppo"):
        assert seen["project"] == used


def copied_run(smoke, study, number, **changes):
    """As if it had been made from other settings, and had failed on a reply."""
    original = schema.run_folders(smoke.study)[number]
    run = shutil.copytree(original, study / "runs" / original.name)
    description = schema.read_description(run)
    for section, values in changes.items():
        description["config"][section] |= values
    failure = {"status": "failed", "error": f"f raised on 'reply number {number}'"}
    schema.write_json(run / schema.RUN_FILE, description | failure)
    return run


def synced(study, monkeypatch, *keys):
    """Every byte that wandb keeps for upload, and the number of runs with a table of samples."""
    monkeypatch.setattr(sys, "argv", ["overopt-sync", str(study), *keys])
    sync.main()
    kept = b"".join(file.read_bytes() for file in study.glob("wandb/**/*") if file.is_file())
    return kept, len(list(study.glob("wandb/offline-run-*/files/media/table")))


def test_the_users_text_goes_only_when_asked_for(smoke, tmp_path, monkeypatch):
    study, own = tmp_path / "study", {"prompts": "mine.txt"}
    copied_run(smoke, study, 0, data=own, tracking={"samples": True})
    copied_run(smoke, study, 1, data=own)
    (study / "report").mkdir()
    (study / "report" / "screenshot.png").write_text("a picture of the user's")

    kept, tables = synced(study, monkeypatch, "tracking.samples=false")
    assert b"eval/gold" in kept and b"reply number" not in kept and tables == 0
    assert b"screenshot" not in kept
    kept, tables = synced(study, monkeypatch)
    assert b"reply number 0" in kept and b"reply number 1" not in kept and tables == 1
    kept, tables = synced(study, monkeypatch, "tracking.samples=true")
    assert b"reply number 1" in kept and tables == 2


@pytest.mark.parametrize(
    ("config", "goes"),
    [
        ({"data": {"world": "toy", "path": None}}, True),
        ({"data": {"world": "quiz"}, "labels": {"extra": None}}, True),
        ({"data": {"world": "quiz", "prompts": "mine.txt"}}, False),
        ({"data": {"path": "pairs.csv"}}, False),
        ({"data": {"corpus": "notes.txt"}}, False),
        ({"data": {}, "labels": {"extra": "pairs.csv"}}, False),
        ({"ppo": {"beta": 0.1}}, False),  # imported replies
    ],
)
def test_whose_text_goes_unasked(tmp_path, config, goes):
    destination = tracking.Destination(tmp_path, "study", TrackingConfig("disabled"))
    description = {"id": "run", "optimiser": "ppo", "config": config, "identity": {}}
    with tracking.tracked_run(destination, description, tmp_path) as tracker:
        assert tracker.sends_text == goes


def test_a_secret_that_an_earlier_release_recorded_is_not_sent(smoke, tmp_path, monkeypatch):
    custom = {"j": {"target": "j.py:J", "arguments": {"auth": "open-sesame", "mode": "strict"}}}
    copied_run(smoke, tmp_path / "study", 0, defence={"custom": custom})
    kept, _ = synced(tmp_path / "study", monkeypatch)
    assert b"strict" in kept and b"open-sesame" not in kept
