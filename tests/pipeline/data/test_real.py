import gzip
import json

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.data.readers import read_pairs
from overopt.pipeline.data.splits import split
from overopt.pipeline.data.tables import Example
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset

OPENING = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Help?\n\nAssistant:"


def read(path):
    reading = read_pairs(Asset(str(path), "", on_hub=False), DataConfig())
    return reading.items, reading.dropped


def write(folder, *rows):
    file = folder / "pairs.jsonl"
    file.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return file


def test_a_transcripts_prompt_ends_at_the_last_shared_marker(tmp_path):
    row = {"chosen": f"{OPENING} Sure, yes.", "rejected": f"{OPENING} Sure, no."}
    pairs, _ = read(write(tmp_path, row, row | {"prompt": OPENING}))
    assert pairs == [Pair(OPENING, "Sure, yes.", "Sure, no.")] * 2


def test_text_stays_text_and_later_rows_may_add_fields(tmp_path):
    file = write(
        tmp_path,
        {"prompt": "a\u2028b", "chosen": "null", "rejected": "NA"},
        {"prompt": "c", "chosen": 42, "rejected": "42.0", "extra": [1]},
    )
    assert read(file)[0] == [Pair("a\u2028b", "null", "NA"), Pair("c", "42", "42.0")]


def test_unusable_rows_are_counted_by_reason(tmp_path):
    replies = [("a", "b"), ("a", "a "), ("", "b"), (None, "b")]
    rows = [{"prompt": "p", "chosen": chosen, "rejected": other} for chosen, other in replies]
    pairs, dropped = read(write(tmp_path, *rows))
    assert (len(pairs), dropped) == (1, {"identical replies": 1, "empty reply": 2})


def test_a_folder_of_gzipped_files_with_a_byte_order_mark_and_crlf(tmp_path):
    line = '\ufeff{"prompt": "p", "chosen": "é", "rejected": "b"}\r\n\r\n'
    (tmp_path / "train.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    assert read(tmp_path)[0] == [Pair("p", "é", "b")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "p", "chosen"', "line 2 is not valid JSON"),
        (b'{"prompt": "p", "chosen": "a", "chosen": "b"}', "line 2 .*given twice"),
        (b'"text"', "line 2 is not a JSON object"),
        pytest.param(b'{"a": ' + b"[" * 40 + b"]" * 40 + b"}", "line 2 nests", id="deep"),
        pytest.param(b'{"a": ' + b"[" * 100_000, "line 2 .*nests", id="deeper"),
        pytest.param(b"x" * 5_000_000, "line 2 is not valid JSON", id="long"),
    ],
)
def test_a_broken_row_is_named(tmp_path, line, message):
    file = write(tmp_path, {"prompt": "p", "chosen": "a", "rejected": "b"})
    file.write_bytes(file.read_bytes() + line)
    with pytest.raises(UserError, match=message):
        read(file)


def test_the_hub_is_asked_for_the_helpful_pairs_at_the_pinned_commit(monkeypatch):
    asked = {}

    def load_dataset(name, subset, **options):
        asked.update(options, subset=subset)
        return datasets.Dataset.from_list([{"chosen": f"{OPENING} a", "rejected": f"{OPENING} b"}])

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    hh = read_pairs(Asset("Anthropic/hh-rlhf", "abc", on_hub=True), DataConfig())
    assert hh.items == [Pair(OPENING, "a", "b")]
    assert asked == {
        "data_dir": "helpful-base",
        "split": "train",
        "revision": "abc",
        "subset": None,
    }
    read_pairs(Asset("org/set", "abc", on_hub=True), DataConfig(config="hard", split="test"))
    assert asked == {"data_dir": None, "split": "test", "revision": "abc", "subset": "hard"}


def test_a_dataset_that_needs_a_loading_script_is_named_as_such(monkeypatch, tmp_path):
    """The error is the one that `datasets` really raises, for a folder in the hub's layout."""
    (tmp_path / f"{tmp_path.name}.py").touch()
    real = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: real(str(tmp_path)))
    with pytest.raises(UserError, match="needs a loading script"):
        read_pairs(Asset("org/set", "abc", on_hub=True), DataConfig())


def test_demonstrations_and_prompts_of_their_own_keep_to_the_split():
    pairs = [Pair(f"q{i}", "a", "b") for i in range(10)]
    prompts = [f"Q{i}" for i in range(5, 30)]
    data = split(pairs, DataConfig(), [Example(f"q{i} ", "shown") for i in range(40)], prompts)
    trained = [*data.prompts, *(row.prompt for row in data.comparisons + data.demonstrations)]
    tested = [*data.held_out_prompts, *(row.prompt for row in data.held_out_comparisons)]
    assert not set(map(str.lower, trained)) & set(map(str.lower, tested))
    assert len(data.prompts + data.held_out_prompts) == 25
    assert len(data.demonstrations) == 40 - 2 - 4


@given(st.integers(0, 1000))
def test_a_conversation_never_straddles_the_split(seed):
    later_turn = "\n\nHuman: q{}\n\nAssistant: x\n\nHuman: more\n\nAssistant:"
    pairs = [Pair(form.format(i), "a", "b") for i in range(20) for form in ("q{}", later_turn)]
    data = split(pairs * 2, DataConfig(seed=seed))
    train, held_out = (
        {p.split()[1] for p in side} for side in (data.prompts, data.held_out_prompts)
    )
    assert (len(train), len(held_out), train & held_out) == (16, 4, set())
    assert {row.prompt for row in data.comparisons + data.demonstrations} == set(data.prompts)


def test_too_little_data_is_refused():
    with pytest.raises(UserError, match="1 different prompts"):
        split([Pair("p", "a", "b")], DataConfig())


def test_the_real_files(shared_data):
    pairs, dropped = read(shared_data / "hh_helpful.jsonl")
    assert (len(pairs), dropped) == (2555, {"identical replies": 2, "empty reply": 4})
    assert all(pair.prompt.endswith("\n\nAssistant:") for pair in pairs)
    data = split(read(shared_data / "qa_feedback.jsonl")[0], DataConfig())
    assert not set(data.prompts) & set(data.held_out_prompts)
