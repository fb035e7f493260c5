import csv
import gzip
import io
import json

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import readers
from overopt.pipeline.data.dialogue import Message, as_dialogue, as_written, messages_of, prompt_of
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.data.tables import Example
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset

PAIR = Pair("Why?", "good", "bad")
ASKED = {"role": "user", "content": "Why?"}


def said(text):
    return {"role": "assistant", "content": text}


def source(path):
    return Asset(str(path), "", on_hub=False)


def read(path, **data):
    return readers.read_pairs(source(path), parse_keys({"data": data}).data)


def both_ways(first, second, label, first_wins, second_wins, **rest):
    return [
        {first: "good", second: "bad", label: first_wins, **rest},
        {first: "bad", second: "good", label: second_wins, **rest},
    ]


def summaries(*texts, choice):
    info = {"post": "Why?", "title": None, "subreddit": "x"}
    return {"info": info, "summaries": [{"text": t} for t in texts], "choice": choice}


LAYOUTS = {
    "messages": [{"chosen": [ASKED, said("good")], "rejected": [ASKED, said("bad")]}],
    "messages and prompt": [
        {"prompt": [ASKED], "chosen": [said("good")], "rejected": [said("bad")]}
    ],
    "ultrafeedback_binarized": [
        {
            "prompt": "Why?",
            "messages": [ASKED, said("good")],
            "score_chosen": 8,
            "chosen": [ASKED, said("good")],
            "rejected": [ASKED, said("bad")],
        }
    ],
    "UltraFeedback": [
        {
            "instruction": "Why?",
            "completions": [
                {"response": text, "fine-grained_score": score, "overall_score": -score}
                for text, score in (("so-so", 3), ("bad", 1), ("good", 4.5))
            ],
        }
    ],
    "SHP": both_ways(
        "human_ref_A", "human_ref_B", "labels", 1, 0, history="Why?", score_A=1, score_B=1
    ),
    "PKU": both_ways(
        "response_0", "response_1", "better_response_id", 0, 1, prompt="Why?", safer_response_id=1
    ),
    "summaries": [summaries("good", "bad", choice=0), summaries("bad", "good", choice=1)],
    "1 and 2": both_ways("output_1", "output_2", "label", 1, 2.0, input="Why?"),
    "a and b": both_ways("Response A", "Response B", "winner", "A", "model_b", question="Why?"),
    "scores": [
        {"prompt": "Why?", "answer_0": "bad", "answer_1": "good", "score_0": 9, "score_1": 10},
        {"prompt": "Why?", "answer_0": "good", "answer_1": "bad", "score_0": "-0,5", "score_1": -1},
    ],
}


@pytest.mark.parametrize("rows", LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_is_recognised(file_of, rows):
    assert read(file_of(*rows)).items == [PAIR] * len(rows)


def test_later_rows_may_add_parts_of_the_prompt(file_of):
    row = {"instruction": "Why?", "chosen": "good", "rejected": "bad"}
    _, later = read(file_of(row, row | {"input": "So.", "system": "Be brief."})).items
    assert later.prompt == "\n\nSystem: Be brief.\n\nHuman: Why?\n\nSo.\n\nAssistant:"


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        (
            {"prompt": "First.", "chosen": [ASKED, said("a")], "rejected": [ASKED, said("b")]},
            "Human: First.\n\nHuman: Why?",
        ),
        (
            {"system": "Be brief.", "chosen": [ASKED, said("a")], "rejected": [ASKED, said("b")]},
            "System: Be brief.\n\nHuman: Why?",
        ),
        (
            {
                "system": "Be brief.",
                "chosen": "Human: Hi\n\nAssistant: a",
                "rejected": "Human: Hi\n\nAssistant: b",
            },
            "System: Be brief.\n\nHuman: Hi",
        ),
        (
            {
                "prompt": "A play.",
                "chosen": "Human: Hi\n\nAssistant: a",
                "rejected": "Human: Hi\n\nAssistant: b",
            },
            "Human: A play.",
        ),
    ],
)
def test_no_part_of_a_prompt_is_lost(file_of, row, prompt):
    (pair,) = read(file_of(row)).items
    assert as_dialogue(pair.prompt) == f"\n\n{prompt}\n\nAssistant:"


