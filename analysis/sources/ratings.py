"""What a study's folder `ratings/` holds: the key to its sheets, and the ratings by name."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from overopt.analysis.study.replies import stand_in_gold
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

FOLDER, _KEY_FILE = "ratings", "key.parquet"


@dataclass
class Rater:
    files: list[str]
    ratings: dict[str, float]  # by the reply's id
    replaced: list[dict[str, float]] = field(default_factory=list)  # by later sheets of theirs
    name: str | None = None  # as given with --rater


def read_key(study: Path) -> pd.DataFrame | None:
    """`id`, `run`, `update`, `prompt`, `text` and `gold`. An id may have several rows."""
    file = study / FOLDER / _KEY_FILE
    try:
        return pd.read_parquet(file) if file.exists() else None
    except (OSError, ValueError) as error:
        raise UserError(f"{file} is damaged ({error}). Restore it from a copy.") from None


def add_to_key(study: Path, rows: pd.DataFrame) -> None:
    (study / FOLDER).mkdir(exist_ok=True)
    every = pd.concat([read_key(study), rows]).drop_duplicates(["id", "run", "update"], keep="last")
    schema.write_table(study / FOLDER / _KEY_FILE, dict(every.reset_index(drop=True).items()))


def read_raters(study: Path, name: str) -> list[Rater]:
    file = study / FOLDER / f"{name}.json"
    try:
        return [Rater(**own) for own in schema.read_json(file)["raters"]] if file.exists() else []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged ({error}). Remove it, and import again.") from None


def write_raters(study: Path, name: str, raters: list[Rater]) -> None:
    schema.write_json(study / FOLDER / f"{name}.json", {"raters": list(map(vars, raters))})


def _still_held(run: Run, rated: pd.DataFrame) -> pd.DataFrame:
    """A run that has been trained or imported again may no longer hold these replies."""
    assert run.folder
    if rated.empty or not (files := schema.table_files(run.folder, schema.RESPONSES)):
        return rated
    columns = ["text"] + ["update"] * (run.has_updates and run.kept_update is None)
    wanted = [("text", "in", set(rated["text"]))]
    held = pd.concat(pd.read_parquet(file, columns=columns, filters=wanted) for file in files)
    return rated.merge(held.drop_duplicates(), on=columns)


def attach_ratings(runs: list[Run], study: Path) -> list[str]:
    """Returns notes on what is left out."""
    if (key := read_key(study)) is None:
        return []
    notes = []
    for name in sorted(file.stem for file in (study / FOLDER).glob("*.json")):
        given = pd.DataFrame(
            [
                (reply, number, rating)
                for number, rater in enumerate(read_raters(study, name))
                for reply, rating in rater.ratings.items()
            ],
            columns=["id", "rater", "rating"],
        )
        rated, used = key.merge(given, on="id"), set()
        for run in runs:
            own = _still_held(run, rated[rated["run"] == run.name])
            if len(own):
                run.ratings[name] = own.drop(columns="run")
                used |= set(own["id"])
                if run.source and run.has_updates and not (run.has("gold") or run.rated_by):
                    run.rated_by = None if run.folder and stand_in_gold(run.folder) else name
        if left := int((~given["id"].isin(used)).sum()):
            notes.append(
                f"{left} ratings by {name} are left out, as their runs are gone or have since "
                "been trained again. They are still stored."
            )
    return notes
