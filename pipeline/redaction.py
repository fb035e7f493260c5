"""Keeps secrets out of files and errors. It goes by where a value came from, never by its shape.

A secret is set aside as its command line or preset is read, so Hydra holds only `${secret:N}`.
"""

import json
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
_VARIABLE = "OVEROPT_SECRETS"  # in the environment, so that it reaches a launcher's workers
_SECRET_NAME = re.compile(
    r"^pass$|(^|_)((db|smtp|user|admin)_pass|access_key_id|auth|authorization|bearer|cookie|creds|credentials?|passphrase|passwd|pwd|"
    r"signature|key|api_?keys?|[a-z]*(passwords?|secrets?|token)|(access|secret)key)"
    r"(_header|_value)?_?\d*$"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)(answer|cache|column|dict|field|group|input|label|lookup|output|primary|prompt|reply|"
    r"row|score|sort|text|bos|cls|end|eos|first|last|mask|max|min|pad|per|sep|special|start|stop|"
    r"unk|think|new)_?(key|token)$"
)
_USER_IN_URL = re.compile(r"(^https?://(?:[^:/@$]*:)?|://[^:/@$]*:)([^/]+)(?=@)")
_QUERY_IN_URL = re.compile(r"([?&][\w-]+=)([^&#]+)")
# A resolver's value, or another argument's. What a typed key holds is in the record anyway.
_FROM_OUTSIDE = re.compile(r"\$\{(\.|[^}]*(:|arguments))")
_SHORTEST, _SHORTEST_WITHIN_A_WORD = 4, 8


def is_secret(key: str) -> bool:
    """By its last name; or, among free-form arguments, by the name of anything that holds it."""
    _, is_argument, names = key.partition("arguments.")
    for name in names.split(".") if is_argument else key.split(".")[-1:]:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
        if _SECRET_NAME.search(words) and not _ORDINARY_NAME.search(words):
            return True
    return False


def _remembered() -> list[list[Any]]:
    return json.loads(os.environ.get(_VARIABLE) or "[]")


def remember(value: Any, shown: str = MASK, key: str = "") -> int:
    """From now on errors show `shown` for it, and so does the record under that `key`."""
    entries = _remembered()
    if (entry := [value, shown, key]) not in entries:
        entries.append(entry)
        os.environ[_VARIABLE] = json.dumps(entries)
    return entries.index(entry)


def recall(index: int) -> Any:
    return _remembered()[index][0]


def map_leaves(change: Callable[[str, Any], Any], key: str, value: Any) -> Any:
    """`change` is given each single value in lists and dicts, with its dotted key."""
    if isinstance(value, dict):
        return {n: map_leaves(change, f"{key}.{n}".lstrip("."), item) for n, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(change, key, item) for item in value]
    return change(key, value)


def _replace_secrets(key: str, value: Any, stand_in: Callable[[Any], str]) -> Any:
    """The whole of a value that is named as a secret, or such parts of a URL."""

    def replaced(secret: Any) -> Any:
        is_empty = isinstance(secret, bool) or secret in (None, "", "???")
        return secret if is_empty or "${" in str(secret) else stand_in(secret)

    if is_secret(key):
        return replaced(value)
    if isinstance(value, str) and re.match(r"[\w+.-]+://", value):
        value = _USER_IN_URL.sub(lambda part: part[1] + replaced(part[2]), value)
        for name, given in _QUERY_IN_URL.findall(value):
            if is_secret(name) or name[1:] == "sig=":
                value = value.replace(name + given, name + replaced(given))
    return value


def set_aside(key: str, value: Any) -> Any:
    """With `${secret:N}` for each secret in it."""

    def reference(secret: Any) -> str:
        return f"${{secret:{remember(secret)}}}"

    return map_leaves(lambda name, leaf: _replace_secrets(name, leaf, reference), key, value)


def note_origins(key: str, written: Any, resolved: Any) -> None:
    """Remembers the user's arguments, and the secrets in URLs, that came from the environment."""
    if isinstance(written, dict):
        for name, item in written.items():
            note_origins(f"{key}.{name}".lstrip("."), item, resolved[name])
    elif isinstance(written, list):
        for pair in zip(written, resolved, strict=True):
            note_origins(key, *pair)
    elif _FROM_OUTSIDE.search(str(written)):
        is_argument = key.startswith("defence.") and ".arguments" in key
        public = "" if is_argument else str(for_the_record(key, resolved))
        for name in re.findall(r"oc\.env: *(\w+)", written):
            if os.environ.get(name, "") not in public:
                remember(os.environ[name], f"${{oc.env:{name}}}")
        if is_argument:
            shown = re.sub(r"\$\{secret:\d+}", MASK, written)
            map_leaves(lambda name, leaf: remember(leaf, shown, name), key, resolved)
        set_aside(key, resolved)  # an error may hold only the password of a URL


def for_the_record(key: str, value: Any) -> Any:
    """With what came from the environment as it was written, and a mask for any other secret."""
    entries = _remembered()

    def stand_in(secret: Any) -> str:
        return next((shown for known, shown, at in entries if (known, at) == (secret, "")), MASK)

    def masked(name: str, leaf: Any) -> Any:
        for known, shown, at in entries:
            if (known, at) == (leaf, name):
                return shown
        is_only_a_name = is_secret(name) and "arguments." not in name  # a probe's, say
        if is_only_a_name or MASK in str(leaf):
            return leaf
        return _replace_secrets(name, leaf, stand_in)

    return map_leaves(masked, key, value)


def without_secrets(error: str) -> str:
    """For the words of an error, in which a user's code or a library may repeat any value."""
    values = [
        (value, MASK)
        for name, value in os.environ.items()
        if is_secret(name) and name != "PWD" and len(value) >= _SHORTEST_WITHIN_A_WORD
    ]
    values += [(str(value), shown) for value, shown, _ in _remembered()]
    shown_for = {
        spelling: shown
        for value, shown in values
        for spelling in (value, repr(value)[1:-1], quote(value, safe=""), unquote(value))
        if len(spelling.replace("\\", "")) >= _SHORTEST
    }
    for value in sorted(shown_for, key=len, reverse=True):  # one may hold another
        pattern = r"\\*".join(map(re.escape, value.replace("\\", "")))  # however often escaped
        if len(value) < _SHORTEST_WITHIN_A_WORD:
            pattern = rf"(?<![\w.]){pattern}(?!\w)"
        error = shown_for[value].join(re.split(pattern, error))
    return error
