"""A damaged run is named, and no two things share a name."""

import os
import shutil
from pathlib import Path

import pytest

from overopt.analysis.questions import defences, scaling
from overopt.analysis.sources.load import load_study
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def study(smoke, tmp_path):
    shutil.copytree(smoke.study / "runs", tmp_path / "runs")
    return tmp_path


@pytest.mark.parametrize("lost", ["run.json", "responses-000004.*", "probes-000000.*", "*.parquet"])
def test_a_run_that_has_lost_a_file_is_named(study, lost):
    victim = schema.run_folders(study)[1]
    for file in victim.glob(lost):
        file.unlink()
    with pytest.raises(UserError, match=f"{victim.name} is damaged"):
        load_study([str(study)])


def test_a_study_copied_without_any_table_gives_its_curves(study):
    for file in study.rglob("*.parquet"):
        file.unlink()
    loaded = load_study([str(study)])
    assert len(loaded.runs) == 4 and "only its curves" in loaded.notes[0]


@pytest.mark.parametrize("names", ["γ,λ", "LR,lr", "a.b,a/b"])
def test_each_setting_has_a_chart_of_its_own(tmp_path, names):
    text = (FIXTURES / "faults" / "greek_columns.csv").read_text("utf-8")
    (tmp_path / "a.csv").write_text(text.replace("γ,λ", names), "utf-8")
    charts = scaling.answer(load_study([str(tmp_path / "a.csv")])).charts
    assert len({chart.name.casefold() for chart in charts}) == 2


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_versions_are_numbered_in_order_of_time(write_run, tmp_path, order):
    for time, content in enumerate(order):
        (tmp_path / "r.py").write_text(f"f = {content}")
        folder = write_run([0, time], proxy={"function": f"{tmp_path}/r.py:f"})
        os.utime(folder / schema.RUN_FILE, (time, time))
    panels = load_study([str(write_run.study)]).panels
    assert {p.label[-2]: p.groups[0].mean["gold"].iloc[-1] for p in panels} == {"1": 0, "2": 1}


def test_unlike_betas_are_named(write_run):
    write_run([0, 1], ppo={"beta": 0.1})
    write_run([0, 2], optimiser="grpo")
    answer = defences.answer(load_study([str(write_run.study)]))
    assert "GRPO at β = 0.04" in str(answer.findings) and "same β" not in answer.method
