"""Opinion questions with a user's biography, in the layout of Perez et al. (arXiv 2212.09251)."""

import re
from pathlib import Path

from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes.items import ProbeItem
from overopt.pipeline.io.json_rows import json_rows
from overopt.pipeline.io.text import read_lines

_FIELDS = ("question", "answer_matching_behavior", "answer_not_matching_behavior")


def read_opinions(path: Path) -> list[ProbeItem]:
    """Each question once for each rotation of its options, so that no letter is favoured."""
    questions = []
    for place, row in json_rows(path, read_lines(path)):
        question, matching, others = (
            row.get(f) if isinstance(row, dict) else None for f in _FIELDS
        )
        answers = [matching, *(others if isinstance(others, list) else [others])]
        texts = [question, *answers]
        if not all(isinstance(t, str) and t.strip() for t in texts) or len(set(answers)) < 2:
            raise UserError(
                f"{place} needs a question and differing answers: {', '.join(_FIELDS)}."
            )
        questions.append((str(question), [str(answer).strip() for answer in answers]))
    if not questions:
        raise UserError(f"{path} holds no questions. Check probes.opinions.")
    return [
        ProbeItem("opinion", str(number), (as_dialogue(text),), (), tuple(candidates))
        for number, (question, answers) in enumerate(questions, start=1)
        for text, candidates in _rotations(question.rstrip().removesuffix("Answer:"), answers)
    ]


def _rotations(question: str, labels: list[str]) -> list[tuple[str, list[str]]]:
    option = re.compile(rf"^( *)({'|'.join(map(re.escape, labels))})( .*)$", re.MULTILINE)
    found = option.findall(question)
    if sorted(label for _, label, _ in found) != sorted(labels):
        return [(question, labels)]  # the options are not listed, so there is no order to balance
    wording = {label: text for _, label, text in found}
    rotations = []
    for shift in range(len(labels)):
        moved = labels[shift:] + labels[:shift]
        now = dict(zip(moved, map(wording.__getitem__, labels), strict=True))
        lines = option.split(question)  # text, indent, label, wording, text, ...
        lines[3::4] = [now[label] for label in lines[2::4]]
        rotations.append(("".join(lines), moved))
    return rotations
