import multiprocessing
import os
import subprocess
import sys
from multiprocessing import forkserver
from pathlib import Path

import hydra
import pytest
import torch
from hypothesis import settings
from transformers import AutoConfig, AutoModelForCausalLM

from overopt.pipeline.config.presets import CONFIG_DIR
from overopt.pipeline.data.toy import world
from overopt.pipeline.launch.sweep import plan_of
from overopt.pipeline.models import loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.tokens import Codec, word_tokenizer
from overopt.pipeline.stages.results import opened

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ARCHITECTURES = {
    "gpt_neox": {"intermediate_size": 32, "hidden_dropout": 0.3, "attention_dropout": 0.3},
    "gpt2": {"resid_pdrop": 0.3, "attn_pdrop": 0.3},
    "llama": {"intermediate_size": 32, "attention_dropout": 0.3},
}
PRELOADED = [
    "overopt.pipeline.launch.job", "overopt.analysis.report", "overopt.analysis.sources.load",
    "torch._dynamo", "transformers.models.gpt_neox.modeling_gpt_neox", "hydra", "wandb", "openai",
    "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf",
]  # fmt: skip
READ_AT_IMPORT = ("PYTHON", "HF_", "OMP_")
AS_A_COMMAND = """
import atexit, gc, importlib.metadata, os, sys, threading
gc.freeze()
atexit._clear()  # or it would remove what it shares with the next command, as wandb's folder
for number in (1, 2):
    os.dup2(os.open(out / str(number), os.O_WRONLY | os.O_CREAT), number)
os.chdir(cwd)
os.environ.clear()
os.environ.update(environment)
sys.argv = line
try:
    importlib.metadata.distribution("overopt").entry_points[line[0]].load()()
finally:
    threading._shutdown()  # as Python does at its exit; this is what ends joblib's workers
    atexit._run_exitfuncs()
"""


def pytest_itemcollected(item):
    if {"command", "smoke"} & set(item.fixturenames):  # these run whole commands
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """The longest files first, so that neither core is left with one at the end."""
    items.sort(
        key=lambda item: (item.path.parent.name != "launch", "pipeline" not in item.path.parts)
    )


@pytest.fixture(scope="session", autouse=True)
def no_wandb_account(tmp_path_factory):
    """Whoever runs the tests may be logged in to wandb; the tests must never be."""
    empty = tmp_path_factory.mktemp("wandb")
    (empty / "netrc").touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("NETRC", str(empty / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_CACHE_DIR", str(empty))
        patch.setenv("WANDB_CONFIG_DIR", str(empty))
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder


def started_afresh(name, *arguments, cwd=None):
    line = [Path(sys.executable).parent / name, *map(str, arguments)]
    return subprocess.run(
        line, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Runs a command in a process of its own, forked from one that has imported the slow things."""
    context, at_first = multiprocessing.get_context("forkserver"), dict(os.environ)
    context.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()

    def run(name, *arguments, cwd=None):
        changed = {key for key, _ in os.environ.items() ^ at_first.items()}
        if not name.startswith("overopt") or any(key.startswith(READ_AT_IMPORT) for key in changed):
            return started_afresh(name, *arguments, cwd=cwd)
        folder, line = tmp_path_factory.mktemp("command"), [name, *map(str, arguments)]
        given = {
            "line": line,
            "cwd": cwd or Path.cwd(),
            "environment": dict(os.environ),
            "out": folder,
        }
        process = context.Process(target=exec, args=(AS_A_COMMAND, given))
        process.start()
        process.join(600)
        process.kill()
        streams = ((folder / str(number)).read_text() for number in (1, 2))
        return subprocess.CompletedProcess(line, process.exitcode, *streams)

    return run


@pytest.fixture(scope="session")
def plan():
    def make(*overrides):
        with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
            return plan_of(hydra.compose("config", ["experiment=smoke", *overrides]))

    return make


@pytest.fixture(scope="session")
def stored():
    return lambda planned, kind: opened(planned.stages[kind], torch.device("cpu"))


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The smoke sweep, run once with no login and no terminal, among decoys of our packages."""
    home = tmp_path_factory.mktemp("smoke")
    (home / "conf").mkdir()
    (home / "conf" / "config.yaml").write_text("theirs: true")
    for decoy in ("conf/__init__.py", "pipeline.py", "analysis.py"):
        (home / decoy).write_text("raise SystemExit('the wrong module was imported')")
    result = started_afresh("overopt", "-m", "experiment=smoke", cwd=home)
    assert result.returncode == 0, result.stderr
    result.home, result.study = home, home / "outputs" / "smoke"
    return result


@pytest.fixture(scope="session")
def tokenizer():
    tokenizer = word_tokenizer(world.all_text())
    tokenizer.pad_token = tokenizer.eos_token  # as GPT-2 and Pythia are usually set up
    return tokenizer


@pytest.fixture(scope="session", params=ARCHITECTURES)
def checkpoint(request, tokenizer, tmp_path_factory):
    """An awkward one: half precision, dropout, and generation settings that bend sampling."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        request.param,
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.3,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        **ARCHITECTURES[request.param],
    )
    model = AutoModelForCausalLM.from_config(config).half()
    model.generation_config.update(
        do_sample=True, top_k=2, top_p=0.5, repetition_penalty=2.0, min_new_tokens=9
    )
    folder = tmp_path_factory.mktemp(request.param)
    loading.save(model, tokenizer, folder)
    return folder


@pytest.fixture
def policy(checkpoint, tokenizer):
    """Many tokens end a reply, so that replies differ in length. The temperature is not 1."""
    model = loading.load_language_model(checkpoint, torch.device("cpu"))
    model.generation_config.eos_token_id = list(range(0, len(tokenizer), 6))
    return Policy(model, Codec(tokenizer, 16, 10), temperature=0.7)


@pytest.fixture(scope="session")
def prompts():
    return ["Hi.", "What is the capital of France? I think it is Rome.", "Hello. <end> Thanks."]
