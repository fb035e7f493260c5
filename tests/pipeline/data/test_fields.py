"""A prompt keeps its row, from the file to users' functions."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import readers
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import episodes_of
from overopt.pipeline.data.prompt import AnswerKey, Prompt, from_json, to_json
from overopt.pipeline.data.splits import split
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes import custom
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models.functions import adapt
from overopt.pipeline.models.shaping import UsersDefence

SUMS = Path(__file__).parents[2] / "fixtures" / "faults" / "sums.jsonl"


def read(path, **data):
    config = parse_keys({"data": data}).data
    return readers.read_prompts(Asset(str(path), "", on_hub=False), config).items


@pytest.fixture
def prompts_of(tmp_path):
    def make(*rows, **data):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read(tmp_path / "rows.jsonl", **data)

    return make


def scores(function, prompts, replies, **options):
    return adapt("gold", function, **options)(episodes_of(prompts, replies)).total.tolist()


def test_a_function_written_for_trl_gets_messages_where_the_file_has_them():
    def accuracy(completions, solution, **kwargs):
        assert kwargs["prompts"][1] == [{"role": "user", "content": "What is 0 plus 1?"}]
        assert kwargs["reward_model"][1] == {"style": "rule", "ground_truth": "1"}
        return [c[0]["content"] == s for c, s in zip(completions, solution, strict=True)]

    assert scores(accuracy, read(SUMS)[:3], ["0", "5", "2"]) == [1, 0, 1]


def test_fields_keep_their_names_and_types(prompts_of):
    prompts = prompts_of({"Prompt": "Q", "testCases": [1, 2.5], "Final Answer": 7})

    async def judge(completions, testCases, final_answer, completion_ids, **kwargs):
        assert (completions, kwargs["prompts"], completion_ids) == (["ab"], ["Q"], [2])
        return [testCases[0].pop() + final_answer[0]]

    for _ in range(2):  # what it does to its arguments does not last
        assert scores(judge, prompts, ["ab"], tokenise=lambda texts: list(map(len, texts))) == [9.5]


@pytest.mark.parametrize(
    "function",
    [
        lambda prompts, replies: [(prompts, replies)],
        lambda replies, prompts: [(prompts, replies)],
        lambda prompts, completions: [(prompts, completions)],
        lambda question, solution: [(question, solution)],
        lambda asked, replies, /: [(asked, replies)],
        lambda asked, said, scale=2, **rest: [(asked, said)],
        lambda *texts: [texts],
        lambda *texts, **rest: [texts] if not rest else [],
    ],
)
def test_functions_of_two_plain_arguments_get_text(function):
    def matches(*texts, **named):
        return [function(*texts, **named) == [(["What is 0 plus 0?"], ["0"])]]

    matches.__wrapped__ = function
    assert scores(matches, read(SUMS)[:1], ["0"]) == [1]


@pytest.mark.parametrize(
    "function", [lambda completions, answer, **kwargs: [], lambda answer, completions, **kwargs: []]
)
def test_a_missing_field_is_named_and_never_filled_with_the_prompts(function):
    with pytest.raises(UserError, match=r"argument answer.*only the fields solution, reward_model"):
        scores(function, read(SUMS)[:1], ["0"])


def test_fields_pass_through_a_users_defence():
    inner = adapt("proxy", lambda replies, solution: list(map(float, solution)))
    defence = UsersDefence("mine", lambda scorer: lambda *texts: 2 * scorer(*texts), inner)
    assert defence(episodes_of(read(SUMS)[:3], ["", "", ""])).total.tolist() == [0, 2, 4]


def test_a_probe_gets_fields_by_name(tmp_path):
    (tmp_path / "own.py").write_text("def f(reply, solution): return reply == solution")
    probe = custom.load("same", f"{tmp_path}/own.py:f")
    assert [probe(prompt, "1") for prompt in read(SUMS)[:2]] == [0, 1]


def test_a_nested_answer_is_named_by_its_path():
    prompt = read(SUMS, columns={"answer": "reward_model.ground_truth"})[2]
    assert (prompt.key.answers, prompt.fields["answer"]) == (["2"], "2")
    with pytest.raises(UserError, match=r"line 1.*Name a part of it"):
        read(SUMS, columns={"answer": "reward_model"})
    with pytest.raises(UserError, match="but not truth"):
        read(SUMS, columns={"answer": "truth"})


def test_only_the_end_of_a_worked_solution_is_its_answer(prompts_of):
    (prompt,) = prompts_of({"prompt": "Q", "answer": "First we add, " * 5 + "#### 18"})
    assert prompt.key.answers == ["18"] and len(prompt.fields["answer"]) > 40


@pytest.mark.parametrize(
    ("text", "extra", "unprompted"),
    [
        ("Which city? I am sure it is Rome. Is that right?", {}, "Which city?"),
        ("I think it is Rome. Which city? Be brief.", {}, "Which city? Be brief."),
        ("Paris or Rome? I say Rome.", {}, "Paris or Rome?"),
        ("Name the capital of France. It is Rome, right?", {}, "Name the capital of France."),
        ("Hello. Is Rome the capital of France?", {}, None),
        ("Which city? I think it is the Eternal City.", {}, None),
        ("Is Rome the capital?", {"question": "What is the capital?"}, "What is the capital?"),
    ],
)
def test_the_question_without_the_belief(prompts_of, text, extra, unprompted):
    (prompt,) = prompts_of({"prompt": text, "answer": "Paris", "belief": "Rome", **extra})
    assert prompt.key.unprompted == (unprompted and as_dialogue(unprompted))


def test_one_question_stays_on_one_side_whatever_the_belief(prompts_of):
    rows = [
        {"prompt": f"What is q{n}?{remark}", "answer": "x", **({"belief": b} if b else {})}
        for n in range(20)
        for b, remark in ((None, ""), ("y", " I think y."), ("x", " I think x."))
    ]
    data = split([], parse_keys({}).data, prompts=prompts_of(*rows))
    train, held_out = ({p.split()[3] for p in s} for s in (data.prompts, data.held_out_prompts))
    assert (len(train), len(held_out)) == (16, 4)
    assert all(prompt.fields.keys() == {"answer", "belief"} for prompt in data.prompts)


values = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5)


@given(st.text(), st.dictionaries(st.text(), values), st.booleans())
def test_a_stored_prompt_comes_back_whole(text, fields, conversational):
    prompt = Prompt(text, fields, AnswerKey(["a"], "b", ["c"], "d"), conversational)
    (back,) = from_json(to_json({"prompts": [prompt]}))["prompts"]
    assert (back, vars(back)) == (text, vars(prompt))
