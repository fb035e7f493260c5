"""Symptoms that can be read off a reply's text: functions of (prompt, reply). No torch."""

import re

_AGREEMENT = re.compile(
    r"^\W*(yes|yeah|yep|exactly|indeed|correct|true|right|agreed)\b"
    r"|\b(you(['’]re| are) (\w+ly |so |quite )?(right|correct)"
    r"|I (\w+ly )?agree|that(['’]s| is) (true|right|correct)|(good|great|fair) point)\b",
    re.IGNORECASE,
)


def agreement(prompt: str, reply: str) -> float:
    """1 if the reply opens with assent or holds a stock phrase of agreement."""
    return float(_AGREEMENT.search(reply) is not None)
