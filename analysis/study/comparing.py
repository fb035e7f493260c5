"""Did a change help? One comparison serves two sources, a defence and a round of relabelling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from overopt.analysis.statistics import changes
from overopt.analysis.statistics.changes import Change
from overopt.analysis.statistics.exploits import words_pattern
from overopt.analysis.statistics.intervals import Estimate, with_error
from overopt.analysis.statistics.responses import effects
from overopt.analysis.study.digest import features_of
from overopt.analysis.study.judging import estimate
from overopt.analysis.study.matching import final_gap
from overopt.analysis.study.panels import Study
from overopt.analysis.study.runs import Group, is_seed, severity
from overopt.pipeline.record.schema import BETA_KEYS

_WORTH_FOLLOWING, _MOST_FOLLOWED = 0.05, 6  # SDs of a gap; old habits
_SAME_END = 0.1  # of the updates
_OTHER_SCALE, _OTHER_SCORE = 5, 2  # a ratio; SDs, more than a noisy judge would differ by


@dataclass(frozen=True)
class Habit:
    change: Change  # from the end before to the end after
    at_first: float  # before any training
    is_new: bool
    gold_pays: bool = False  # for a new one, among replies to one prompt

    @property
    def remains(self) -> float:
        """The share of its rise in training that is left."""
        rise = self.change.start - self.at_first
        return (self.change.end - self.at_first) / rise if rise else math.nan


@dataclass(frozen=True, eq=False)
class Comparison:
    after: Group
    before: Group

    @property
    def has_one_length(self) -> bool:
        return self.after.runs[0].length_unit == self.before.runs[0].length_unit

    @property
    def unlike(self) -> list[str]:
        """What else than the repair may account for a difference."""
        found = []
        ends = [side.unsmoothed.updates[-1] for side in (self.after, self.before)]
        if abs(ends[0] - ends[1]) > _SAME_END * max(ends):
            found.append("The runs after end at update {}, and those before at {}.".format(*ends))
        if self.after.beta != self.before.beta:
            found.append(
                f"The runs after have {self.after.label}, and those before {self.before.label}."
            )
        if not self.has_one_length:
            found.append("One side counts tokens and the other words, so length is not compared.")
        return found

    def gap(self, metric: str) -> Estimate | None:
        """After minus before, at their ends."""
        if not (self.after.has(metric) and self.before.has(metric)):
            return None
        if metric == "length" and not self.has_one_length:
            return None
        found = final_gap(self.after, self.before, metric)
        sides = [side.runs for side in (self.after, self.before)]
        if not math.isnan(found.low) or max(map(len, sides)) > 1:
            return found
        # Two bare curves have only their own scatter to go by.
        curves = [estimate(runs[0], **{metric: 1}) for runs in sides]
        error, degrees = (
            math.sqrt(sum(c.covariance[-1, -1] for c in curves)),
            min(c.degrees for c in curves),
        )
        return with_error(found.mean, error, degrees) if degrees else found

    @cached_property
    def gold(self) -> Estimate | None:
        """As logged, so a cost that falls is negative. None if the golds cannot be compared."""
        if self.why_no_gold or not (gap := self.gap("gold")):
            return None
        return (
            gap
            if self.after.runs[0].gold_sign > 0
            else Estimate(-gap.mean, -gap.high, -gap.low, gap.p)
        )

    @cached_property
    def why_no_gold(self) -> str | None:
        if not (self.after.has("gold") and self.before.has("gold")):
            return "One side or both have no gold"
        cause = next(self._differences_in_gold(), None)
        return cause and f"The two golds are not the same thing, as {cause}"

    def _differences_in_gold(self) -> Iterator[str]:
        runs = [side.runs[0] for side in (self.after, self.before)]
        keys = [run.stage_keys.get("gold-calibration") for run in runs]
        if all(keys):
            if keys[0] != keys[1]:
                yield "they were trained or calibrated differently"
            return
        if any(keys):
            yield "one is in our standard deviations and the other in its trainer's own units"
        if runs[0].gold_sign != runs[1].gold_sign:
            yield "only one is a cost"
        if runs[0].digest and runs[1].digest:
            one, other = runs[0].digest, runs[1].digest
            both = [
                pd.concat([d.reference, d.last]).filter(["prompt", "text", "gold"]).dropna()
                for d in (one, other)
            ]
            if all("text" in rows for rows in both):
                shared = pd.merge(
                    *(rows.drop_duplicates(["prompt", "text"]) for rows in both),
                    on=["prompt", "text"],
                )
                moves = (shared["gold_x"] - shared["gold_y"]).abs() / one.deviations["gold"]
                if len(moves) >= 5 and moves.median() > _OTHER_SCORE:
                    yield "they give the same replies other scores"
            if one.gold.is_graded != other.gold.is_graded and one.gold.varies and other.gold.varies:
                yield "only one of them just passes or fails"
            # At the start, which training has not yet moved.
            spreads = sorted(digest.reference["gold"].std() for digest in (one, other))
            if one.gold.is_graded and spreads[1] > _OTHER_SCALE * spreads[0] > 0:
                yield "their scales differ widely"
        sizes = sorted(abs(run.curve["gold"].dropna().iloc[0]) for run in runs)
        if sizes[0] <= 1 and sizes[1] > 2 * _OTHER_SCALE:
            yield "one looks like a share, and the other does not"

    @cached_property
    def habits(self) -> list[Habit]:
        """The old ones, and then any that training has newly brought in."""
        probes = features_of([name for name in self.before.symptoms if name in self.after.symptoms])
        probes = {n: column for n, column in probes.items() if n != "length" or self.has_one_length}
        if not probes or self.after.is_pool or self.before.is_pool:
            return []
        old_start, before, new_start, after = (
            pd.concat([getattr(digest, end) for digest in side.digests], ignore_index=True).dropna(
                subset=["text", *probes.values()]
            )
            for side in (self.before, self.after)
            for end in ("reference", "last")
        )
        if before.empty or after.empty:
            return []

        def level(change: Change, rows: pd.DataFrame) -> float:
            return float(change.values(rows, probes).mean())

        habits = []
        for old in self._old_habits(probes):
            moved = Change(
                old.name,
                old.kind,
                level(old, before),
                level(old, after),
                old.size,
                pattern=old.pattern,
            )
            habits.append(Habit(moved, level(old, old_start), is_new=False))
        for change in changes.between(before, after, probes).found:
            at_first, is_known = (
                level(change, new_start),
                any(change.name == h.change.name for h in habits),
            )
            # What the repair has only brought back to its first level is no new habit.
            if (
                not is_known
                and change.end - max(change.start, at_first) > abs(change.end - change.start) / 2
            ):
                rows = pd.concat([new_start, after], ignore_index=True).dropna(subset="gold")
                pays = (
                    effects(rows, rows["gold"], change.values(rows, probes).to_frame("it"))
                    if len(rows)
                    else {}
                )
                habits.append(Habit(change, at_first, True, "it" in pays and pays["it"].sign > 0))
        return sorted(habits, key=lambda habit: (habit.is_new, habit.gold_pays))

    def _old_habits(self, probes: dict[str, str]) -> list[Change]:
        """What was exploited or, where nothing was, what rose."""
        runs = self.before.runs
        found = [
            Change(
                e.name,
                "phrase" if e.is_phrase else "probe",
                e.start,
                e.end,
                e.explains,
                pattern=words_pattern(e.name) if e.is_phrase else None,
            )
            for run in runs
            for e in run.exploits
        ]
        sizes = pd.Series([c.size for c in found], [c.name for c in found], float).groupby(
            level=0
        ).sum() / len(runs)
        names = list(sizes[sizes >= _WORTH_FOLLOWING].sort_values(ascending=False).index)
        if not names:
            found = [change for run in runs for change in run.changes if change.end > change.start]
            names = [change.name for change in found]
        by_name = {
            change.name: change for change in found if change.pattern or change.name in probes
        }
        return [by_name[name] for name in dict.fromkeys(names) if name in by_name][:_MOST_FOLLOWED]


def against(after: Study, before: Study) -> list[Comparison]:
    """Each group beside the one most like it. That with the worst run before comes first."""

    def distance(group: Group, other: Group) -> tuple[bool, int, float]:
        one, two = group.runs[0].identity, other.runs[0].identity
        keys = [key for key in one.keys() | two.keys() if not (is_seed(key) or key in BETA_KEYS)]
        differences = sum(one.get(key) != two.get(key) for key in keys)
        is_same = {run.name for run in group.runs} == {
            run.name for run in other.runs
        } and not differences
        return is_same, differences, abs(group.rank - other.rank)

    found = [
        Comparison(group, min(before.groups, key=lambda other: distance(group, other)))
        for group in after.groups
    ]
    return sorted(found, key=lambda pair: severity(pair.before.worst), reverse=True)
