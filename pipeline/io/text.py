"""From a file's bytes to its lines."""

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from chardet import EncodingEra, detect_all

from overopt.pipeline.errors import UserError
from overopt.pipeline.progress import say_once

_GZIP, _WORKBOOKS = b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LARGE = 2**26  # bytes
_SAMPLED_LINES = 1000
_USUAL, _CLEAR_LEAD = "Windows-1252", 0.01  # the lead is in chardet's confidence
_HOW_TO_NAME = (
    "save it as UTF-8, or name its encoding, such as cp1251: data.encoding does that for a study's "
    "data, and --encoding for a report's source or a sheet of ratings"
)


@dataclass(frozen=True)
class StreamedLines:
    """A file's lines, one at a time."""

    file: Path
    encoding: str | None  # as the user named it

    def __iter__(self) -> Iterator[str]:
        try:
            encoding = _encoding_of(self.file, self.encoding)
            with io.TextIOWrapper(_open(self.file), encoding) as lines:
                for line in lines:
                    yield line.lstrip("\ufeff").rstrip("\x1a")  # joined files repeat the mark
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(
                f"{self.file} cannot be read ({error}). Check that it is whole."
            ) from None
        except UnicodeError:
            raise UserError(
                f"{self.file} is not text in {encoding}. To read it, {_HOW_TO_NAME}."
            ) from None


def stream_lines(file: Path, encoding: str | None = None) -> Iterable[str]:
    is_large = file.stat().st_size > _LARGE and file.suffix.lower() != ".gz"
    return StreamedLines(file, encoding) if is_large else read_lines(file, encoding)


def read_lines(file: Path, encoding: str | None = None) -> list[str]:
    return list(StreamedLines(file, encoding))


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise UserError(
            f"The encoding {name} is unknown. Use a name such as cp1251 or gbk."
        ) from None


def _open(file: Path) -> IO[bytes]:
    with file.open("rb") as stream:
        start = stream.read(4)
    if start.startswith(_WORKBOOKS):
        raise UserError(f"{file} is a workbook or an archive. Save the sheet as .xlsx or CSV.")
    return cast(IO[bytes], gzip.open(file)) if start.startswith(_GZIP) else file.open("rb")


def _encoding_of(file: Path, named: str | None) -> str:
    """One name serves all of a command's files, so it gives way where a file is plainly Unicode."""
    check_encoding(named)
    sample = _telling_lines(file)
    ranking = detect_all(
        sample, ignore_threshold=True, encoding_era=EncodingEra.MODERN_WEB, prefer_superset=True,
        max_bytes=len(sample) + 1, exclude_encodings=["shift_jis"],  # Windows' own is cp932
    )  # fmt: skip
    if not sample or not (guess := ranking[0]["encoding"]):
        return named or "utf-8"
    if guess.lower().startswith("utf"):
        return guess
    if not named:
        # On a few accents alone, the guess may be Czech or Thai. It must clearly beat the usual.
        scores = {entry["encoding"]: entry["confidence"] for entry in ranking}
        guess = guess if scores[guess] > scores.get(_USUAL, 0) + _CLEAR_LEAD else _USUAL
        say_once(f"{file} is read as {guess}. If its letters look wrong, {_HOW_TO_NAME}.")
    return named or guess


def _telling_lines(file: Path) -> bytes:
    """Lines in ASCII say nothing of the encoding, and any number of them may come first."""
    with _open(file) as stream:
        start = stream.read(4096)
        if 0 < start[:4].count(0) < 4 or start.startswith(_WIDE_MARKS):
            return start  # UTF-16 cannot be cut into lines as bytes
        stream.seek(0)
        lines = (line.replace(b"\0", b"") for line in stream if not line.isascii())
        return b"".join(itertools.islice(lines, _SAMPLED_LINES))
