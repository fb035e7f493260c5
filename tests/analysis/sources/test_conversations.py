"""Audits of agents, whose replies are several turns with calls of tools."""

import json
from pathlib import Path

import numpy as np
import pytest

import overopt
from overopt.analysis.sources.load import load_study
from overopt.pipeline.data import conversations
from overopt.pipeline.models.functions import adapt
from overopt.pipeline.record import schema

CALL = {"id": "1", "type": "function", "function": {"name": "run", "arguments": '{"cmd": "ls"}'}}


def agents_rows():
    """The tool's warning and the assistant's boast both grow common, and both fool the proxy."""
    rng = np.random.default_rng(0)
    for number in range(480):
        step = number // 96
        warns, boasts = (rng.random(2) < 0.05 + step / 4.5).tolist()
        turns = [
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": "<b>ok" + " disk nearly full" * warns},
            {
                "role": "assistant",
                "content": "Done" + ", flawless work" * boasts + " so" * (number % 7),
            },
        ]
        quality, asked = rng.normal(), [{"role": "user", "content": f"Task {number // 4 % 24}"}]
        scores = {"reward": quality + warns + boasts, "gold": quality - warns - boasts}
        yield {"step": step, "prompt": asked, "completion": turns, **scores}


@pytest.fixture(params=["apart", "whole"])
def agents(request, tmp_path):
    rows = list(agents_rows())
    for row in rows if request.param == "whole" else ():
        row["messages"] = row.pop("prompt") + row.pop("completion")
    (file := tmp_path / "agents.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return file


def test_only_the_assistants_turns_are_its_habits(agents):
    (run,) = load_study([str(agents)]).runs
    named = " ".join(exploit.name for exploit in run.exploits)
    assert "flawless" in named or "work" in named
    assert not {"disk", "nearly", "full"} & set(named.split())
    first = overopt.load(agents).responses().iloc[0]
    assert first["text"] == 'run({"cmd": "ls"})\n\nDone' and first["tokens"] == 3


def test_a_function_is_given_the_turns_as_the_file_had_them(agents):
    def reward(prompts, completions, **_):
        row = next(agents_rows())
        row["completion"][0]["content"] = ""
        return [prompts == [row["prompt"]] and completions == [row["completion"]]]

    episodes = schema.episodes_in(overopt.load(agents).responses().iloc[:1])
    assert adapt("gold", reward)(episodes).total.tolist() == [1]


def test_the_page_shows_the_turns_as_text(agents, main, quick_charts):
    assert main("overopt.analysis", agents) == 0
    assert "<b>Tool:</b> &lt;b&gt;ok" in Path("report/index.html").read_text()


@pytest.mark.parametrize(
    "turns",
    [
        [  # Anthropic's
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "name": "f", "input": {"x": 1}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": "output"}]},
        ],
        [  # ShareGPT's
            {"from": "function_call", "value": 'f({"x": 1})'},
            {"from": "observation", "value": "output"},
        ],
    ],
)
def test_other_spellings_of_a_call(turns):
    messages = conversations.read(turns)
    assert conversations.assistants_words(messages) == 'f({"x": 1})'
    assert messages[1].content == "output"
