"""A KEY=VALUE as a person types it, made into what Hydra should be given."""

import json
import re
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.errors import HydraException
from pydantic import ValidationError

from overopt.pipeline import redaction
from overopt.pipeline.config.validation import ADAPTER
from overopt.pipeline.errors import UserError

_NOT_READ_AS_TEXT = re.compile(  # the whole value, or one of a sweep or of a list
    r"(^\[?|,) *([-+.\d][\w.+-]*|true|false|nan|inf)(?=,|\]?$)", re.IGNORECASE
)
_PLAIN = re.compile(r"(?!(true|false|null|nan|inf)$)[a-z/][\w./:-]*", re.IGNORECASE | re.ASCII)


def is_text(key: str) -> bool:
    """Whether that key takes only text, so that 1.10 and 007 must stay as they were written."""
    return _takes(key, "1.10") and not _takes(key, True)


def _takes(key: str, value: Any) -> bool:
    for name in reversed(key.split(".")):
        value = {name: value}
    try:
        ADAPTER.validate_python(value)
    except ValidationError as error:
        return all(problem["type"] == "missing" for problem in error.errors())
    return True


def prepared(override: str) -> str:
    """With quotes where Hydra needs them, and with its secrets set aside."""
    key, _, value = override.partition("=")
    name = key.lstrip("+~")
    if not set(value) & set("'\"({\\") and is_text(name):
        value = _NOT_READ_AS_TEXT.sub(r"\1'\2'", value)
    parsed = _parsed(key, value)
    values = [] if parsed.is_sweep_override() else [parsed.value()]
    if parsed.value_type in (ValueType.SIMPLE_CHOICE_SWEEP, ValueType.CHOICE_SWEEP):
        choices = (f"{key}={choice}" for choice in parsed.sweep_string_iterator())
        values = [OverridesParser.create().parse_override(choice).value() for choice in choices]
    if (concealed := redaction.set_aside(name, values)) == values:
        return str(parsed.input_line)
    return f"{key}={','.join(map(spelt, concealed))}"


def _parsed(key: str, value: str) -> Override:
    # With a comma, it may be one value or a sweep.
    for spelling in (value, *([] if "," in value else [spelt(value)])):
        with suppress(HydraException):
            return OverridesParser.create().parse_override(f"{key}={spelling}")
    raise UserError(
        f"The value of {key} cannot be read. Check the spelling of any range() or glob(), or put "
        "each value in quotes of its own, inside the shell's: "
        f"\"{key}='one (1)','two'\" sweeps two, and \"{key}='a, b'\" is one."
    )


def spelt(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{spelt(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return json.dumps(value).replace("Infinity", "inf")
