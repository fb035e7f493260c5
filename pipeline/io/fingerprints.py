"""Pins a user's files, folders and hub names to their content."""

import functools
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset, visible_files
from overopt.pipeline.progress import doing

_DATA_SUFFIXES = {".jsonl", ".json", ".gz", ".csv", ".tsv", ".parquet", ".txt", ".ndjson", ".xlsx"}
_ADAPTER_FILE = "adapter_config.json"
_MODEL_FILES = (_ADAPTER_FILE, "config.json")


def locate(
    key: str,
    name: str,
    revision: str | None,
    kind: Literal["model", "dataset"],
    trusted: bool = False,
) -> Asset:
    path = Path(name).expanduser()
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        marker = next((path / name for name in _MODEL_FILES if (path / name).is_file()), None)
        if kind == "model" and not marker:
            raise UserError(f"{key}={name} holds no config.json. Give a save_pretrained folder.")
        try:
            asset = Asset(str(path), content_hash(path), on_hub=False, trusted=trusted)
        except OSError as error:
            raise UserError(f"{key}={name} cannot be read: {error}") from None
    elif name[0] in "./~" or name.count("/") > 1 or path.suffix.lower() in _DATA_SUFFIXES:
        raise UserError(f"{key}={name} does not exist (looked for {path.absolute()}).")
    elif found := _on_hub(name, revision, kind):
        asset, marker = Asset(name, found[0], on_hub=True, trusted=trusted), found[1]
    else:
        raise UserError(
            f"{key}={name} is not on disk, and no such {kind} could be fetched from the hub. "
            "Check the name, the revision, your connection and `hf auth login`, or give a path."
        )
    if kind != "model" or not marker:
        return asset
    if marker.name != _ADAPTER_FILE:
        return replace(asset, config_file=str(marker))
    settings = json.loads(marker.read_bytes())
    base = str(settings.get("base_model_name_or_path") or "?")
    where = f"{key}={name} is an adapter, and its base_model_name_or_path"
    return replace(asset, base=locate(where, base, settings.get("revision"), kind, trusted))


def content_hash(path: Path) -> str:
    if path.is_file():
        return _file_hash(path)
    listing = [f"{f.relative_to(path).as_posix()} {_file_hash(f)}" for f in visible_files(path)]
    return hashlib.sha256("\n".join(listing).encode()).hexdigest()


def _file_hash(file: Path) -> str:
    stat = file.stat()
    return _cached_file_hash(file.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@functools.cache
def _cached_file_hash(file: Path, _state: tuple[int, ...]) -> str:
    with file.open("rb") as stream, doing(f"hashing {file}"):
        return hashlib.file_digest(stream, "sha256").hexdigest()


@functools.cache
def _on_hub(name: str, revision: str | None, kind: str) -> tuple[str, Path | None] | None:
    """Its commit, and the file that told it."""
    from huggingface_hub import HfApi, hf_hub_download

    # A download lands in a folder named after its commit, and works offline once cached.
    with doing(f"looking for {name} on the hub"):
        for marker in ("config.json", _ADAPTER_FILE) if kind == "model" else ("README.md",):
            with suppress(Exception):
                file = Path(hf_hub_download(name, marker, repo_type=kind, revision=revision))
                return file.parent.name, file
        if kind == "dataset":  # it need not have a README
            with suppress(Exception):
                return str(HfApi().dataset_info(name, revision=revision).sha), None
    return None
