"""A secret reaches the user's code and nothing else, and an ordinary value is left alone."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overopt.pipeline import redaction
from overopt.pipeline.config.composing import compose, config_of, prepared
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import user_code
from overopt.pipeline.io.environment import environment
from overopt.pipeline.store.plan import describe, make_plan

AT = "+defence.custom.j.arguments"
SECRETS = {
    "auth": "on-the-command-line",
    "password": "p&ss w\\rd",
    "login": "from-the-environment",
    "token": "in-a-preset",
    "X-Api-Key": "nested-in-a-preset",
    "url": "within-a-url",
}
GIVEN = {
    **{name: SECRETS[name] for name in ("auth", "password", "login", "token")},
    "headers": {"X-Api-Key": SECRETS["X-Api-Key"]},
    "url": f"https://me:{SECRETS['url']}@host/v1",
}


@pytest.fixture(autouse=True)
def apart(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVEROPT_SECRETS", "")
    (tmp_path / "j.py").write_text(
        "class J:\n"
        "    def __init__(self, scorer, fail, **given):\n"
        f"        assert given == {GIVEN!r}, 'wrong arguments'\n"
        "        self.scorer = scorer\n"
        "        if fail:\n"
        "            raise ValueError(f'refused {given}')\n"
        "    def __call__(self, prompts, replies):\n"
        "        return self.scorer(prompts, replies)\n"
    )


def record(*keys):
    config = config_of(["experiment=smoke", "+defence.custom.j.target=j.py:J", *keys])
    return describe(make_plan(config).last)


def arguments(description):
    return description["config"]["defence"]["custom"]["j"]["arguments"]


@pytest.fixture
def sweep(smoke, command, tmp_path, monkeypatch):
    shutil.copytree(smoke.study.parent / "store", tmp_path / "outputs" / "store")
    monkeypatch.setenv("WHO", SECRETS["login"])
    (tmp_path / "mine" / "defence").mkdir(parents=True)
    in_preset = {name: GIVEN[name] for name in ("token", "headers", "url")}
    preset = {"custom": {"j": {"target": "j.py:J", "arguments": in_preset}}}
    (tmp_path / "mine" / "defence" / "j.yaml").write_text(json.dumps(preset))

    def run(*keys):
        result = command(
            "overopt", "-m", "--config-dir", "mine", "experiment=smoke", "defence=j", "seed=1",
            "ppo.beta=0", f"{AT}.auth={GIVEN['auth']}", f"{AT}.password={GIVEN['password']}",
            f"{AT}.login=${{oc.env:WHO}}", f"{AT}.fail=false,true", *keys,
        )  # fmt: skip
        files = [file for file in (tmp_path / "outputs").rglob("*") if file.is_file()]
        texts = {"stderr": result.stderr.encode()} | {file: file.read_bytes() for file in files}
        parts = [secret.partition("\\")[0].encode() for secret in SECRETS.values()]
        assert not [(place, part) for place in texts for part in parts if part in texts[place]]
        return result

    return run


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_no_file_holds_a_secret_when_one_job_finishes_and_one_fails(sweep, tmp_path, launcher):
    result = sweep(f"hydra/launcher={launcher}")
    assert result.returncode == 1 and "1 of 2 jobs failed" in result.stderr, result.stderr
    assert list(tmp_path.rglob("*.wandb"))
    runs = [json.loads(file.read_text()) for file in tmp_path.glob("outputs/*/runs/*/run.json")]
    (error,) = [run["error"] for run in runs if run["status"] == "failed"]
    assert "'auth': '***'" in error and "'login': '${oc.env:WHO}'" in error
    assert [arguments(run)["url"] for run in runs] == ["https://me:***@host/v1"] * 2


def test_no_file_holds_a_secret_when_the_launcher_cannot_start(sweep, tmp_path):
    result = sweep("hydra/launcher=joblib", "hydra.launcher.prefer=nothing")
    assert "the launcher gave up" in result.stderr and list(tmp_path.rglob("multirun.yaml"))


@pytest.mark.parametrize(
    ("override", "stored"),
    [
        ("credentials={user:me,pin:1234}", {"user": "***", "pin": "***"}),
        ("client={accessToken:abc,retries:3}", {"accessToken": "***", "retries": 3}),
        ("api_keys=[a,b]", ["***", "***"]),
        ("openai_key=abc", "***"),
        ("at=http://host/v1?x=1&api_key=abc", "http://host/v1?x=1&api_key=***"),
        ("at=https://abc@host/repo", "https://***@host/repo"),
        ("anything=${oc.env:WHO}", "${oc.env:WHO}"),
        ("credentials=${oc.env:WHO}", "${oc.env:WHO}"),
        ("header='Bearer ${oc.env:WHO}'", "Bearer ${oc.env:WHO}"),
        ("max_tokens=100000", 100000),
        ("sort_key=length_in_tokens_2024", "length_in_tokens_2024"),
        ("eos_token=<|endoftext|>", "<|endoftext|>"),
        ("key_file=sk-learn_model_for_ranking.pkl", "sk-learn_model_for_ranking.pkl"),
        ("author=somebody", "somebody"),
        ("use_auth=true", True),
        ("at=ssh://git@host/repo?sort_key=name", "ssh://git@host/repo?sort_key=name"),
        ("beta=${ppo.beta}", 0.05),
    ],
)
def test_what_is_stored(monkeypatch, override, stored):
    monkeypatch.setenv("WHO", "somebody")
    assert list(arguments(record(f"{AT}.{override}")).values()) == [stored]


def test_a_files_name_is_kept_whatever_it_looks_like(tmp_path):
    target = "hf_reward_model_wrapper.py:f"
    (tmp_path / target[:-2]).write_text("def f(prompts, replies): ...")
    assert record(f"gold.function={target}")["config"]["gold"]["function"] == target
    assert target in str(UserError(f"cannot find {target}"))


def test_another_value_from_the_environment_is_another_run_and_set_up(monkeypatch):
    runs = []
    for limit in ("0.123", "0.456", "0.123"):
        monkeypatch.setenv("LIMIT", limit)
        runs.append(record(f"{AT}.limit='${{oc.decode:${{oc.env:LIMIT}}}}'"))
        assert limit not in json.dumps(runs[-1])
    assert runs[0] == runs[2]
    assert runs[0]["id"] != runs[1]["id"] and runs[0]["identity"] != runs[1]["identity"]
    assert runs[0]["id"] == record(f"{AT}.limit=0.123")["id"]


def test_a_judges_url_keeps_its_host(monkeypatch):
    monkeypatch.setenv("HOST", "judge.example")
    monkeypatch.setenv("PW", "open-sesame")
    url = "gold.judge.url='http://me:${oc.env:PW}@${oc.env:HOST}/v1'"
    stored = record(url, "gold.judge.model=m")["config"]["gold"]["judge"]["url"]
    assert stored == "http://me:${oc.env:PW}@judge.example/v1"


def test_an_error_loses_whole_values_only(monkeypatch, tmp_path):
    monkeypatch.setenv("JUDGE_KEY", "open-sesame")
    prepared([f"{AT}.password=pass"])
    (tmp_path / "p.py").write_text("raise OSError('open-sesame or pass, in two passes')")
    with pytest.raises(UserError, match=r"\*\*\* or \*\*\*, in two passes"):
        user_code.load("probe", "p.py:f")


@pytest.mark.slow
@settings(max_examples=12)
@given(st.text("abXY019-_.&#'\" \\/@é", min_size=4, max_size=20).map("k{}&k".format))
def test_a_secret_leaves_the_command_line_and_errors_and_reaches_the_config(key):
    override = f"{AT}.api_key={key}"
    with environment({"OVEROPT_SECRETS": None}):
        assert prepared([override]) == [f"{AT}.api_key='${{secret:0}}'"]
        assert compose([override])["defence"]["custom"]["j"]["arguments"]["api_key"] == key
        assert "&" not in redaction.without_secrets(repr(ValueError(repr(key))))
