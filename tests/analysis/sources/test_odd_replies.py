"""Tables that are sound, but unlike most."""

import itertools
import json
import os
import resource

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overopt.analysis.report import write_report
from overopt.analysis.sources import spreadsheet
from overopt.analysis.sources.columns import Choices
from overopt.analysis.sources.load import load_study
from overopt.analysis.sources.replies import import_replies
from overopt.pipeline.data.prompt import fields_of
from overopt.pipeline.data.words import words_in
from overopt.pipeline.io.json_rows import json_rows
from overopt.pipeline.io.workbooks import read_workbook
from overopt.pipeline.record import schema


def table(text=lambda update, sample: "so " * (update + sample), **columns):
    places = itertools.product(range(1, 5), "abcd", range(2))
    return [
        {"update": u, "prompt": p, "text": text(u, s), "proxy": u + s, "gold": u - s, **columns}
        for u, p, s in places
    ]


@pytest.fixture
def load(tmp_path):
    def study(rows, columns=None):
        (tmp_path / "r.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return load_study([str(tmp_path / "r.jsonl")], columns, records=tmp_path / "audit")

    return study


def stored(run):
    return pd.read_parquet(run.folder / schema.IMPORTED)


@pytest.mark.parametrize("letters", ["你好", "です", "มา"])
def test_length_grows_in_a_script_without_spaces(load, letters):
    (run,) = load(table(lambda update, _: letters * update + " OK then")).runs
    assert run.curve["length"].tolist() == [4, 6, 8, 10]


@given(st.text(st.characters(max_codepoint=0xDFF) | st.sampled_from("“’—😀한\u2003")))
def test_other_scripts_are_counted_by_their_spaces(text):
    assert words_in(text) == text.split()


@pytest.mark.slow
def test_a_null_text_is_missing_and_an_empty_one_is_a_reply(load, tmp_path, monkeypatch):
    monkeypatch.setattr("overopt.analysis.sources.replies.BATCH", 8)  # the last has no text at all
    texts = {1: ["a b", "c d"], 2: [None, "a b c"], 3: ["", "a b"], 4: [None, None]}
    study = load(table(lambda update, sample: texts[update][sample]))
    (run,) = study.runs
    assert stored(run)[["text", "tokens"]].isna().sum().tolist() == [12, 12]
    assert run.curve["length"].fillna(-1).tolist() == [2, 3, 1, -1]
    assert run.curve["gold"].tolist() == [0.5, 1.5, 2.5, 3.5]
    assert "The text of 12 replies is missing" in write_report(study, tmp_path)[0].read_text()


@pytest.mark.parametrize("of_curves", [False, True])
def test_names_of_runs_stay_text(load, of_curves):
    names = ["0", "007", "1.1", "1.10", "7"]
    curve = [{"update": u, "kl": u, "gold": u} for u in range(4)]
    rows = [row | {"run": name} for name in names for row in (curve if of_curves else table())]
    assert sorted(run.identity["run"] for run in load(rows).runs) == names
    (group,) = load(rows, {"seed": "run"}).groups
    assert sorted(str(run.seed) for run in group.runs) == names


def test_a_run_named_by_a_number_keeps_the_folder_of_an_earlier_import(load, tmp_path):
    (run,) = load(table(run="7")).runs
    traits = {"run": 7, "beta": None, "seed": None}
    assert run.name == schema.run_name("7", str(tmp_path / "r.jsonl"), traits)


def test_an_emoji_cut_in_half_is_read_in_any_field(load):
    cut = "cut \ud83d"
    rows = table(lambda *_: f"😀 \\ud83d {cut}", prompt=cut, run=cut, **{cut: [{"a": cut}]})
    (run,) = load(rows).runs
    prompt = schema.prompts_in(stored(run))[0]
    assert (stored(run)["text"][0], run.identity["run"]) == ("😀 \\ud83d cut ?", "cut ?")
    assert "cut ?" in prompt and fields_of(prompt) == {"cut ?": [{"a": "cut ?"}]}


@given(st.text(st.sampled_from('\\ud83\ud83d😀\udc00"')))
def test_only_half_emojis_are_changed(text):
    ((_, row),) = json_rows("a.jsonl", [json.dumps({"a": text})])
    assert row["a"] == json.loads(json.dumps(text)).encode("utf-8", "replace").decode()


def test_coloured_empty_cells_do_not_widen_a_workbook(tmp_path):
    book, rows = openpyxl.Workbook(), [["kl", "gold"], ["_xD83D__xDE00_", "=1+1"]]
    for row in rows:
        book.active.append(row)
    for line in range(1, 51):
        book.active[f"XFD{line}"].fill = openpyxl.styles.PatternFill("solid", "FFFF00")
    book.save(tmp_path / "a.xlsx")
    assert read_workbook(tmp_path / "a.xlsx")["Sheet"] == [rows[0], ["😀", "=1+1"], *[[]] * 48]


def test_there_may_be_more_runs_than_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr("overopt.analysis.sources.replies.BATCH", 700)
    rows = [row | {"run": f"r{number}"} for row in table() for number in range(40)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = max(map(int, os.listdir("/dev/fd")))  # noqa: PTH208
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 20, limits[1]))
    try:
        folders, _ = import_replies(spreadsheet.of_rows(enumerate(rows)), "r", Choices(), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    proxies = [pd.read_parquet(folder / schema.IMPORTED)["proxy"].tolist() for folder in folders]
    assert proxies == [[row["proxy"] for row in table()]] * 40


def with_notes(run):
    (run.folder / "mine").mkdir()
    (run.folder / "mine" / "notes.txt").write_text("Mine.")
    return {file.name: file.read_bytes() for file in run.folder.rglob("*.*")}


def test_what_was_added_to_an_import_stays_while_its_replies_do(load, tmp_path):
    with_notes(load(table(solution="4")).runs[0])
    (run,) = load(table(solution="4", gold=0.25, remark="new"), {"gold": "gold"}).runs
    assert (run.folder / "mine" / "notes.txt").read_text() == "Mine."
    assert run.curve["gold"].tolist() == [0.25] * 4
    assert [entry.name for entry in (tmp_path / "audit").iterdir()] == ["runs"]


@pytest.mark.parametrize(
    "changed",
    [table(solution="4")[:-1], table(lambda *_: "other", solution="4")],
)
def test_an_import_with_other_replies_sets_the_earlier_one_aside(load, tmp_path, changed):
    before = with_notes(load(table(solution="4")).runs[0])
    study = load(changed)
    (aside,) = (tmp_path / "audit" / "set-aside").iterdir()
    assert {file.name: file.read_bytes() for file in aside.rglob("*.*")} == before
    assert any(f"set aside in {aside}" in note for note in study.notes)
    assert stored(study.runs[0])["text"].tolist() == [row["text"] for row in changed]
    load(table())  # nothing was added to the second, so it is simply replaced
    assert list(aside.parent.iterdir()) == [aside]
