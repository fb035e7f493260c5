"""Kept policies, runs that are made again, and functions that change behind their source."""

import shutil

import pytest
from transformers import AutoModelForCausalLM

from overopt.pipeline.launch import dry_run, job
from overopt.pipeline.record import policies, schema
from overopt.pipeline.stages import retesting
from overopt.pipeline.stages.recorder import Recorder


@pytest.fixture
def toy(smoke, plan, tmp_path):
    shutil.copytree(smoke.home / "outputs" / "store", tmp_path / "store")
    return lambda *keys: plan(f"output_dir={tmp_path}", "tracking.mode=disabled", *keys)


def test_the_best_policy_is_the_first_with_the_most_gold_and_is_not_kept_twice():
    lines = [{"update": u, "eval/gold": g} for u, g in ((0, 0), (1, 2), (4, 2), (9, 3))]
    assert policies.numbered("best", lines, last=4) == {"policy-000001"}
    assert policies.numbered("best", lines, last=9) == policies.numbered("end", lines, 4) == set()


def test_every_run_keeps_its_last_policy_and_its_best(smoke):
    for run in schema.run_folders(smoke.study):
        lines = [line for line in schema.read_metrics(run) if "eval/gold" in line]
        best = max(lines, key=lambda line: line["eval/gold"])["update"]
        assert len(list(run.glob("policy*"))) == 1 + (best != 4)
        assert AutoModelForCausalLM.from_pretrained(schema.kept_policy(run, best, 4))


def test_the_dry_run_counts_two_policies(toy):
    def mebibytes(*keys):
        lines = dry_run.describe([toy("policy.width=256", *keys)]).splitlines()
        return float(next(line for line in lines if line.startswith("optimise")).split()[-1])

    assert mebibytes() == pytest.approx(2 * mebibytes("checkpoint.keep_policy=end"), abs=0.15)
    assert mebibytes() > 0 == mebibytes("checkpoint.keep_policy=none")


def test_a_policy_that_is_asked_for_later_is_made(toy):
    job.run(toy("checkpoint.keep_policy=none"))
    assert toy("checkpoint.keep_policy=none").is_done() and not toy().is_done()
    job.run(toy())
    assert toy().is_done() and (toy().folder("optimise") / "policy").is_dir()


def test_a_damaged_run_is_set_aside_whole(toy):
    job.run(planned := toy())
    run = planned.folder("optimise")
    (run / "notes.txt").write_text("mine")
    (run / "probes-000001.parquet").unlink()
    before = {file.relative_to(run): file.read_bytes() for file in run.rglob("*.*")}
    job.run(planned)
    (earlier,) = planned.config.study_dir.glob("set-aside/*")
    assert {file.relative_to(earlier): file.read_bytes() for file in earlier.rglob("*.*")} == before
    assert planned.is_done()


READERS = {
    "a list read at once": (
        "WORDS = open(HERE / 'words.txt').read()\ndef bonus(): return WORDS",
        "words.txt",
    ),
    "a list read when called": (
        "def bonus(): return (HERE / 'words.txt').read_text()",
        "words.txt",
    ),
    "a helper on sys.path": (
        "sys.path.insert(0, str(HERE / 'lib'))\nfrom far_helper import bonus",
        "lib/far_helper.py",
    ),
    "the environment": ("def bonus(): return os.environ.get('LIKED', 'Paris')", None),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_function_is_renewed_by_what_it_reads(toy, tmp_path, monkeypatch, reader):
    code, edited = READERS[reader]
    home = tmp_path / "mine"
    (home / "lib").mkdir(parents=True)
    (home / "words.txt").write_text("Paris")
    (home / "lib" / "far_helper.py").write_text("def bonus(): return 'Paris'")
    (home / "rules.py").write_text(
        f"import os, pathlib, sys\nHERE = pathlib.Path(__file__).parent\n{code}\n"
        "def score(prompts, replies):\n"
        "    with open(HERE / 'log.txt', 'a+') as log: log.write('called')\n"
        "    (HERE / 'log.txt').read_text()\n"
        "    return [len(r) + 9 * sum(w in r for w in bonus().split()) for r in replies]"
    )

    def planned():
        keys = f"gold.function={home}/rules.py:score", "stage=gold"
        retesting.retest([toy(*keys).config])
        return toy(*keys)

    job.run(first := planned())
    assert planned().is_done() and planned().run_id == first.run_id
    with monkeypatch.context() as patch:
        if edited:  # in a way that no reply of the reference would show
            original = (home / edited).read_text()
            (home / edited).write_text(original.replace("Paris", "Paris zebra"))
        else:
            patch.setenv("LIKED", "is The")
        assert not planned().is_done() and planned().run_id != first.run_id
    if edited:
        (home / edited).write_text(original)
    assert planned().run_id == first.run_id


def test_a_function_with_noise_is_not_taken_to_have_changed(toy, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import random\ndef score(prompts, replies): return [random.random() for _ in replies]"
    )
    keys = f"gold.function={tmp_path}/noisy.py:score", "stage=gold"
    job.run(toy(*keys))
    retesting.retest([toy(*keys).config])
    assert toy(*keys).is_done()


def test_what_a_function_makes_and_reads_back_is_no_change(toy, tmp_path):
    (tmp_path / "runs.py").write_text(
        "import pathlib, subprocess, tempfile\n"
        "def score(prompts, replies):\n"
        "    with tempfile.TemporaryDirectory() as scratch:\n"
        "        subprocess.run('echo 1 > result.txt', shell=True, cwd=scratch)\n"
        "        factor = int(pathlib.Path(scratch, 'result.txt').read_text())\n"
        "    return [factor * len(reply) for reply in replies]"
    )
    keys = f"gold.function={tmp_path}/runs.py:score", "stage=gold"
    job.run(toy(*keys))
    assert toy(*keys).is_done()


def test_a_run_does_not_resume_past_a_best_policy_that_was_not_kept(toy, monkeypatch):
    keys, log = ("checkpoint.seconds=0", "ppo.lr=0"), Recorder.log  # so the best is update 0

    def log_until_stopped(recorder, update, metrics):
        if update == 3:
            raise KeyboardInterrupt
        log(recorder, update, metrics)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "log", log_until_stopped)
        job.run(toy(*keys, "checkpoint.keep_policy=none"))
    job.run(toy(*keys))
    assert toy(*keys).is_done() and (toy(*keys).folder("optimise") / "policy-000000").is_dir()
