"""Whatever else in a row bears on its preference, and would be lost if only its text were read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from overopt.pipeline.data.cells import BrokenRow, Unusable, is_filled
from overopt.pipeline.io.numbers import label
from overopt.pipeline.io.rows import Row

_BESIDE_TEXT = dict.fromkeys(("tools", "functions"), "offers tools")
_BESIDE_TEXT |= dict.fromkeys(("image", "images", "audios", "videos"), "holds more than text")
_TIE_FLAGS = ("tie", "is_tie", "winner_tie")
_MARKER = r"<[|\uff5c][^<>\n]{1,30}[|\uff5c]>"
_TEMPLATE_OPENING = re.compile(rf"\s*(<s>|<bos>)?\s*({_MARKER}|\[INST\]|<start_of_turn>)")
_TEMPLATE_CLOSING = re.compile(rf"({_MARKER}|<end_of_turn>)\s*$")
# What a spreadsheet leaves of a reply that began with =, + or -.
_FAILED_FORMULAS = {"#NAME?", "#VALUE!", "#REF!", "#ERROR!", "#DIV/0!", "Err:501", "Err:509"}


def check_row(row: Row) -> None:
    request: Any = row.get("input")  # OpenAI's layout
    for place in (row, request if isinstance(request, Mapping) else {}):
        for name in _BESIDE_TEXT.keys() & place.keys():
            if is_filled(place[name]):
                raise Unusable(_BESIDE_TEXT[name])
    if any(label(row[name]) in ("1", "true", "yes") for name in _TIE_FLAGS if name in row):
        raise Unusable("tie")


def check_texts(prompt: str, replies: Sequence[str] = ()) -> None:
    endings = (_TEMPLATE_CLOSING.search(reply[-40:]) for reply in replies)
    if found := _TEMPLATE_OPENING.match(prompt) or next(filter(None, endings), None):
        raise BrokenRow(
            f"it already holds a chat template's {found[0].strip()}, and would be wrapped twice; "
            "give plain text or messages"
        )
    if not _FAILED_FORMULAS.isdisjoint((prompt, *replies)):
        raise BrokenRow("a spreadsheet has taken its text for a formula, and left an error")
