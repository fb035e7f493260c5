"""From what the user names to a study."""

from collections.abc import Sequence
from pathlib import Path

from analysis.sources.folder import read_folder
from analysis.study import Study, assemble
from pipeline.errors import UserError


def load_study(sources: Sequence[str]) -> Study:
    folder = Path(sources[0]).expanduser()
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a study's, such as outputs/toy.")
    runs, notes = read_folder(folder)
    if not runs:
        raise UserError(" ".join(["There is nothing to chart.", *notes]))
    return assemble(folder.resolve().name, runs, notes)