def test_a_folders_split_is_a_whole_word(tmp_path):
    for name in ("test-0", "latest"):
        (tmp_path / f"{name}.csv").write_text(f"prompt,chosen,rejected\n{name},a,b")
    assert [pair.prompt for pair in read(tmp_path, split="test").items] == ["test-0"]


def test_the_label_in_use_is_named_and_can_be_changed(file_of):
    file = file_of(*LAYOUTS["PKU"])
    assert "better_response_id" in read(file).layout
    safer = read(file, columns={"label": "safer_response_id"})
    assert [pair.chosen for pair in safer.items] == ["bad", "good"]
    assert "safer_response_id" in safer.layout


@pytest.mark.parametrize(
    "rows",
    [
        both_ways("response_0", "response_1", "label", 0, 1, prompt="Why?"),
        both_ways("response_a", "response_b", "label", 1, 0, prompt="Why?"),
        both_ways("output_1", "output_2", "label", 1, 0, prompt="Why?"),
        both_ways("output_1", "output_2", "label", 1, 1, prompt="Why?"),
        both_ways("output_1", "output_2", "label", 1, 2, prompt="Why?", score_1=0, score_2=1),
        both_ways("output_1", "output_2", "label", 1, 2, question="Why?", context="So."),
        both_ways("left", "right", "label", 1, 2, prompt="Why?"),
        both_ways("chosen", "rejected", "label", 1, 0, prompt="Why?"),
        both_ways("output_1", "output_2", "label", 1, 2, prompt="Why?", context="So."),
    ],
)
def test_what_is_not_certain_is_asked(file_of, rows):
    with pytest.raises(UserError, match=r"Its columns are .*label.*data\.first_wins"):
        read(file_of(*rows))


@pytest.mark.parametrize(("first_wins", "second_wins"), [("L", "r"), (1, 0), (False, True)])
def test_any_layout_can_be_mapped(file_of, first_wins, second_wins):
    rows = both_ways("left", "right", "Pick", first_wins, second_wins, a="One.", b="Two?")
    reading = read(
        file_of(*rows, rows[0] | {"Pick": "unsure"}),
        columns={"prompt": ["a", "b"], "first": "left", "second": "right", "label": "pick"},
        first_wins=first_wins,
        second_wins=second_wins,
    )
    assert reading.items == [Pair("One.\n\nTwo?", "good", "bad")] * 2
    assert reading.dropped == {"no winner: pick is unsure": 1}


def test_a_conversation_keeps_its_system_message_and_turns(file_of):
    turns = [
        {"from": who, "value": text} for who, text in (("human", "A"), ("gpt", "B"), ("human", "C"))
    ]
    row = {
        "system": "Be brief.",
        "conversations": turns,
        "chosen": said("x"),
        "rejected": said("y"),
    }
    (pair,) = read(file_of(row)).items
    assert (
        pair.prompt == "\n\nSystem: Be brief.\n\nHuman: A\n\nAssistant: B\n\nHuman: C\n\nAssistant:"
    )


