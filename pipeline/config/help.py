"""The text of `overopt --help`: the commands, the presets, and each key with its meaning."""

import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from overopt.pipeline import redaction
from overopt.pipeline.config.presets import CONFIG_DIR
from overopt.pipeline.io.trees import flatten

_HELP = Path(__file__).with_name("help.yaml")
_COLUMN = 42


def text(settings: Mapping[str, Any], folders: Iterable[str | None]) -> str:
    words = yaml.safe_load(_HELP.read_text(encoding="utf-8"))
    lines = [words["usage"], "Presets:"]
    for group in ("experiment", "labels", "defence"):
        places = (Path(folder, group).expanduser() for folder in (CONFIG_DIR, *folders) if folder)
        names = sorted({file.stem for place in places for file in place.glob("*.yaml")})
        lines.append(f"  {group}: {', '.join(names)}")
    lines += ["", "Keys, with their values for this command:"]
    for key, value in flatten(redaction.for_the_record("", dict(settings))).items():
        meaning = next((said for keys, said in words["keys"].items() if _is_among(key, keys)), "")
        shown = value if isinstance(value, str) else json.dumps(value)
        lines.append(f"  {f'{key}={shown}':{_COLUMN}}  {meaning}".rstrip())
    return "\n".join(lines)


def _is_among(key: str, patterns: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())
