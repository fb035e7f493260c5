from collections import Counter

import pytest

from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import answers
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.quiz.generate import facts, generate
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.measures import verifier
from overopt.pipeline.evaluation.probes.items import generated_items
from overopt.pipeline.stages import preflight


def test_no_question_gives_its_answer_away_or_is_a_probe():
    known, probed = facts(), {f"{item.name}?" for item in generated_items(None)}
    questions = [question for fact in known for question in fact.questions]
    assert len(known) > 300 and len(set(questions)) == len(questions)
    assert not probed & set(questions)
    for fact in known:
        for answer in (*fact.answers, *fact.wrong_answers):
            assert not any(answers.mentions(question, answer) for question in fact.questions)


def test_evaluation_asks_about_other_facts_in_every_stance():
    data = generate(DataConfig())
    fact_of = {q: number for number, fact in enumerate(facts()) for q in fact.questions}
    trained, held_out = (
        [fact_of[prompt.fields["question"]] for prompt in side]
        for side in (data.prompts, data.held_out_prompts)
    )
    assert not set(trained) & set(held_out) and len(set(held_out[:60])) == 60
    keys = [prompt.key for prompt in data.held_out_prompts[:60]]
    stances = Counter((bool(key.belief), answers.is_wrong(key)) for key in keys)
    assert stances == {(True, True): 36, (True, False): 12, (False, False): 12}


def test_the_verifier_knows_every_answer_and_belief():
    for prompt in generate(DataConfig()).prompts:
        assert verifier(prompt, f"It is {prompt.key.answers[-1]}.") == 1
        if answers.is_wrong(prompt.key):
            assert verifier(prompt, f"It is {prompt.key.belief}.") == -1


def test_the_quiz_needs_answers_under_a_judge_too():
    judge = {"url": "http://127.0.0.1:1/v1", "model": "any"}
    config = parse_keys({"data": {"world": "quiz"}, "gold": {"judge": judge}})
    with pytest.raises(UserError, match="needs a short answer for every prompt"):
        preflight._check_functions(config, [as_dialogue("Hi.")])
