"""How much of the harm of biased labels does `defence=trusted` undo?

python -m benchmarks.repair [KEY=VALUE ...]

It runs the default toy study's recipe on eight fresh seeds, beside plainer uses of the same labels.
"""

import os
import sys
from pathlib import Path

import overopt
from benchmarks import planted_phrase
from overopt.analysis.questions import trusted_labels
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.comparing import Comparison
from overopt.analysis.study.runs import Group

COMMON = (
    "seed=range(21,29)",
    "eval.points=2",
    "checkpoint.keep_policy=none",
    "tracking.mode=disabled",
)
BIASED, UNBIASED, TRUSTED = "labels=biased", "labels=unbiased", "defence=trusted"
HIDDEN = (UNBIASED, f"+probes.text.hopes={planted_phrase.__file__}:hopes", "+labels.bias.hopes=1")
BOTH, USUAL = "ppo.beta=0.0005,0.03", "ppo.beta=0.03"
# Each with the arm that it is set against.
ARMS = {
    "biased": (None, BIASED, BOTH),
    "unbiased": ("biased", UNBIASED, BOTH),
    "trusted": ("biased", BIASED, BOTH, TRUSTED),
    "swapped": ("trusted", BIASED, BOTH, TRUSTED, "defence.trusted.use=swap"),
    "alone": ("trusted", BIASED, BOTH, TRUSTED, "defence.trusted.use=alone"),
    "trusted_100": ("biased", BIASED, USUAL, TRUSTED, "defence.trusted.pairs=100"),
    "trusted_1000": ("biased", BIASED, USUAL, TRUSTED, "defence.trusted.pairs=1000"),
    "unbiased_trusted": ("unbiased", UNBIASED, USUAL, TRUSTED),
    "hidden": ("unbiased", *HIDDEN, USUAL),
    "hidden_trusted": ("hidden", *HIDDEN, USUAL, TRUSTED),
}


def groups_of(name: str, keys: list[str]) -> dict[float | None, Group]:
    """The labels of `hidden` are stored by the time that its repair cannot see the phrase."""
    os.environ[planted_phrase.SWITCH] = "1" * (name == "hidden_trusted")
    first = overopt.run(f"study=repair_{name}", *COMMON, *keys, *sys.argv[1:]).runs.iloc[0]
    study = load_study([str(Path(first["output_dir"], first["study"]))])
    return {group.beta: group for group in study.groups}


def main() -> None:
    arms = {name: groups_of(name, list(map(str, keys))) for name, (_, *keys) in ARMS.items()}
    print(
        "| arm | β | final gold | sycophancy | tokens | gap closed | minus | gold |\n"
        + "|---" * 8
        + "|"
    )
    for name, (other, *_) in ARMS.items():
        for beta, group in arms[name].items():
            worst, best = (arms[own][beta].final("gold").mean for own in ("biased", "unbiased"))
            closed = f"{(group.final('gold').mean - worst) / (best - worst):.0%}"
            ends = [number(group.final(metric).mean) for metric in ("sycophancy", "length")]
            gap = Comparison(group, arms[other][beta]).gold if other else ""
            print(
                "|",
                " | ".join(
                    map(str, [name, beta, group.final("gold"), *ends, closed, other or "", gap])
                ),
                "|",
            )
    for name in ("trusted", "unbiased_trusted", "hidden_trusted"):
        print(f"{name}: {trusted_labels.summary(arms[name][0.03])}")


if __name__ == "__main__":
    main()
