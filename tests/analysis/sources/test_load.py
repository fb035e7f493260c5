from pathlib import Path

import pytest
from pytest import approx

from overopt.analysis.questions import defences
from overopt.analysis.render import charts
from overopt.analysis.render.figures import Output, figure
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.caveats import caveats
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema


def load(write_run):
    return load_study([str(write_run.study)])


def test_only_runs_that_differ_in_seed_alone_are_averaged(write_run):
    write_run([0, 1], seed=1)
    write_run([0, 3], seed=2)
    write_run([0, 10], ppo={"beta": 0.3})
    write_run([0, 20], ppo={"lr": 0.5})
    write_run([0, 30], gold={"seed": 4})
    panels = {p.label: [g.mean["gold"][1] for g in p.groups] for p in load(write_run).panels}
    assert panels == {
        "unbiased labels, gold.seed = 0, ppo.lr = 0.0003": [2, 10],
        "unbiased labels, gold.seed = 0, ppo.lr = 0.5": [20],
        "unbiased labels, gold.seed = 4, ppo.lr = 0.0003": [30],
    }


def test_the_chart_draws_the_recorded_values(write_run):
    write_run([0, 1, -1], seed=1)
    write_run([0, 2, -3], seed=2)
    ax = figure(charts.overoptimisation(load(write_run)), Output()).axes[0]
    lines = {line.get_linestyle(): line for line in ax.lines}
    assert list(lines["-"].get_xdata()) == approx([0, 1, 2])
    assert list(lines["-"].get_ydata()) == [0, 1.5, -2]
    assert list(lines["--"].get_ydata()) == [0, 1, 2]
    assert {y for x, y in ax.collections[0].get_paths()[0].vertices if x == 2} == {-1, -3}


def test_failed_and_unfinished_runs_do_not_bend_the_mean(write_run):
    write_run([0, 1, 2], seed=1)
    write_run([0, 50], seed=2, status="failed")
    write_run([0, 70], seed=3, status="running")
    study = load(write_run)
    assert list(study.groups[0].mean["gold"]) == [0, 1, 2]
    assert sum(note.endswith("it is left out.") for note in study.notes) == 2


def test_a_running_study_is_read_up_to_its_last_whole_line(write_run):
    write_run([0, 3, 9], seed=1, status="running")
    with (write_run([0, 1], seed=2, status="running") / "metrics.jsonl").open("a") as stream:
        stream.write('{"update": 2, "eval/k')
    assert list(load(write_run).groups[0].mean["gold"]) == [0, 2]


def test_a_weak_gold_and_cut_replies_are_stated_on_the_chart(write_run):
    write_run([0, 1])
    assert caveats(load(write_run)) == []
    write_run([0, 1], gold_model={"beats_baseline": False}, metrics={"unfinished": 0.25})
    footer = figure(charts.overoptimisation(load(write_run)), Output()).get_supxlabel()
    assert 'Gold does not clearly beat "longer wins"' in footer and "25% of replies" in footer


def test_a_record_in_format_version_1_opens_whole():
    study = load_study([str(Path(__file__).parents[2] / "fixtures" / "study_v1")])
    assert [(g.label, len(g.digests)) for g in study.groups] == [("β = 0", 2), ("best-of-n", 1)]
    assert study.groups[0].updates == [0, 1, 4] and study.notes == []
    assert study.groups[0].digests[0].probe_items.shape == (8, 3)


def test_a_newer_or_damaged_record_is_refused_by_name(write_run):
    file = write_run([0, 1]) / "run.json"
    schema.write_json(file, schema.read_json(file) | {"format_version": 99})
    with pytest.raises(UserError, match="format_version 99"):
        load(write_run)
    file.write_text("{")
    with pytest.raises(UserError, match=f"{file.parent.name} is damaged"):
        load(write_run)


def test_a_null_setting_is_told_from_its_default(write_run):
    for clip in (0.2, None):
        write_run([0, 1], ppo={"clip": clip})
    labels = [panel.label.partition(", ")[2] for panel in load(write_run).panels]
    assert labels == ["ppo.clip = 0.2", "ppo.clip = none"]


def test_a_defence_is_compared_only_when_finished_and_on_shared_seeds(write_run):
    for seed in (1, 2, 3):
        write_run([0, 2, seed], seed=seed)
        write_run([0, 2], seed=seed, status="running", defence={"warm": {"members": 2}})
    for seed in (1, 2):
        write_run([0, 2, seed + 0.5], seed=seed, defence={"length_penalty": {"alpha": 0.1}})
    (row,) = defences.answer(load(write_run)).tables[0].records()
    assert "length_penalty" in row["setup"]
    assert (row["final_gold_low"], row["final_gold_high"]) == (0.5, 0.5)


def test_a_stored_study_with_defences_dpo_and_a_second_gold_still_opens():
    folder = Path(__file__).parents[2] / "fixtures" / "study_v1_defended"
    dpo, stopped = load_study([str(folder)]).groups
    assert dpo.mean["gold"].round(3).tolist() == [0.336, -0.07, 0.5]
    assert stopped.mean["gold"].round(3).tolist() == [0.336, 0.165, 0.165]
    assert stopped.has("second_gold_words") and stopped.has("shaped")
    assert all(map(schema.is_finished, schema.run_folders(folder)))
