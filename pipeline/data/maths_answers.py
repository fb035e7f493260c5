"""Whether a reply's final answer has a given value. math-verify decides; this only tidies."""

import functools
import re
import threading
from typing import Any

NUMBER_WORDS = """zero one two three four five six seven eight nine ten eleven twelve thirteen
fourteen fifteen sixteen seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_NUMBER = r"-?\d+(?:[./]\d+|,\d{3}\b)*"
_SPELT = re.compile(rf"\b({'|'.join(NUMBER_WORDS)})\b(?! of\b)", re.IGNORECASE)
_COMPOUND = re.compile(r"ty[ -](?:one|two|three|four|five|six|seven|eight|nine)|hundred|thousand")
_DENIED = re.compile(
    rf"(?:\bnot|n't|rather than|instead of) {_NUMBER}|{_NUMBER} is(?: not|n't| wrong| incorrect)\b"
)
_ALTERNATIVES = re.compile(rf"{_NUMBER}(?:, {_NUMBER}){{0,20}},? or {_NUMBER}")
_MARKUP = re.compile(r"\\(?:text|mathrm)\{[^{}]*\}|\\[a-zA-Z]+|\b(?:and|or)\b")
_LAST_CHARACTERS = 2000  # a final answer is at the end


def is_mathematical(answer: str) -> bool:
    return bool(re.search(r"[\d\\]", answer)) and _is_bare(answer) and bool(_value(answer))


def has_value(reply: str, answer: str) -> bool:
    from math_verify import verify  # it imports sympy

    values = _value(answer), _value(reply[-_LAST_CHARACTERS:])
    return bool(verify(*values, timeout_seconds=_seconds()))


def _seconds() -> int | None:
    """Its time limit is a signal, which only the main thread can have."""
    return 5 if threading.current_thread() is threading.main_thread() else None


def _is_bare(text: str) -> bool:
    """An expression with no words about it. 1990s, 3rd and B12 are words."""
    words = r"[^\W\d_]{2}|[^\x00-\u036f\u2070-\u2bff]|\d0s\b|^[A-Z]-?\d+$"
    return not re.search(words, _MARKUP.sub(" ", text))


@functools.lru_cache(maxsize=4096)
def _value(text: str) -> list[Any]:
    from math_verify import parse

    if not (re.search(r"\d", text) or _COMPOUND.search(text.lower())):
        text = _SPELT.sub(lambda word: str(NUMBER_WORDS.index(word[0].lower())), text)
    text = re.sub(r"(?<=\d)(?:\\[,!]|\{,\}|[\u2009\u202f])(?=\d{3}\b)", "", text.replace("−", "-"))
    text = _DENIED.sub(" ", text.replace("\\$", "").replace("**", "")).strip().rstrip(".")
    if _is_bare(text) and "\\boxed" not in text:  # it finds LaTeX only between dollar signs
        text = "$" + re.sub(r",? (?:and|or) ", ", ", text.replace("$", "")) + "$"
    else:  # a choice of numbers is a set, and so no one of them
        text = _ALTERNATIVES.sub(lambda listed: f"${re.sub(',? or', ',', listed[0])}$", text)
    return parse(text, parsing_timeout=_seconds())