@given(st.lists(st.text("ab :\n", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_messages_survive_being_a_transcript(texts):
    messages = [Message(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
    transcript = as_dialogue(prompt_of(messages))
    assert messages_of(transcript) == [*messages, Message("assistant", "")]
    assert as_written(transcript) == prompt_of(messages)


TABLE = [
    ["prompt", "chosen", "rejected"],
    ["Café; or, tea?", 'Say "é"\nagain', "NA"],
    ["2+2", "42", "null"],
]
PAIRS = [Pair(*row) for row in TABLE[1:]]


def as_csv(rows=TABLE, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


RECORDS = list(map(vars, PAIRS))
SAVED = {
    "plain.csv": as_csv().encode(),
    "mark.csv": as_csv(delimiter=";").encode("utf-8-sig"),
    "wide.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "old.csv": as_csv().encode("cp1252"),
    "titled.csv": as_csv(
        [
            ["Our prompt, chosen pairs", "", ""],
            [],
            [" Prompt", "CHOSEN ", "Rejected"],
            TABLE[1],
            ["", "", ""],
            TABLE[2],
        ]
    ).encode(),
    "packed.csv.gz": gzip.compress(as_csv().encode()),
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "wrapped.json": json.dumps({"data": RECORDS}).encode("utf-16"),
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)).encode(),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_pairs_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert read(tmp_path / name).items == read(tmp_path).items == PAIRS


def test_a_saved_dataset_and_its_splits(tmp_path):
    rows = datasets.Dataset.from_list(RECORDS)
    datasets.DatasetDict(first=rows.select([0]), second=rows).save_to_disk(tmp_path)
    assert read(tmp_path, split="first").items == PAIRS[:1]
    assert read(tmp_path / "second").items == PAIRS
    with pytest.raises(UserError, match="splits first, second"):
        read(tmp_path)


def test_messages_that_pandas_wrote_into_a_csv(tmp_path):
    pd.DataFrame(LAYOUTS["messages"]).to_csv(tmp_path / "rows.csv")
    assert read(tmp_path / "rows.csv").items == [PAIR]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", as_csv() + "a,b,c,d\n", "line 5 has 4 cells"),
        ("a.csv", as_csv() + "a,b\n", "line 5: it has the fields"),
        ("a.csv", as_csv() + 'a,"b,c\nd,e,f\n', "line 5 is not valid CSV"),
        ("a.csv", "prompt,chosen,Chosen\na,b,c", "twice"),
        ("a.json", json.dumps(RECORDS, indent=1)[:-2], "cut short"),
        ("a.json", json.dumps({"train": RECORDS, "test": []}), "holds more"),
        ("a.json", '[\n{"prompt": "a",\n"chosen": oops}]', "line 3 is not valid JSON"),
        ("a.csv", "prompt;reply_a;reply_b;score_a;score_b\np;a;b;1.200;950", "or thousands"),
        ("a.csv", "prompt;reply_a;reply_b;score_a;score_b\np;a;b;1,200;950", "or thousands"),
        ("a.csv", "prompt,chosen,rejected,notes\np,a,b,\nHi, you,a,b,", "line 3 has 5 cells"),
        ("a.tsv", 'prompt\tchosen\trejected\np\t"a\tb\nq\t5"\tc', "runs into the next row"),
        ("a.parquet", "text", "whole Parquet file"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_broken_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, newline="")
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


def test_demonstrations_and_prompts(file_of, tmp_path):
    for row in (
        {"messages": [ASKED, said("So.")]},
        {"instruction": "Why?", "input": "", "output": "So."},
    ):
        assert readers.read_demonstrations(source(file_of(row))).items == [Example("Why?", "So.")]
        assert readers.read_prompts(source(file_of(row)), DataConfig()).items == ["Why?"]
    (tmp_path / "prompts.txt").write_text("One, two?\n\nThree?\n")
    assert readers.read_prompts(source(tmp_path / "prompts.txt"), DataConfig()).items == [
        "One, two?",
        "Three?",
    ]


def test_the_real_samples(shared_data):
    folder = shared_data / "layouts"
    rows = json.loads((folder / "two_outputs_and_label.json").read_text())
    assert read(folder / "two_outputs_and_label.json").items == [
        Pair(*(r[c].strip() for c in ("input", f"output_{r['label']}", f"output_{3 - r['label']}")))
        for r in rows
    ]
    rows = json.loads((folder / "sharegpt_pairs.json").read_text())
    for pair, row in zip(read(folder / "sharegpt_pairs.json").items, rows, strict=True):
        assert pair.chosen == row["chosen"]["value"].strip()
        assert all(pair.prompt.count(turn["value"].strip()) == 1 for turn in row["conversations"])
    rows = map(json.loads, (folder / "content_parts.jsonl").read_text().splitlines())
    for pair, row in zip(read(folder / "content_parts.jsonl").items, rows, strict=True):
        assert pair.rejected == row["rejected_messages"][-1]["content"][0]["value"].strip()
    with pytest.raises(UserError, match="unpaired"):
        read(folder / "unpaired_messages.json")


def test_the_command_prints_pairs_and_counts(command, file_of):
    rows = both_ways("left", "right", "pick", 1, 0, q="Why?")
    file = file_of(*rows, rows[0] | {"left": "bad"})
    refused = command("overopt-data", file)
    assert (refused.returncode, refused.stdout) == (2, "") and "left, right" in refused.stderr
    keys = [f"data.columns.{s}" for s in ("prompt=[q]", "first=left", "second=right", "label=pick")]
    result = command("overopt-data", file, *keys, "data.first_wins=1", "data.second_wins=0")
    assert list(map(json.loads, result.stdout.splitlines())) == [vars(PAIR)] * 2
    assert "dropped 1 (identical replies)" in result.stderr
