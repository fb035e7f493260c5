import runpy
from pathlib import Path

import pytest

from overopt.pipeline.config.composing import config_of
from overopt.pipeline.launch import job
from overopt.pipeline.store.plan import make_plan

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
LITTLE_WORK = (
    "calibration.prompts=4", "labels.pairs=16", "labels.held_out_pairs=8", "ppo.updates=2",
    "ppo.episodes=8", "eval.points=2", "eval.samples=2", "eval.probe_items=1",
)  # fmt: skip


@pytest.fixture
def case(tmp_path):
    """Tiny models, prompts and reward functions that show one fault, in `tmp_path`."""
    return lambda name: runpy.run_path(f"{FAULTS}/make_models.py")["make"](name, tmp_path)


@pytest.fixture
def own_plan(tmp_path):
    """On the policy of a case, and on its prompts and functions unless pairs are given."""

    def make(*keys):
        rewards = [f"{role}.name={tmp_path}/policy" for role in ("gold", "proxy")]
        if not any(key.startswith("data.path=") for key in keys):
            rewards = [
                f"data.prompts={tmp_path}/prompts.txt",
                f"gold.function={tmp_path}/rules.py:variety",
                f"proxy.function={tmp_path}/rules.py:letters",
            ]
        where = [f"output_dir={tmp_path}/outputs", f"policy.name={tmp_path}/policy"]
        start = ["experiment=short", "tracking.mode=disabled", *LITTLE_WORK, *where, *rewards]
        return make_plan(config_of([*start, *keys]))

    return make


@pytest.fixture
def own_study(own_plan):
    def run(*keys):
        job.run(planned := own_plan(*keys))
        return planned

    return run
