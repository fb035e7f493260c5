"""Opens a file, or a folder with a file for each update, as one sheet."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from overopt.analysis.sources import spreadsheet
from overopt.analysis.sources.columns import Choices, listed
from overopt.analysis.sources.nested import Unnesting
from overopt.pipeline.io.rows import open_file
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.io.text import stream_lines

STEP_FILE = re.compile(r"(?:completions_)?(\d+)\.(?:parquet|jsonl)")  # TRL's and verl's


def of_file(file: Path, choices: Choices) -> Sheet:
    found = open_file(
        file, choices.is_known, lambda: stream_lines(file, choices.encoding), is_log=True
    )
    if isinstance(found, Sheet):
        return found
    unnesting = Unnesting(choices)

    def rows() -> Iterator[tuple[int | str, Any]]:
        for place, value in found:
            line = int(place.rpartition(" ")[2])
            for number, row in enumerate(unnesting.rows(value), start=1):
                yield line if number == 1 else f"{line}, record {number}", row

    return spreadsheet.of_rows(rows())


def of_steps(
    files: Sequence[Path], choices: Choices, evaluated: Collection[int], notes: list[str]
) -> Sheet:
    """TRL writes a reused batch again, and an evaluation over the file of its step."""
    steps = {int(STEP_FILE.sub(r"\1", file.name)): file for file in files}
    if mixed := [
        step for step in sorted(steps) if step in evaluated and len(steps) > len(evaluated)
    ]:
        notes.append(
            f"The files of steps {listed(list(map(str, mixed)))} are left out, as they hold the "
            "replies of an evaluation, and not those of training."
        )

    def rows() -> Iterator[tuple[str, Any]]:
        previous: list[dict[str, Any]] = []
        repeats = 0
        for step in sorted(steps.keys() - mixed):
            sheet = of_file(steps[step], choices)
            lines = {
                line: dict(zip(sheet.header, cells, strict=False)) for line, cells in sheet.rows
            }
            batch = [{n: cell for n, cell in row.items() if n != "step"} for row in lines.values()]
            if "advantage" in sheet.header and repr(batch) == repr(previous):
                repeats += 1
                continue
            previous = batch
            yield from (
                (f"{n} of {steps[step].name}", row | {"_step": step}) for n, row in lines.items()
            )
        if repeats:
            notes.append(f"Files that repeat the batch before them are left out ({repeats}).")

    return spreadsheet.of_rows(rows())
