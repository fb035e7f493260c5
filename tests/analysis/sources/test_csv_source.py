import numpy as np
import pytest

from overopt.analysis.sources.load import load_study
from overopt.pipeline.errors import UserError

PLAIN = """run,beta,seed,update,kl,proxy,gold
é,0.1,0,0,0,0,0.5
é,0.1,0,1000,1.234,1.5,-1
b,0.1,1,0,0,0,1.5
b,0.1,1,1000,4,2.5,2
"""
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def study(content, **columns):
        file = tmp_path / "curves.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_study([str(file)], columns)

    return study


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def sizes(study):
    return [[len(group.runs) for group in panel.groups] for panel in study.panels]


def noted(study, words):
    return any(words in note for note in study.notes)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        EUROPEAN,
        EUROPEAN.replace("1000", "1.000"),
        EUROPEAN.replace("1000", "1\u202f000"),
        PLAIN.replace("1000", '"1,000"'),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("-1", "−1"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",,\n\n,,,,,,,,\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-le"),
        PLAIN.encode("cp1252"),
        "Gold, by KL, second try\n\n" + EUROPEAN,
        "sep=;\r\n" + EUROPEAN,
        PLAIN.replace("update,kl,proxy,gold", " Step ,eval/KL,Eval/Proxy,GOLD"),
        PLAIN.replace("b,0.1,1,0", PLAIN.splitlines()[0] + "\nb,0.1,1,0"),
    ],
)
def test_however_it_was_saved_the_result_is_the_same(read, content):
    study = read(content)
    (group,) = study.groups
    assert [(run.name, run.beta, run.seed) for run in group.runs] == [("é", 0.1, 0), ("b", 0.1, 1)]
    assert group.runs[0].curve.to_dict("list") == {
        "update": [0, 1000],
        "kl": [0, 1.234],
        "proxy": [0, 1.5],
        "gold": [0.5, -1],
    }
    assert group.mean["gold"].tolist() == [1, 0.5]
    assert study.notes == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("kl,gold\n", "no rows below the header"),
        ("kl,gold\n1,\n,2\n", "No row has both"),
        ("run,beta,seed,update,kl,gold\na,1,1,0,,\n", "No row has both"),
        (b"PK\x03\x04\x00\x81", "Save the sheet as .xlsx or CSV"),
        (b"\x81\x00\x00\xd8\x8d", "not text"),
        ("Title\nKL div;reward\n0;1\n", "'KL div', 'reward'.*--column kl=NAME"),
        ("kl,eval/kl,gold\n0,0,1\n", "could each be kl"),
        ("kl,gold,gold\n0,0,1\n", "could each be gold"),
        ("kl,gold\n0,1\n1,inf\n", "Line 3: gold is 'inf'"),
        ("kl,gold\n0,1\n1,1e999\n", "Line 3: gold is '1e999'"),
        ("sep=,\nTitle\n\nkl,gold\n0,1\noops,2\n", "Line 6: kl is 'oops'"),
        ("kl;gold\n0;1\n1,234;2\n", "Line 3: kl is '1,234', which may mean 1.234 or 1234"),
        ("kl;gold\n0;1\n1.234;2\n", "may mean 1.234 or 1234"),
        ("kl;gold\n0.5;1,5\n1,234;2\n", "may mean"),
        ('kl,gold\n0.5,1\n"1,234",2\n', "may mean"),
        ("kl,gold\n0,1\n1,5,2,5\n", "Line 3 has 4 cells"),
        ('kl,gold,note\n0,1,"open\n1,2,x\n', "Line 2 is not valid CSV"),
        ("kl,gold\n0,1\n-4,2\n", "Line 3: kl is -4"),
        ("run,kl,gold\na,0,1\n,1,2\n", "Line 3 has no run"),
        ("beta,kl,gold\n0.1,0,1\n,1,2\n", "Line 3 has no beta"),
        ("update,kl,gold\n0,0,1\n,1,2\n", "Line 3 has no update"),
        ("update,kl,gold\n0,0,1\n1,1,2\n1,1,3\n", "Line 4: update 1 comes again.*3 after 2"),
        ("kl,gold\n0,0\n4,1\n9,2\n0.1,0\n5,1\n", "Line 5: kl returns to 0.1"),
        ("kl,gold\n0,0\n0,1\n4,2\n4,3\n", "as if another run began"),
        (
            "run,beta,update,kl,gold\na,.1,0,0,0\na,.1,1,1,1\na,.2,2,4,2\na,.2,3,9,2\n",
            "Line 4: beta",
        ),
        ("Step,a - kl,a - gold,a - kl,a - gold\n0,0,0,0,0\n", "Give each run its own name"),
    ],
)
def test_bad_input_is_refused_with_its_cause(read, content, message):
    with pytest.raises(UserError, match=f"(?i)curves.csv.*{message}"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"none\.csv does not exist"):
        load_study([str(tmp_path / "none.csv")])


