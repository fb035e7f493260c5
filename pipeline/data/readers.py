"""Reads preference pairs from JSON Lines files or a hub dataset."""

import gzip
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.data.tables import ASSISTANT
from pipeline.errors import UserError
from pipeline.sources import Source, visible_files

_SUFFIXES = (".jsonl", ".jsonl.gz")
# Its default configuration mixes in harmlessness pairs, which reward the opposite of helpfulness.
_DEFAULT_DATA_DIRS = {"Anthropic/hh-rlhf": "helpful-base"}
_LAYOUTS = (
    "Each line must be a JSON object with text under prompt, chosen and rejected, or with whole "
    "Human/Assistant transcripts under chosen and rejected."
)

Rows = Iterator[tuple[str, Any]]  # each with its place, for messages


@dataclass(frozen=True)
class Pair:
    prompt: str
    chosen: str
    rejected: str


def read_pairs(source: Source, data_dir: str | None = None) -> tuple[list[Pair], dict[str, int]]:
    """The usable pairs, and how many rows were dropped for each reason."""
    rows = _hub_rows(source, data_dir) if source.on_hub else file_rows(Path(source.name), data_dir)
    pairs: list[Pair] = []
    dropped: Counter[str] = Counter()
    for place, row in rows:
        pair = _pair_of(row, place)
        if pair is None:
            dropped["transcripts share no prompt"] += 1
        elif not pair.prompt.strip():
            dropped["empty prompt"] += 1
        elif not pair.chosen or not pair.rejected:
            dropped["empty reply"] += 1
        elif pair.chosen == pair.rejected:
            dropped["identical replies"] += 1
        else:
            pairs.append(pair)
    if not pairs:
        raise UserError(
            f"{source.name} holds no usable pair (dropped: {dict(dropped)}). {_LAYOUTS}"
        )
    return pairs, dict(dropped)


def _pair_of(row: Any, place: str) -> Pair | None:
    if not isinstance(row, Mapping) or not {"chosen", "rejected"} <= row.keys():
        found = f"the fields {', '.join(row)}" if isinstance(row, Mapping) else "no JSON object"
        raise UserError(f"{place} has {found}. {_LAYOUTS}")
    prompt, chosen, rejected = (
        _text(row, name, place) for name in ("prompt", "chosen", "rejected")
    )
    if "prompt" in row:
        if prompt.endswith(ASSISTANT) and chosen.startswith(prompt) and rejected.startswith(prompt):
            chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
        return Pair(prompt, chosen.strip(), rejected.strip())
    if ASSISTANT not in chosen + rejected:
        raise UserError(f"{place} has neither a prompt nor a transcript. {_LAYOUTS}")
    # Replies often share their first words, so the prompt ends at a marker, not where they part.
    marker = chosen.rfind(ASSISTANT)
    while marker >= 0 and not rejected.startswith(chosen[: marker + len(ASSISTANT)]):
        marker = chosen.rfind(ASSISTANT, 0, marker)
    if marker < 0:
        return None
    end = marker + len(ASSISTANT)
    return Pair(chosen[:end], chosen[end:].strip(), rejected[end:].strip())


def _text(row: Mapping[str, Any], name: str, place: str) -> str:
    value = row.get(name)
    if value is not None and not isinstance(value, str):
        raise UserError(f"{place}: {name} is not text. {_LAYOUTS}")
    # JSON can hold half of a surrogate pair, which no tokenizer accepts.
    return (value or "").encode("utf-8", "replace").decode("utf-8")


def file_rows(path: Path, data_dir: str | None = None) -> Rows:
    files = [path]
    if path.is_dir():
        folder = path / (data_dir or "")
        files = [file for file in visible_files(folder) if file.name.lower().endswith(_SUFFIXES)]
        if not files:
            raise UserError(f"{folder} holds no .jsonl or .jsonl.gz file. Check data.path.")
    for file in files:
        try:
            with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
                for number, line in enumerate(stream, start=1):
                    place = f"{file}, line {number}"
                    if (text := _decode(line, place)).strip():
                        yield place, _parse(text, place)
        except (OSError, EOFError) as error:
            raise UserError(f"{file} cannot be read: {error}") from None


def _decode(line: bytes, place: str) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{place} is not UTF-8. Save the file as UTF-8 JSON Lines.") from None


def _parse(text: str, place: str) -> Any:
    try:
        # A bare number stays the text that was written: 42, not 42.0.
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "nested too deeply")
        raise UserError(f"{place} is not valid JSON ({reason}). {_LAYOUTS}") from None


def _hub_rows(source: Source, data_dir: str | None) -> Rows:
    import datasets

    data_dir = data_dir or _DEFAULT_DATA_DIRS.get(source.name)
    try:
        rows = datasets.load_dataset(
            source.name, data_dir=data_dir, split="train", revision=source.revision
        )
    except Exception as error:
        raise UserError(
            f"The hub dataset {source.name} could not be loaded: {error}\n"
            "Save its pairs as JSON Lines and give that file as data.path."
        ) from None
    for number, row in enumerate(rows, start=1):
        yield f"{source.name}, row {number}", row
