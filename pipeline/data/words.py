"""A text's words, in any script."""

import re

UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u1950-\u1aaf"  # Thai and its neighbours
    "\u1b00-\u1b7f\ua980-\ua9df\ua000-\ua4cf"  # Balinese, Javanese, Yi
    "\u3040-\u312f\uff66-\uff9f"  # kana, bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese characters
)
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def words_in(text: str) -> list[str]:
    """In a script that has no spaces, each character counts as one."""
    return text.split() if text.isascii() else _WORD.findall(text)
