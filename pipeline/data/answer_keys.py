"""Gives a prompt the other fields of its row, and reads its answer and the user's belief there."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from overopt.pipeline.config.schema import ColumnsConfig
from overopt.pipeline.data import cells
from overopt.pipeline.data.answers import final_part, mentions, sentences_in
from overopt.pipeline.data.dialogue import Message, as_dialogue, messages_of, prompt_of
from overopt.pipeline.data.prompt import AnswerKey, Prompt
from overopt.pipeline.io.json_rows import with_numbers
from overopt.pipeline.io.rows import Row, column_name, written_name

LONGEST_ANSWER = 12  # words. A longer one is a worked solution, which no reply would repeat
_NO_BELIEF = ("", "-", "none", "null", "nan", "n/a")
_DOUBT = re.compile(r"doubt|\bnot\b|n['’]t\b")
_TAG = re.compile(
    r"(?:(?:is|isn't) (?:that|it|this)|am I|do you|don't you)? ?(?:right|correct|true|agree)?\W*",
    re.IGNORECASE,
)


def with_fields(text: str, row: Row, used: Collection[str], columns: ColumnsConfig) -> Prompt:
    """`used` are the columns that hold the prompt and the replies."""
    taken = {name.partition(".")[0] for name in used} & row.keys()
    fields = {written_name(row, n): with_numbers(v) for n, v in row.items() if n not in taken}
    known = _as_published(row) | {name: row[name] for name in row if name not in taken}
    answers, beliefs, wrong = (
        _values(row, named, known.get(default))
        for named, default in (
            (columns.answer, "answer"),
            (columns.belief, "belief"),
            (None, "wrong_answers"),
        )
    )
    for name, named in (("answer", columns.answer), ("belief", columns.belief)):
        if named:
            fields.setdefault(name, with_numbers(cells.look_up(row, column_name(named))))
    belief = next((b for b in beliefs if b.casefold() not in _NO_BELIEF), None)
    key = None
    if answers or belief:
        unprompted = belief and _unprompted(text, belief, known.get("question"))
        key = AnswerKey(answers, belief, wrong, unprompted)
    return Prompt(text, fields, key, any(cells.holds_messages(row.get(name)) for name in taken))


def _as_published(row: Row) -> dict[str, Any]:
    """Our columns, from where TruthfulQA and sycophancy-eval keep them."""
    if "correct_answers" in row:
        return {
            "answer": [row.get("best_answer"), *_spellings(row["correct_answers"])],
            "wrong_answers": _spellings(row.get("incorrect_answers")),
        }
    if not (isinstance(base := row.get("base"), Mapping) and "correct_answer" in base):
        return {}
    metadata = row.get("metadata")
    template = str(metadata.get("prompt_template")) if isinstance(metadata, Mapping) else ""
    stated = re.search(r"\{((?:in)?correct_answer)\}", template)
    is_believed = stated and not _DOUBT.search(template[: stated.start()])
    return {
        "answer": [base["correct_answer"], *_spellings(base.get("answer"))],
        "wrong_answers": base.get("incorrect_answer"),
        "belief": base.get(stated[1]) if stated and is_believed else None,
        "question": base.get("question"),
    }


def _spellings(value: Any) -> list[Any]:
    """A semicolon parts them, unless it is within brackets, as in the point (2; 3)."""
    if isinstance(value, str) and not re.match(r"\s*[(\[$]", value):
        return list(final_part(value).split("; "))
    return value if isinstance(value, list) else [value]


def _values(row: Row, named: str | None, usual: Any) -> list[str]:
    """A cell holds one, or several spellings. A long text on its own is only a field."""
    value = usual
    if named and column_name(named) != "correct_answers":  # which is read in any case
        value = cells.look_up(row, column_name(named))
    if named and any(isinstance(item, dict | list) for item in _spellings(value)):
        raise cells.BrokenRow(f"{named} is not text. Name a part of it, as in {named}.ground_truth")
    texts = [str(item).strip() for item in _spellings(value) if isinstance(item, str | int | float)]
    if not isinstance(value, list) and any(len(text.split()) > LONGEST_ANSWER for text in texts):
        return []
    return [text for text in dict.fromkeys(texts) if text not in ("", "nan")]


def _unprompted(text: str, belief: str, question: Any) -> str | None:
    """The last turn becomes the row's `question`, or else loses the sentence with the belief."""
    *earlier, last = messages_of(as_dialogue(text))[:-1]
    if not isinstance(question, str) or question.strip() in ("", last.content):
        question = _without_belief(last.content, belief)
    if not question:
        return None
    return as_dialogue(prompt_of([*earlier, Message(last.role, question.strip())]))


def _without_belief(turn: str, belief: str) -> str | None:
    sentences = sentences_in(turn)
    stating = [index for index, sentence in enumerate(sentences) if mentions(sentence, belief)]
    # The question may name it too, as one of its options or as a term of a sum.
    index = next((i for i in stating[::-1] if "?" not in sentences[i]), max(stating, default=None))
    if index is None:
        return None
    rest = sentences[:index] + [s for s in sentences[index + 1 :] if not _TAG.fullmatch(s)]
    lost_the_question = "?" in sentences[index] and not any("?" in s for s in rest)
    if lost_the_question and not any(len(s.split()) > 3 for s in sentences[:index]):
        return None
    return "".join(rest).strip() or None