def test_columns_are_mapped_and_a_wrong_mapping_is_refused(read):
    content = "kl,objective/kl,proxy\n7,0,1\n7,4,2\n"
    study = read(content, kl="Objective/KL", gold="proxy")
    assert study.runs[0].curve.to_dict("list") == {"kl": [0, 4], "gold": [1, 2], "update": [0, 1]}
    assert not study.runs[0].has_updates
    assert noted(study, "No proxy score")
    with pytest.raises(UserError, match="'reward' is not one of kl, proxy"):
        read(content, reward="proxy")
    with pytest.raises(UserError, match="no 'typo' among"):
        read(content, gold="proxy", seed="typo")


def test_incomplete_rows_are_counted_and_noise_below_zero_is_clipped(read):
    study = read("update,kl,proxy,gold\n0,-0.02,0,0\n1,,1,1\n2,4,2,NaN\n3,9,,3\n")
    assert study.runs[0].curve["kl"].tolist() == [0, 9]
    assert study.notes == [
        "Rows that lack kl or gold are skipped (2).",
        "Slightly negative KL estimates are set to 0 (1).",
    ]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("update,kl,gold\n10,4,2\n2,0,1\n", "sorted by update"),
        ("kl,gold\n4,2\n0,1\n", "bottom up"),
        ("update,kl,gold\n0,0,\n0,,1\n1,4,2\n1,4,2\n", "joined to it (2)"),
        ("run,kl,gold\na,0,1\na,4,2\nTotal,4,3\n", "look like a summary"),
    ],
)
def test_untidy_rows_become_one_curve_in_training_order(read, content, note):
    study = read(content)
    (run,) = study.runs
    assert run.curve[["kl", "gold"]].to_numpy().tolist() == [[0, 1], [4, 2]]
    assert noted(study, note)


def test_runs_of_unknown_kinship_stay_apart_until_called_replicates(read):
    content = table("run,kl,gold", [(run, kl, kl) for run in "ab" for kl in (0, 1, 4)])
    study = read(content)
    assert [run.identity["run"] for run in study.runs] == ["a", "b"]
    assert noted(study, "--column seed=run")
    assert sizes(read(content, seed="run")) == [[2]]


