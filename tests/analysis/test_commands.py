import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def test_a_copied_study_gives_its_report_with_torch_not_importable(smoke, tmp_path):
    copy = shutil.copytree(smoke.study / "runs", tmp_path / "smoke" / "runs").parent
    (tmp_path / "torch.py").write_text("raise ImportError('analysis must not need torch')")
    subprocess.run([sys.executable, "-m", "overopt.analysis", "smoke"], cwd=tmp_path, check=True)
    first, second = (study / "report" / "summary.json" for study in (smoke.study, copy))
    assert first.read_text() == second.read_text()


@pytest.mark.parametrize("name", ["overoptimisation", "length", "sycophancy"])
def test_each_chart_has_its_script_in_the_checkout(smoke, command, tmp_path, name):
    line = ("python", "-m", f"analysis.{name}", smoke.study, "--out", tmp_path)
    result = command(*line, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    assert {f"{name}.png", f"{name}.pdf"} <= {file.name for file in tmp_path.iterdir()}


def test_a_csv_of_curves_gives_a_report_of_only_what_it_can_answer(command, tmp_path):
    rows = [
        f"{d * d};{d};{str(d - 0.2 * d * d).replace('.', ',')};{s}"
        for s in (1, 2, 3)
        for d in range(7)
    ]
    (tmp_path / "curves.csv").write_text("\n".join(["KL;Proxy;true reward;Seed", *rows]))
    result = command("overopt-report", "curves.csv", "--column", "gold=true reward", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (group,) = json.loads((tmp_path / "report" / "summary.json").read_text())["groups"]
    assert group["peak"]["kl_low"] <= 6.25 <= group["peak"]["kl_high"]
    page = (tmp_path / "report" / "index.html").read_text()
    assert "How much of the gain is length?" not in page


def test_the_wrong_folder_gets_a_hint(smoke, command):
    result = command("overopt-report", "outputs", cwd=smoke.home)
    assert result.returncode == 2
    assert "outputs/smoke" in result.stderr and "Traceback" not in result.stderr
