"""What is asked for is done, or it is said why not, and the exit status is true."""

import itertools
import resource
import shutil
import subprocess
import sys

import hydra
import pandas as pd
import peft
import pytest
from transformers import AutoModelForCausalLM

from overopt.pipeline.config import idle
from overopt.pipeline.config.composing import compose, config_of, prepared
from overopt.pipeline.config.presets import CONFIG_DIR
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import job
from overopt.pipeline.launch.sweep import plans_of
from overopt.pipeline.progress import speak_as
from overopt.pipeline.record import schema

QUIET = ("experiment=smoke", "tracking.mode=disabled")


def planned(*overrides):
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        sweep = hydra.compose("config", [*QUIET, "hydra.mode=MULTIRUN"], return_hydra_config=True)
        sweep.hydra.overrides.task = prepared([*QUIET, *overrides])  # `compose` takes no sweep
        return plans_of(sweep, "config")


@pytest.fixture
def home(smoke, tmp_path):
    shutil.copytree(smoke.study.parent / "store", tmp_path / "outputs" / "store")
    return tmp_path


@pytest.mark.slow
def test_quick_planning_gives_the_configs_that_hydra_composes():
    axes = {"ppo.beta": ["0", "1e-2"], "seed": ["1"], "labels": ["biased", "unbiased"]}
    axes |= {"ppo.clip": ["null", "0.1"], "study": ["a", "s${seed}"]}
    jobs = itertools.product(*([f"{key}={v}" for v in values] for key, values in axes.items()))
    plans = planned(*(f"{key}={','.join(values)}" for key, values in axes.items()))
    assert [plan.config for plan in plans] == [config_of([*QUIET, *own]) for own in jobs]


@pytest.mark.slow
def test_values_as_people_type_them():
    assert len(planned("defence=glob(ensemble*)")) == 3 * 4
    assert {plan.config.study for plan in planned("study=étude")} == {"étude"}
    assert {plan.config.study for plan in planned("study=1.1,1.10")} == {"1.1", "1.10"}
    for path in ("pairs (1).csv", "Bob's pairs.csv", "a=b [2].csv", "данные.csv"):
        assert compose([f"data.path={path}"])["data"]["path"] == path


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=range(1,5001)", "over 5,000 jobs"),
        ("seed=range(1,10000000000)", "over 5,000 jobs"),
        ("seed=range(3,1)", "no job would run"),
        ("ppo.episodes=1000000", "limit of 131,072"),
        ("eval.samples=10000", "limit of 4,096"),
        ("labels.pairs=1000000000", "limit of 10,000,000"),
        ("study=a (1), b", "quotes of its own"),
    ],
)
def test_refused_at_once(override, message):
    with pytest.raises(UserError, match=message):
        planned(override)


@pytest.mark.parametrize("place", [f"study={'a' * 300}", "output_dir=file/inside"])
def test_a_place_that_cannot_be_written(command, tmp_path, place):
    (tmp_path / "file").touch()
    result = command("overopt", "-m", *QUIET, place, cwd=tmp_path)
    assert result.returncode == 2 and "Cannot write to" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("optimiser=ppo,grpo ppo.beta=0,0.1", "in 4 of the 8 jobs, as it does not reach grpo"),
        ("optimiser=ppo,grpo ppo.beta=0,0.1", "stays 0.04. To set that, type grpo.beta=0,0.1."),
        ("lora.alpha=4", "lora.alpha does nothing, as lora.rank is not set"),
        ("labels.source=data labels=biased", "no simulated labeller"),
        ("gold.function=verifier gold.lr=0.1", "gold is not trained"),
        ("data.split=test", "no file is read"),
        ("ppo.beta=0,1 ppo.temperature=0.9 gold.lr=0.1 labels=biased", None),
        ("optimiser=ppo,grpo ppo.beta=0 grpo.beta=0", None),
    ],
)
def test_a_setting_that_does_nothing(overrides, said):
    asked = dict(override.split("=") for override in overrides.split())
    found = idle.warnings(asked, [plan.config for plan in planned(*overrides.split())])
    assert (len(found) == 1 and said in found[0]) if said else not found


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_limit_on_the_size_of_files_is_one_line(home, is_stored):
    place = "outputs" if is_stored else "empty"
    result = subprocess.run(
        [sys.executable, "-m", "overopt.pipeline", *QUIET, "checkpoint.seconds=0",
         f"output_dir={place}"], cwd=home, capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200 * 1024,) * 2),
    )  # fmt: skip
    line = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert line.startswith(f"Error: {place}/") and "File too large" in line


def test_a_function_that_exits_fails_its_job(command, home):
    (home / "r.py").write_text("import sys\ndef f(prompts, replies): sys.exit()")
    result = command("overopt", "-m", *QUIET, "seed=1", "proxy.function=r.py:f", cwd=home)
    assert result.returncode == 1 and "SystemExit" in result.stderr
    assert "2 of 2 jobs failed" in result.stderr


def test_a_function_that_is_edited_mid_sweep(command, home):
    (home / "r.py").write_text(
        "from pathlib import Path\n"
        "def f(prompts, replies):\n"
        "    if list(Path().glob('outputs/smoke/runs/*/metrics.jsonl')):\n"
        "        print('#', file=open(__file__, 'a'))\n"
        "    return list(map(len, replies))\n"
    )
    result = command("overopt", "-m", *QUIET, "seed=1", "proxy.function=r.py:f", cwd=home)
    (finished,) = schema.run_folders(home / "outputs" / "smoke")
    assert result.returncode == 1 and "changed after this sweep began" in result.stderr
    assert f"{finished.name}  " in result.stderr and "1 of 2 jobs failed" in result.stderr


def test_tied_groups_and_the_penalty_are_logged_and_reported(plan, home, capsys, command):
    # Few replies end within five tokens, so most get the penalty.
    settings = (
        "optimiser=grpo", "policy.max_reply_tokens=5", "sft.epochs=0", "grpo.unfinished_score=-2",
        "grpo.group=2",
    )  # fmt: skip
    reference = plan(f"output_dir={home / 'outputs'}").folder("sft")
    run = plan(*QUIET[1:], f"output_dir={home / 'outputs'}", f"policy.name={reference}", *settings)
    speak_as("")
    job.run(run)
    lines = pd.DataFrame(schema.read_metrics(run.folder("optimise"))).dropna(subset="train/score")
    assert (lines["train/tied_groups"] >= 2 * lines["train/unfinished"] - 1).all()
    assert (lines["train/score"] < lines["train/score_as_generated"]).all()
    assert command("overopt-report", run.config.study_dir).returncode == 0
    caveats = str(schema.read_json(run.config.study_dir / "report" / "summary.json")["caveats"])
    assert "grpo.unfinished_score = −2.00" in caveats and "of a run's groups" in caveats


def test_a_study_of_an_adapter(plan, home):
    place = (*QUIET[1:], f"output_dir={home / 'outputs'}")
    base = AutoModelForCausalLM.from_pretrained(plan(*place).folder("sft"))
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False))
    adapted.save_pretrained(home / "adapter")
    run = plan(*place, f"policy.name={home / 'adapter'}", "sft.epochs=0", "gold.width=16")
    job.run(run)
    assert run.is_done() and (run.folder("proxy") / "model.safetensors").is_file()