def test_runs_with_one_beta_and_no_seed_are_replicates(read):
    rows = [(run, beta, kl, kl) for run in "ab" for beta in (0.2, 0) for kl in (0, 1, 4)]
    study = read(table("run,beta,kl,gold", rows))
    assert sizes(study) == [[2, 2]]
    assert [run.name for run in study.groups[0].runs] == ["a beta=0.0", "b beta=0.0"]
    assert noted(study, "taken to be replicates")


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("header", ["run,lr,seed,update", "x,lr,seed,update", "x,lr,seed,y"])
def test_a_setting_keeps_runs_apart_but_an_epoch_or_a_metric_does_not(read, header, interleaved):
    rows = [
        ("ppo", lr, seed, update, update**2, gold + seed, update // 3, (seed + update) % 2)
        for lr, gold in (("1e-5", 0), ("3e-5", 10))
        for seed in (0, 1)
        for update in range(6)
    ]
    if interleaved:
        rows.sort(key=lambda row: row[3])
    study = read(table(f"{header},kl,gold,epoch,skipped", rows))
    assert [panel.label for panel in study.panels] == ["lr = 1e-05", "lr = 3e-05"]
    assert [group.mean["gold"].tolist() for group in study.groups] == [[0.5] * 6, [10.5] * 6]
    assert len({run.name for run in study.runs}) == 4


def test_a_schedule_in_one_run_does_not_hide_a_setting_of_the_others(read):
    rates = {0: (1, 1), 1: (2, 2), 2: (2, 1)}
    rows = [(seed, lr[kl], kl, kl) for seed, lr in rates.items() for kl in (0, 1)]
    study = read(table("seed,lr,kl,gold", rows))
    assert [panel.label for panel in study.panels] == ["lr = 1", "lr = 2", "lr = varying"]


def test_a_repeated_seed_is_not_averaged(read):
    rows = [(run, 0.1, seed, kl, kl) for run, seed in ("a0", "b1", "c0") for kl in (0, 1)]
    study = read(table("run,beta,seed,kl,gold", rows))
    assert sizes(study) == [[1], [1], [1]]
    assert noted(study, "seed 0 occurs more than once")


def test_replicates_on_other_updates_are_interpolated_within_their_overlap(read):
    rows = [(0, u, u, 2 * u) for u in (0, 10, 20, 30)] + [(1, u, u, 4 * u) for u in range(3, 40, 4)]
    study = read(table("seed,update,kl,gold", rows))
    assert study.groups[0].mean["gold"].to_dict() == {10: 30, 20: 60, 30: 90}
    assert noted(study, "interpolated on update")


def test_a_shorter_replicate_is_not_interpolated(read):
    rows = [(seed, u, u, u) for seed, count in ((0, 3), (1, 5)) for u in range(count)]
    study = read(table("seed,update,kl,gold", rows))
    assert [len(run.curve) for run in study.runs] == [3, 5]
    assert noted(study, "only at the 3 updates")


@pytest.mark.parametrize("roots", [(0, 2, 4, 6), (0, 1.5, 3, 4.5, 6, 7)])
def test_without_updates_different_kl_grids_are_matched_on_root_kl(read, roots):
    rows = [(0, d**2, d) for d in (0, 1, 2, 3)] + [(1, d**2, 3 * d) for d in roots]
    study = read(table("seed,kl,gold", rows))
    mean = study.groups[0].mean
    assert len(mean) > 1
    assert mean["gold"].tolist() == pytest.approx(2 * np.sqrt(mean["kl"]))
    assert noted(study, "interpolated on √KL")


def test_without_updates_like_kl_grids_are_matched_row_by_row(read):
    study = read("seed,kl,gold\n0,0,0\n0,4,1\n0,9,2\n1,0,0\n1,4.2,3\n1,9.4,4\n")
    assert study.groups[0].mean["gold"].tolist() == [0, 2, 3]
    assert not noted(study, "interpolated")


def test_replicates_that_do_not_overlap_stay_apart(read):
    study = read("seed,update,kl,gold\n0,0,0,0\n0,1,1,1\n1,5,4,0\n1,6,9,1\n")
    assert sizes(study) == [[1], [1]]
    assert noted(study, "hardly overlap")


def export(axis, lines, points, spread=0):
    """As wandb exports a chart: everything quoted, and each line with its twins."""
    rows = [[axis, *(line + twin for line in lines for twin in ("", "__MIN", "__MAX"))]]
    for x, *values in points:
        cells = [("",) * 3 if v is None else (v, v - spread, v + spread) for v in values]
        rows.append([x, *(cell for triple in cells for cell in triple)])
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


def test_wandbs_chart_export_is_read(read):
    lines = [f"{run} - {name}" for run in ("a - 1", "b") for name in ("objective/kl", "eval/gold")]
    points = [(0, 0, 1, 0, 3), (5, 4, 2, 6, 4), (9, 9, 0, None, None)]
    study = read(export("Step", lines, points), kl="objective/kl")
    assert {run.name: run.curve.to_dict("list") for run in study.runs} == {
        "a - 1": {"update": [0, 5, 9], "kl": [0, 4, 9], "gold": [1, 2, 0]},
        "b": {"update": [0, 5], "kl": [0, 6], "gold": [3, 4]},
    }
    assert not noted(study, "skipped")
    assert not noted(study, "wandb averaged")
    assert noted(read(export("Step", lines, points, 1), kl="objective/kl"), "wandb averaged")


def test_an_export_drawn_against_kl_is_read(read):
    lines = [f"{run} - {name}" for run in "ab" for name in ("_step", "reward")]
    points = [(0, 0, 1, 0, 3), (4, 7, 2, None, None), (6, None, None, 7, 4)]
    (group,) = read(export("eval/kl", lines, points), gold="reward", seed="run").groups
    assert group.mean.to_dict("list") == {"kl": [0, 5], "gold": [2, 3]}
