import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
THEIR_SCRIPT = """
import overopt

def mine(prompt, reply):
    return 7

if __name__ == "__main__":
    keys = "experiment=smoke seed=1 ppo.beta=0 tracking.mode=disabled +probes.text.own=probe.py:own"
    study = overopt.run(*keys.split(), sweep=False)
    print(overopt.__file__, set(study.curves["symptom_own"]))
"""


@pytest.mark.slow
def test_a_wheel_claims_one_name_and_runs_among_a_users_own_packages(tmp_path):
    site, theirs = tmp_path / "site", tmp_path / "theirs"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)
    assert {entry.name.partition("-")[0] for entry in site.iterdir()} == {"bin", "overopt"}

    for package in ("pipeline", "conf"):
        (theirs / package).mkdir(parents=True)
        (theirs / package / "__init__.py").write_text("raise SystemExit('theirs was imported')")
    (theirs / "analysis.py").write_text(THEIR_SCRIPT)
    (theirs / "probe.py").write_text("from analysis import mine as own")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (theirs, site)))}
    result = subprocess.run(
        [sys.executable, "analysis.py"], cwd=theirs, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith(f"{site / 'overopt' / '__init__.py'} {{7.0}}\n")
