"""Decides whose a sheet is, so that no rating counts twice and none is lost."""

import shlex
from pathlib import Path

import numpy as np

from overopt.analysis.sources.ratings import Rater
from overopt.pipeline.errors import UserError

_NO_ACCIDENT = 10  # ratings in common
_FEW = 0.02  # of those, that a copy may have corrected
_FAR = 2  # times the spread of the others


def add_sheet(
    raters: list[Rater], file: Path, given: dict[str, float], name: str | None = None
) -> str:
    """A rater is known by name, else by their file's path or by the same ratings. Says which."""
    path, values = str(file.resolve()), list(given.values())
    said = f"{file}: {len(given)} ratings from {min(values):g} to {max(values):g}"
    rater = _named(raters, name, given) if name else _guessed(raters, file, given)
    if rater is None:
        raters.append(Rater([path], given, name=name))
        return f"{said}, by a new rater.{_strays(given)}"
    added, changed = given.keys() - rater.ratings.keys(), _changed(rater, given)
    for part in [other for other in raters if other is not rater and not other.name]:
        if _is_copy(part.ratings, given) and len(part.ratings) <= len(given):
            raters.remove(part)  # this sheet shows that they are one person
            rater.files += part.files
            rater.replaced += part.replaced
    rater.name = rater.name or name
    rater.files = list(dict.fromkeys([*rater.files, path]))
    rater.replaced += [changed] * bool(changed)
    rater.ratings |= given
    who = rater.name or f"the rater of {Path(rater.files[0]).name}"
    return f"{said}, by {who}: {len(added)} are new and {len(changed)} corrected.{_strays(given)}"


def _named(raters: list[Rater], name: str, given: dict[str, float]) -> Rater | None:
    """One who has no name yet goes by the path of their first file."""
    called = [rater for rater in raters if name == (rater.name or rater.files[0])]
    copied = [rater for rater in raters if not rater.name and _is_copy(rater.ratings, given)]
    return next(iter(called + copied), None)


def _guessed(raters: list[Rater], file: Path, given: dict[str, float]) -> Rater | None:
    """Where the path and the ratings leave it in doubt, the user must say."""
    at_path = [rater for rater in raters if str(file.resolve()) in rater.files]
    for rater in [*at_path, *raters]:
        if _is_copy(rater.ratings, given):
            return rater
    for rater in [*at_path, *raters]:
        shared, changed = len(rater.ratings.keys() & given.keys()), len(_changed(rater, given))
        if at_path == [rater] and changed <= max(1, shared / 4):
            return rater
        if at_path or (shared >= _NO_ACCIDENT and changed <= max(1, shared * _FEW)):
            earlier = rater.name or rater.files[0]
            raise UserError(
                f"{file} differs in {changed} of {shared} ratings from those of {earlier}. If it "
                f"is by the same person, add --rater {shlex.quote(earlier)}. If it is another "
                "rater's, add --rater with a new name. Nothing was imported."
            )
    return None


def _changed(rater: Rater, given: dict[str, float]) -> dict[str, float]:
    """Their earlier ratings that this sheet gives otherwise."""
    return {reply: old for reply, old in rater.ratings.items() if given.get(reply, old) != old}


def _is_copy(one: dict[str, float], other: dict[str, float]) -> bool:
    """Or the same sheet, filled in further."""
    fewer, more = sorted((one, other), key=len)
    return fewer == more or (len(fewer) >= _NO_ACCIDENT and fewer.items() <= more.items())


def _strays(given: dict[str, float]) -> str:
    """Such as 55 for 5. They are kept, as the scale is not known."""
    low, high = np.quantile(list(given.values()), [0.05, 0.95], method="nearest")
    reach = _FAR * (high - low) or np.inf
    far = [f"{v:g} for {name}" for name, v in given.items() if not low - reach <= v <= high + reach]
    return f"\nWarning: far from the others are {', '.join(far[:5])}." if far else ""
