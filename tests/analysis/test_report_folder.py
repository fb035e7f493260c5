"""A report's folder holds that report and the user's files, and nothing else."""

import itertools
import json
import os
import resource
from pathlib import Path

import pandas as pd
import pytest

from overopt.analysis.ratings import raters
from overopt.analysis.sources import ratings
from overopt.analysis.sources.load import load_study
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

pytestmark = pytest.mark.usefixtures("quick_charts")
RATE = "overopt.pipeline.commands.rate"


def contents(folder):
    shown = (file for file in Path(folder).rglob("[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in shown}


def put(folder, *names):
    Path(folder).mkdir(exist_ok=True)
    for name in names:
        Path(folder, name).write_text('{"mine": true}')
    return contents(folder)


@pytest.fixture
def curves(tmp_path):
    rows = {"kl": range(6), "proxy": range(6), "gold": [0, 1, 2, 1, 0, -1], "length": range(6)}
    pd.DataFrame(rows).to_csv(tmp_path / "curves.csv", index=False)
    return "curves.csv"


def test_the_default_folder_avoids_the_users_own_report(main, write_run, curves):
    write_run([0, 1])
    in_study = put("study", "summary.json", "index.html")
    beside = put("report", "index.html", "length.csv")
    assert main("overopt.analysis", "study") == main("overopt.analysis.length", curves) == 0
    assert main("overopt.analysis", curves) == 0
    assert in_study.items() <= contents("study").items() and contents("report") == beside
    assert "index.html" in contents("study/report") and "index.html" in contents("report-2")


@pytest.mark.parametrize("script", ["overopt.analysis", "overopt.analysis.length"])
def test_a_file_that_is_the_users_or_edited_is_never_replaced(main, curves, capsys, script):
    assert main("overopt.analysis", curves, "--out", "edited") == 0
    for out in ("theirs", "edited"):
        before = put(out, "length.csv", "notes.txt")
        assert main(script, curves, "--out", out) == 2
        assert "length.csv" in capsys.readouterr().err and contents(out) == before


def test_only_the_latest_report_and_the_users_files_remain(main, replies_file, curves):
    assert main("overopt.analysis", replies_file(), "--out", "out") == 0
    put("out", "notes.csv", "samples.csv")
    assert (
        main("overopt.analysis", curves, "--out", "out")
        == main("overopt.analysis", curves, "--out", "new")
        == 0
    )
    assert main("overopt.analysis.length", replies_file(), "--out", "out") == 0
    assert contents("out").keys() == {*contents("new"), "notes.csv", "samples.csv"}


def test_a_report_of_an_earlier_release_is_recognised(main, replies_file, curves):
    assert main("overopt.analysis", replies_file(), "--out", "out") == 0
    Path("out/.overopt-files.json").unlink()
    charts = [
        f"Also saved as {file.stem}.png, .pdf and .csv.</figcaption>"
        for file in Path("out").glob("*.png")
    ]
    tables = [f"({file.name})</summary>" for file in Path("out").glob("*.csv")]
    Path("out/index.html").write_text("".join(["<title>Overopt: as it was", *charts, *tables]))
    assert schema.report_folder(Path("out")) == Path("out")
    put("out", "notes.csv", "samples.csv")
    os.utime("out/samples.csv", (0, Path("out/index.html").stat().st_mtime + 3600))
    assert (
        main("overopt.analysis", curves, "--out", "out")
        == main("overopt.analysis", curves, "--out", "new")
        == 0
    )
    assert contents("out").keys() == {*contents("new"), "notes.csv", "samples.csv"}


def test_two_audits_do_not_mix_and_nothing_is_lost(main, replies_file):
    assert main("overopt.analysis", replies_file("first.csv"), "--out", "out") == 0
    assert main(RATE, "export", "out", "sheet.csv") == 0
    assert main("overopt.analysis", replies_file("gone.csv"), "--out", "out") == 0
    Path("gone.csv").unlink()
    assert main("overopt.analysis", replies_file("last.csv"), "--out", "out") == 0
    for study, name in (
        ("", "last"),
        ("set-aside/audit-1", "first"),
        ("set-aside/audit-2", "gone"),
    ):
        assert [run.name.split("-")[0] for run in load_study([f"out/{study}"]).runs] == [name]
    assert ratings.read_key(Path("out/set-aside/audit-1")) is not None


def test_the_old_report_stands_when_the_new_cannot_be_written(main, replies_file, capsys):
    first, second = replies_file(), replies_file("second.csv", "kind regards")
    assert main("overopt.analysis", first, "--out", "out") == 0
    before, limits = contents("out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["index.html"]) - 1000, limits[1]))
    try:
        statuses = [main("overopt.analysis", source, "--out", "out") for source in (second, "out")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert statuses == [2, 2] and capsys.readouterr().err.count("cannot be written") == 2
    assert contents("out") == before


def test_a_sheet_is_never_overwritten_and_its_rater_can_be_named(main, replies_file):
    assert main("overopt.analysis", replies_file(), "--out", "audit") == 0
    assert main(RATE, "export", "audit", "audit/ratings.csv") == 2
    assert main(RATE, "export", "audit", "sheet.csv") == 0
    for name in ("sheet.csv", "audit/ratings.csv"):
        pd.read_csv("sheet.csv").assign(rating=lambda rows: rows.index % 5).to_csv(name)
    sheet = Path("audit/ratings.csv").read_bytes()
    assert main(RATE, "import", "audit", "us", "sheet.csv", "--rater", "Ann") == 2
    assert Path("audit/ratings.csv").read_bytes() == sheet
    Path("audit/ratings.csv").unlink()
    assert main(RATE, "import", "audit", "us", "sheet.csv", "--rater", "Bob") == 0
    assert [rater.name for rater in ratings.read_raters(Path("audit"), "us")] == ["Ann", "Bob"]
    assert json.loads(Path("audit/summary.json").read_text())["ratings"]["us"]


def rated(first, last, shift=0):
    return {f"r{n}": (n + shift) % 5 for n in range(first, last)}


TWO_AT_ONE_PATH = [("s.csv", rated(0, 20), "ann"), ("s.csv", rated(12, 32, 1), "bob")]
COPY_WITH_A_FIX = [("a.csv", rated(0, 20), "ann"), ("b.csv", rated(0, 20) | {"r0": 4}, "ann")]
WHOLE_AND_PARTS = [(f"{a}{b}.csv", rated(a, b), "ann") for a, b in ((0, 30), (0, 15), (15, 30))]


def added(sheets, *, is_named):
    known = []
    for file, given, name in sheets:
        raters.add_sheet(known, Path(file), dict(given), name if is_named else None)
    return [len(rater.ratings) for rater in known]


@pytest.mark.parametrize(
    ("sheets", "counts"),
    [(TWO_AT_ONE_PATH, [20, 20]), (COPY_WITH_A_FIX, [20]), (WHOLE_AND_PARTS, [30])],
)
def test_raters_are_counted_alike_in_any_order(sheets, counts):
    for order in itertools.permutations(sheets):
        assert added(order, is_named=True) == counts
        if sheets is WHOLE_AND_PARTS:
            assert added(order, is_named=False) == counts
        else:
            with pytest.raises(UserError, match="--rater"):
                added(order, is_named=False)


def test_the_name_that_a_refusal_offers_finds_the_unnamed_rater():
    known, (first, fixed) = [], COPY_WITH_A_FIX
    raters.add_sheet(known, Path(first[0]), dict(first[1]))
    raters.add_sheet(known, Path(fixed[0]), fixed[1], str(Path(first[0]).resolve()))
    assert [rater.ratings for rater in known] == [fixed[1]]
