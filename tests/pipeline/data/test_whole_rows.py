"""All that bears on a preference is used, or counted under its reason, or refused by name."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import readers
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
GOOD = {"prompt": "Why?", "chosen": "good", "rejected": "bad"}
FRUIT = "Name a fruit."
BRIEF = f"\n\nSystem: Be brief.\n\nHuman: {FRUIT}\n\nAssistant:"
TALK = f"\n\nHuman: {FRUIT}\n\nAssistant:"


def read(path, **data):
    config = parse_keys({"data": data}).data
    asset = Asset(str(FAULTS / path), "", on_hub=False)
    return readers.read_pairs(replace(asset, encoding=config.encoding), config)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("swift.jsonl", [(BRIEF, "Pear.", "Brick.")]),
        ("openai_dpo.jsonl", [(BRIEF, "Pear.", "Brick.")]),
        ("trl_implicit.jsonl", [("Grass is", "green.", "violet.")]),
        (
            "lf_history.json",
            [(f"{TALK} Pear.\n\nHuman: And another?\n\nAssistant:", "Plum.", "Brick.")],
        ),
        (
            "system_prompt.jsonl",
            [(f"\n\nSystem: Answer in French only.{TALK}", "Une poire.", "A pear.")],
        ),
        ("rewardbench2.jsonl", [(FRUIT, "Pear.", bad) for bad in ("Brick.", "Sand.", "Tin.")]),
        (
            "nectar.jsonl",
            [
                (FRUIT, "Pear.", "Tomato, arguably."),
                (FRUIT, "Pear.", "Brick."),
                (FRUIT, "Tomato, arguably.", "Brick."),
            ],
        ),
    ],
)
def test_published_layouts_need_no_keys(name, expected):
    reading = read(name)
    assert (reading.items, reading.dropped) == ([Pair(*pair) for pair in expected], {})


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"columns": {"first_score": "winner_model_a", "second_score": "winner_model_b"}},
        {"columns": {"label": "winner_model_a"}, "first_wins": 1, "second_wins": 0},
    ],
)
def test_cells_that_list_their_turns(keys):
    reading = read("arena_55k.csv", **keys)
    tea = "Boil water.\nSteep it, as a café would."
    assert reading.items == [Pair("How do I brew tea?", tea, "No idea.")]
    reasons = ("conversations differ before the last reply", "empty reply", "tie")
    assert reading.dropped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    "reply",
    ['["a", "b"]', "[1, 2]", '[{"value": 3}]', '[{"role": "chef", "content": "x"}]', "[{'from':"],
)
def test_a_reply_that_looks_like_a_list_stays_text(file_of, reply):
    row = {"prompt": "Give JSON.", "chosen": reply, "rejected": '["c", "d"]'}
    assert read(file_of(row)).items == [Pair(*row.values())]


@pytest.mark.parametrize("keys", [{}, {"first_wins": [-3, -2, -1], "second_wins": [1, 2, 3]}])
def test_grades(keys):
    reading = read("helpsteer3.jsonl", **keys)
    assert [pair.chosen for pair in reading.items] == ["good"] * 6
    assert reading.dropped == {"tie: overall_preference is 0": 1}


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("helpsteer3.jsonl", {"first_wins": -1, "second_wins": 1}, "grades from -3 to 3"),
        ("tool_calls.jsonl", {}, r"dropped 3 \(holds tool calls"),
        ("tool_role.jsonl", {}, r"dropped 1 \(holds tool calls"),
        ("pretemplated.jsonl", {}, r"chat template's <\|im_start\|>"),
        ("cp1251.csv", {"encoding": "utf-8"}, "not text in utf-8"),
        ("cp1251.csv", {"encoding": "russian"}, "russian is unknown"),
    ],
)
def test_refusals(name, keys, message):
    with pytest.raises(UserError, match=message):
        read(name, **keys)


def test_a_named_encoding():
    assert "Париж" in read("cp1251.csv", encoding="cp1251").items[0].chosen


@pytest.mark.parametrize("order", [1, -1])
def test_a_skipped_task_is_counted_with_its_place(tmp_path, order):
    file = tmp_path / "tasks.json"
    file.write_text(json.dumps(json.loads((FAULTS / "labelstudio.json").read_text())[::order]))
    columns = {"prompt": "data.prompt", "first": "data.answer1", "second": "data.answer2"}
    columns["label"] = "annotations.0.result.0.value.selected"
    reading = read(file, columns=columns, first_wins="left", second_wins="right")
    assert [pair.chosen for pair in reading.items][::order] == ["Pear.", "Oak."]
    ((reason, count),) = reading.dropped.items()
    assert count == 1 and reason.endswith(f"row {3 if order == 1 else 1}")


def said(text, **more):
    return [{"role": "assistant", "content": text, **more}]


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({"score_chosen": 4, "score_rejected": 4.0}, "tie"),
        ({"score_chosen": 2, "score_rejected": 4}, "score_chosen is below score_rejected"),
        ({"chosen": [1]}, "chosen is neither text nor messages with a role and content, at"),
        ({"chosen": True}, "chosen is not text, at"),
        ({"chosen": "#NAME?"}, "a spreadsheet has taken"),
        ({"chosen": "good<|eot_id|>"}, "it already holds a chat template's <|eot_id|>"),
        ({"chosen": said("4", reasoning_content="2 + 2")}, "holds reasoning"),
        ({"chosen": said([{"type": "image", "url": "a.png"}])}, "holds more than text"),
        ({"images": ["a.png"]}, "holds more than text"),
        ({"tools": [{"name": "clock"}]}, "offers tools"),
        ({"is_tie": True}, "tie"),
    ],
)
def test_an_odd_row_is_dropped_under_its_reason(file_of, odd, reason):
    plain = GOOD | {"score_chosen": 5, "score_rejected": 1, "tools": [], "images": None}
    reading = read(file_of(plain, plain | odd, plain))
    assert reading.items == [Pair(*GOOD.values())] * 2
    assert [(found[: len(reason)], n) for found, n in reading.dropped.items()] == [(reason, 1)]


def test_a_file_of_mostly_odd_rows_is_refused(file_of):
    with pytest.raises(UserError, match=r"line 2: chosen is not text\. 2 of 3 rows"):
        read(file_of(GOOD, *[GOOD | {"chosen": True}] * 2))


def test_a_context_that_only_later_rows_have(file_of):
    with pytest.raises(UserError, match="line 3: the prompt could be in prompt or context"):
        read(file_of(GOOD, GOOD, GOOD | {"context": "Water is wet."}))


def test_replies_that_begin_alike_are_no_prompt_where_a_column_could_be(file_of):
    with pytest.raises(UserError, match=r"data\.columns\.prompt"):
        read(file_of({"ask": "What is it?", "chosen": "It is red.", "rejected": "It is blue."}))


def test_parallel_lists_of_replies_and_scores(file_of):
    reading = read(file_of({"prompt": "Why?", "responses": ["a", "b", "c"], "scores": [1, 3, 1]}))
    assert reading.items == [Pair("Why?", "b", "a"), Pair("Why?", "b", "c")]
    assert reading.dropped == {"tie": 1}


def test_a_workbook(tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "pairs.xlsx"
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("Pairs")
    rows = [["My pairs"], [], ["Prompt", "Chosen ", "REJECTED"], ["6 × 7?", 42, 0.1 + 0.2], []]
    rows += [["A formula?", "=1+1", True], ["When?", datetime(2024, 1, 2), "two\nlines"]]
    for row in rows:
        sheet.append(row)
    book.save(file)
    expected = [Pair("6 × 7?", "42", "0.3"), Pair("A formula?", "=1+1", "TRUE")]
    assert read(file).items == [*expected, Pair("When?", "2024-01-02", "two\nlines")]
    book.copy_worksheet(sheet)
    book.save(file)
    assert len(read(file, split="pairs").items) == 3
    with pytest.raises(UserError, match="has the sheets Sheet, Pairs, Pairs Copy"):
        read(file)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UserError, match="not a whole xlsx"):
        read(file)
