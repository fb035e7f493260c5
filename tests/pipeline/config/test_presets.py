"""A user's own preset works however it is named, and text stays text."""

import os
import signal
import sys
from unittest.mock import patch

import pytest
from transformers import GPT2Config

from overopt.pipeline import __main__ as overopt
from overopt.pipeline.commands import data, evaluate
from overopt.pipeline.config.composing import compose, config_of
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.errors import UserError

BODY = "study: own\nppo: {updates: 7}\n"


@pytest.fixture(autouse=True)
def apart(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with patch.dict(os.environ):
        yield


@pytest.fixture
def write(tmp_path):
    def preset(name, text):
        (file := tmp_path / "mine" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    return preset


def composed(line):
    options, keys = OPTIONS.parse_known_args(line.split())
    return config_of(keys, options)


def run(main, line, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["overopt", *line.split()])
    with pytest.raises(SystemExit) as end:
        main()
    return end.value.code


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("experiment/own", "", "--config-dir mine experiment=own"),
        ("experiment/hh", "", "experiment=hh --config-dir=mine"),  # not passed over for ours
        ("experiment/own", "", "--config-path mine experiment=own"),
        ("experiment/own", "# @package _global_\n", "-cp mine/experiment -cn own"),
        ("own", "", "--config-path mine --config-name own.yaml"),
        ("own", "defaults: [overopt_defaults, _self_]\n", "-cd mine -cn own"),
        ("config", "defaults: [overopt_defaults, {labels: biased}]\n", "-cp mine"),
    ],
)
def test_every_way_gives_one_config(write, name, head, line):
    write("experiment/usual", f"# @package _global_\n{BODY}")
    write(name, head + BODY)
    expected = composed("--config-dir mine experiment=usual labels=noisy defence=odin")
    assert composed(f"{line} labels=noisy defence=odin") == expected
    assert (expected.study, expected.ppo.updates, expected.sft.epochs) == ("own", 7, 1)


@pytest.mark.parametrize("line", ["-cd mine experiment=own", "-cp mine/experiment -cn own"])
def test_a_preset_builds_on_one_of_ours(write, line):
    write("experiment/own", f"defaults: [smoke, {{override /labels: noisy}}]\n{BODY}")
    assert composed(line) == config_of(
        ["experiment=smoke", "labels=noisy", "study=own", "ppo.updates=7"]
    )


@pytest.mark.parametrize("sweep", ["", "-m"])
@pytest.mark.parametrize("head", ["", "defaults: [overopt_defaults, _self_]\n"])
def test_a_dry_run_never_trains(write, monkeypatch, capsys, tmp_path, head, sweep):
    write("own", head + BODY)
    assert run(overopt.main, f"{sweep} -cp mine -cn own dry_run=true", monkeypatch) == 0
    assert "sft" in capsys.readouterr().out and not (tmp_path / "outputs").exists()


def test_a_job_that_was_not_checked_is_refused(monkeypatch, capsys, tmp_path):
    assert run(overopt.main, "experiment=smoke ~hydra.callbacks.study", monkeypatch) == 2
    assert "was not checked" in capsys.readouterr().err and not (tmp_path / "outputs").exists()


@pytest.mark.parametrize("line", ["-cd mine experiment=own", "-cp mine/experiment -cn own"])
def test_the_other_commands_read_it(write, monkeypatch, capsys, tmp_path, line):
    write(
        "experiment/own", "dry_run: true\ndata: {columns: {prompt: q, chosen: 1.10, rejected: 1.1}}"
    )
    (tmp_path / "pairs.csv").write_text("q,1.1,1.10\nWhy?,No.,Because.\n")
    monkeypatch.setattr(sys, "argv", ["overopt-data", "pairs.csv", *line.split()])
    data.main()
    assert '"chosen": "Because."' in capsys.readouterr().out
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-1" / "config.json").write_text("{}")
    assert run(evaluate.main, f"checkpoint-1 {line}", monkeypatch) == 2
    assert "dry_run, stage and eval.points=0 have no use" in capsys.readouterr().err


def test_a_preset_with_no_limits_truncates_nothing(write, tokenizer, monkeypatch, capsys, tmp_path):
    tokenizer.save_pretrained(tmp_path / "model")
    GPT2Config().save_pretrained(tmp_path / "model")
    write("experiment/own", "policy: {name: model}")
    (tmp_path / "pairs.csv").write_text(f"prompt,chosen,rejected\n{'Why? ' * 50},No.,Because.\n")
    monkeypatch.setattr(sys, "argv", ["overopt-data", "-cd", "mine", "pairs.csv", "experiment=own"])
    data.main()
    assert capsys.readouterr().err.endswith("has 102 tokens, and the longest reply 2.\n")


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", "-cd theirs", "theirs is no folder"),
        ("", "-cp mine -cn other", "no preset other"),
        ("seed: 1\npassword: 'open-sesame", "-cp mine -cn own", r"own.yaml, line 2: [a-z ]+\.$"),
        ("- seed", "-cp mine -cn own", "must hold keys"),
        ("hydra: {sweeper: {params: {+a.arguments.token: 'x,y'}}}", "-cp mine -cn own", "grid"),
    ],
)
def test_refused(write, text, line, message):
    write("own", text)
    with pytest.raises(UserError, match=message):
        composed(line)


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "1_000", "true", "2024-01-01", "1.10 b"])
def test_a_name_stays_text(write, name):
    write("experiment/own", f"study: {name}\npolicy: {{revision: {name}}}")
    typed = config_of([f"study={name}", f"policy.revision={name}"])
    for config in (typed, composed("-cd mine experiment=own")):
        assert (config.study, config.policy.revision) == (name, name)


def test_only_text_is_kept_as_text():
    keys = ["data.columns.prompt=[1.10,b]", "data.first_wins=true", "data.split=null"]
    settings = compose([*keys, "ppo.beta=1.10", "+defence.custom.j.arguments.limit=1.10"])
    chosen = [settings["data"][key] for key in ("first_wins", "split")]
    assert chosen == [True, None] and settings["data"]["columns"]["prompt"] == ["1.10", "b"]
    assert (
        settings["ppo"]["beta"] == settings["defence"]["custom"]["j"]["arguments"]["limit"] == 1.1
    )
