"""No row is lost or changed on its way from a file to a study."""

import itertools
import random

import pandas as pd
import pytest

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data import readers, splits
from overopt.pipeline.data.dialogue import as_dialogue, as_written
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.data.prompt import from_json, to_json
from overopt.pipeline.io.assets import Asset

WORDS = [a + b for a in ("ba", "de", "fi", "go", "hu") for b in ("lam", "ret", "sin", "dok")]
TOPICS = [f"{a} {b}" for a, b in itertools.product(WORDS[:5], WORDS[:8])]


def source(file):
    return Asset(str(file), "", on_hub=False)


def read(file):
    return readers.read_pairs(source(file), DataConfig())


@pytest.mark.parametrize(
    ("form", "openings"),
    [
        ("Say {} .", ["", " Well", " So", " Yes. Sure"]),
        ("Say {}", ["", " Well", " So", " Yes. Sure"]),
        ("Be brief. What is {}?", [" It is", " Well", " So", " Yes. Sure"]),
    ],
)
def test_implicit_prompts_keep_every_pair_and_each_question_on_one_side(file_of, form, openings):
    rows = []
    for question in map(form.format, TOPICS):
        for start in (question + opening for opening in openings):
            rows.append({"chosen": f"{start} good", "rejected": f"{start} bad"})
        whole = f"{question} Fine and good"
        rows.append({"chosen": whole, "rejected": f"{whole} and on and on"})
    reading = read(file_of(*rows))
    assert [f"{p.prompt} {p.rejected}" for p in reading.items] == [r["rejected"] for r in rows]
    data = splits.split(reading.items, DataConfig(held_out=0.2))

    def topics(prompts):
        return {topic for topic in TOPICS for prompt in prompts if f" {topic}" in prompt}

    trained = [*data.prompts, *(row.prompt for row in (*data.comparisons, *data.demonstrations))]
    assert (len(data.comparisons), len(data.held_out_comparisons)) == (160, 40)
    assert topics(trained).isdisjoint(topics(data.held_out_prompts))
    stored = from_json(to_json(data.held_out_prompts))
    assert len(set(map(splits.conversation_of, stored))) == 8


def test_a_preamble_does_not_make_implicit_prompts_one_question(file_of):
    starts = [f"Go on. The {topic} is" for topic in TOPICS]
    rows = [{"chosen": f"{start} good", "rejected": f"{start} bad"} for start in starts]
    data = splits.split(read(file_of(*rows)).items, DataConfig(held_out=0.2))
    assert sorted(map(as_written, data.prompts + data.held_out_prompts)) == sorted(starts)
    assert len(data.held_out_prompts) == 8


def test_rows_with_one_prompt_each_keep_their_own_fields(file_of):
    rng = random.Random(0)
    rows = [(topic, target) for topic in TOPICS[:20] for target in rng.sample(WORDS, 3)]
    file = file_of(*({"prompt": topic, "target": target} for topic, target in [*rows, rows[0]]))
    reading = readers.read_prompts(source(file), DataConfig())
    assert reading.dropped == {"repeats an earlier row": 1}
    data = splits.split([], DataConfig(held_out=0.2), prompts=reading.items)
    stored = from_json(to_json(data.prompts + data.held_out_prompts))
    assert sorted((as_written(p), p.fields["target"]) for p in stored) == sorted(rows)
    assert set(data.prompts).isdisjoint(data.held_out_prompts)


ASKED, BODY = "  # Write the body.\ndef add(x):", "    y = x + 1\n    return y"
CODE = [Pair(ASKED, BODY, worse) for worse in (BODY.lstrip(), BODY.replace("+", "-"))] * 10


def turns(reply):
    return [{"role": "user", "content": ASKED}, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    "row_of",
    [
        vars,
        lambda p: {"chosen": turns(p.chosen), "rejected": turns(p.rejected)},
        lambda p: {k: f"{as_dialogue(ASKED)} {vars(p)[k]}" for k in ("chosen", "rejected")},
        lambda p: {"prompt": ASKED, "chosen": [p.chosen], "rejected": [p.rejected]},
        lambda p: {name: [text] for name, text in vars(p).items()},
    ],
    ids=["plain", "messages", "transcripts", "lists", "turns"],
)
def test_indented_code_stays_as_written_in_every_layout(file_of, row_of):
    pairs = read(file_of(*map(row_of, CODE))).items
    assert [Pair(as_written(as_dialogue(p.prompt)), p.chosen, p.rejected) for p in pairs] == CODE


def test_an_implicit_prompt_leaves_the_indent_to_the_replies(file_of):
    row = {"chosen": f"{ASKED}\n{BODY}", "rejected": f"{ASKED}\n    pass"}
    assert read(file_of(row)).items == [Pair(ASKED, BODY, "    pass")]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_sheet_keeps_its_indents_and_loses_its_stray_blanks(tmp_path, name):
    rows = pd.DataFrame([*CODE, Pair("  Why?  ", "  Well, so.\xa0", " No idea.\n")])
    (rows.to_csv if name == "a.csv" else rows.to_excel)(tmp_path / name, index=False)
    assert read(tmp_path / name).items == [*CODE, Pair("Why?", "Well, so.", "No idea.")]


def test_line_breaks_and_short_indents_tell_replies_apart(file_of):
    written = [Pair("def f():", "\n  pass\n", worse) for worse in ("  pass", "\n  pass\n\n\n")]
    spaced = {"prompt": "The sky is", "chosen": " blue.", "rejected": " green. "}
    expected = [*written, Pair("The sky is", "blue.", "green.")]
    assert read(file_of(*map(vars, written), spaced)).items == expected
    shown = readers.read_demonstrations(source(file_of({"prompt": ASKED, "completion": BODY})))
    assert shown.items[0].reply == BODY
