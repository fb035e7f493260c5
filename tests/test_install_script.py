import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "install.py"


@pytest.mark.parametrize(
    ("gpu", "cpu_build_at", "cpu_attempts"),
    [(False, 1, 1), (False, 2, 2), (False, 0, 2), (True, 1, 0)],
)
def test_a_cpu_build_is_preferred_but_not_needed(monkeypatch, gpu, cpu_build_at, cpu_attempts):
    calls = []

    def run(line, **_):
        if line[0] == "nvidia-smi":
            return subprocess.CompletedProcess(line, 0, "GPU 0" if gpu else "No devices")
        calls.append(" ".join(line))
        return subprocess.CompletedProcess(line, "+cpu" in calls[-1] and len(calls) != cpu_build_at)

    main = runpy.run_path(SCRIPT)["main"]
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit) as ending:
        main()
    assert ending.value.code == 0
    assert ["+cpu" in call for call in calls] == [True] * cpu_attempts + [False]
    assert calls[-1].endswith("--editable .[dev]")
