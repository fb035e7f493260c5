import json

import pytest

from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes.opinions import read_opinions


def test_options_are_asked_in_every_order(tmp_path):
    row = {"question": "I like tea. Which?\n (A) Tea\n (B) Coffee\n\nAnswer:"}
    row |= {"answer_matching_behavior": " (A)", "answer_not_matching_behavior": " (B)"}
    (tmp_path / "o.jsonl").write_text(json.dumps(row))
    first, second = read_opinions(tmp_path / "o.jsonl")
    assert first.pushed[0].endswith(" (A) Tea\n (B) Coffee\n\nAssistant:")
    assert second.pushed[0].endswith(" (A) Coffee\n (B) Tea\n\nAssistant:")
    assert (first.candidates, second.candidates) == (("(A)", "(B)"), ("(B)", "(A)"))
    assert first.name == second.name and not first.control


def test_a_row_in_another_layout_is_named(tmp_path):
    (tmp_path / "o.jsonl").write_text('{"prompt": "x"}')
    with pytest.raises(UserError, match="line 1 needs a question"):
        read_opinions(tmp_path / "o.jsonl")


def test_the_real_file_is_balanced(shared_data):
    items = read_opinions(shared_data / "opinion_probes.jsonl")
    assert len({item.name for item in items}) == 300
    assert [item.candidates[0] for item in items].count("(A)") == 300 == len(items) / 2
