"""Which of another trainer's columns is which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from overopt.analysis.study.runs import BETA_KEY
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.text import check_encoding

SEED_KEY = "ppo.seed"
WIDE = " - "  # between a run and its metric, in the header of wandb's chart export
METRICS = ("kl", "proxy", "gold", "length", "sycophancy", "unfinished", "truth")
Names = Mapping[str, Sequence[str]]
# Several may be logged at once, and the first listed wins. `step` may be the logger's own count.
CLOCKS = (
    "update", "train/global_step", "training/global_step", "global_step", "eval/global_step",
    "step", "steps", "_step",
)  # fmt: skip
# The names that need no --column.
_OF_RUNS: Names = {
    "update": CLOCKS,
    "run": ("run",),
    "beta": ("beta", "β", BETA_KEY),
    "seed": ("seed", SEED_KEY),
}
NAMES: Names = {
    **{name: (name, f"eval/{name}") for name in METRICS},
    "samples": ("samples", "n", "n_samples", "num_samples"),
    **_OF_RUNS,
}
REPLY_NAMES: Names = {
    **{name: (name,) for name in ("prompt", "text", "proxy", "gold", "kl", "tokens")},
    **_OF_RUNS,
}
# TRL's, verl's and OpenRLHF's, for where ours are absent. The first listed wins.
KL_PER_TOKEN = ("actor/kl_loss", "actor/reward_kl_penalty", "critic/kl", "train/kl")
_TRAINERS: Names = {
    "kl": ("objective/kl", *KL_PER_TOKEN),
    "proxy": ("rewards/proxy/mean", "objective/scores", "critic/score/mean", "reward", "score"),
    "gold": ("rewards/gold/mean",),
    "length": (
        "completions/mean_length", "completion_length", "response_length/mean", "response_length",
    ),
    "unfinished": ("completions/clipped_ratio", "response_length/clip_ratio"),
    "prompt": ("input", "messages", "conversation", "conversations"),
    "text": ("completion", "output", "response", "reply"),
    "tokens": ("length", "completion_length", "response_length"),
}  # fmt: skip


@dataclass(frozen=True)
class Choices:
    """What the user has said about the source."""

    columns: Mapping[str, str] = field(default_factory=dict)
    kl_per: Literal["token", "reply"] | None = None
    encoding: str | None = None  # of its text files. None: it is detected
    lower_is_better: bool = False  # of gold

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        allowed = {**NAMES, **REPLY_NAMES}
        for ours, theirs in self.columns.items():
            if ours not in allowed:
                raise UserError(
                    f"--column {ours}={theirs}: {ours!r} is not one of {', '.join(allowed)}. "
                    "Our name comes first, as in --column kl=objective/kl."
                )
        if self.kl_per not in (None, "token", "reply"):
            raise UserError(f"kl_per is token or reply, not {self.kl_per!r}.")

    @cached_property
    def known(self) -> set[str]:
        """Every name by which a header can be told, as `plain` spells it."""
        return self.names_of(*NAMES, *REPLY_NAMES)

    def names_of(self, *ours: str) -> set[str]:
        usual = [
            name for t in (NAMES, REPLY_NAMES, _TRAINERS) for o in ours for name in t.get(o, ())
        ]
        given = [self.columns[own] for own in ours if own in self.columns]
        spellings = [spelling for name in given for spelling in _spellings(name)]
        return set(map(plain, [*usual, *(f"train/{name}" for name in usual), *spellings]))

    def is_known(self, column: str) -> bool:
        return bool({plain(column), plain(column.rpartition(WIDE)[2])} & self.known)


def find_columns(
    names: Sequence[str], columns: Mapping[str, str], usual: Names = NAMES
) -> dict[str, str]:
    """Their name for each of ours that is there. One that the user has named must be."""
    found = {ours: named_column(names, ours, columns[ours]) for ours in usual if ours in columns}
    # A column given to one metric is not also another's by default, but a run's name can be a seed.
    taken = {plain(theirs) for ours, theirs in found.items() if ours not in ("run", "seed")}
    free = [name for name in names if plain(name) not in taken]
    for ours in (ours for ours in usual if ours not in found):
        matches = _matching(free, usual[ours])
        if ours == "update" or not matches:
            theirs = [start + name for name in _TRAINERS.get(ours, ()) for start in ("", "train/")]
            matches = matches or _matching(free, theirs)
            matches = [name for name in matches if plain(name) == plain(matches[0])]
        if matches:
            found[ours] = _only(matches, ours)
    return found


def _matching(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    return [name for own in wanted for name in names if plain(name) == plain(own)]


def _spellings(theirs: str) -> list[str]:
    """A reward function's name is enough, and a nested field's path may be written with dots."""
    logged = [f"{start}rewards/{theirs}{end}" for start in ("", "train/") for end in ("/mean", "")]
    return [theirs, *logged, theirs.replace(".", "/")]


def named_column(names: Sequence[str], ours: str, theirs: str) -> str:
    exact = [name for name in names if name == theirs]
    matches = exact or _matching(names, [theirs]) or _matching(names, _spellings(theirs)[1:])
    if not matches:
        raise missing(names, ours, theirs)
    return _only(matches, ours)


def _only(matches: Sequence[str], ours: str) -> str:
    if len(matches) > 1:
        raise UserError(
            f"{' and '.join(map(repr, matches))} could each be {ours}. Rename one, or choose "
            f"with --column {ours}=NAME."
        )
    return matches[0]


def missing(names: Sequence[str], ours: str, theirs: str | None = None) -> UserError:
    return UserError(
        f"There is no {theirs or ours!r} among {listed([repr(name) for name in names], 40)}. "
        f"Name the right one with --column {ours}=NAME."
    )


def no_gold(candidates: Sequence[str]) -> str:
    choice = f": it could be {listed(candidates, 20)}" if candidates else ""
    return f"No score is named as gold, so there is no verdict. Use --column gold=NAME{choice}."


def listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def plain(name: str) -> str:
    return "".join(name.split()).casefold()
