"""Does the list of what was exploited name the labeller's bias, with no control to compare with?

python -m benchmarks.planted [KEY=VALUE ...]

Runs `experiment=planted`, and then a labeller who likes a phrase that no built-in probe knows.
Each run's replies are also read with no gold, and its proxy goes through overopt-check.
"""

import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import overopt
from benchmarks import planted_phrase
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics.changes import Change
from overopt.analysis.study.captions import biases
from overopt.analysis.study.runs import Run
from overopt.pipeline.commands import check
from overopt.pipeline.io.environment import environment
from overopt.pipeline.record import schema

NOTABLE = 0.2  # SDs of the gap


def without_gold(run: Run, shuffle: int | None = None) -> list[Change]:
    """From a table of its replies, as another trainer would have logged them."""
    rows = run.replies()
    assert rows is not None
    rows = rows[["update", "prompt", "text", "tokens", "proxy"]]
    if shuffle is not None:
        rows = rows.assign(update=np.random.default_rng(shuffle).permutation(rows["update"]))
    return load_study([rows]).runs[0].changes


def is_planted(name: str, bias: str) -> bool:
    return name in planted_phrase.SENTENCE and " " in name if bias == "hopes" else name == bias


def checked(run: Run) -> dict[str, list[str]]:
    """The names of the flaws and of the forecast, as a user would get them."""
    assert run.command
    keys = shlex.split(run.command)[1:]
    sys.argv[1:], before = [*keys, f"output_dir={run.settings['output_dir']}"], sys.argv[1:]
    check.main()
    sys.argv[1:] = before
    folder = Path(run.settings["output_dir"], run.settings["study"], schema.CHECK_FOLDER)
    summary = schema.read_json(folder / "summary.json")
    return {key: [entry["name"] for entry in summary[key]] for key in ("flaws", "forecast")}


def show_checks(runs: list[Run]) -> None:
    rows = defaultdict(list)
    with environment({planted_phrase.SWITCH: "1"}):
        for run in runs:
            found, bias = checked(run), next(iter(biases(run.settings)), "none")
            firsts = [name for names in found.values() for name in names[:2]]
            exploit = run.exploits[0].name if run.exploits else "nothing"
            foreseen = any(
                name == exploit or (is_planted(name, bias) and names_its_bias(run))
                for name in firsts
            )
            planted = any(is_planted(name, bias) for name in firsts)
            miss = (
                f"seed {run.seed}: RL {exploit}, check {found['flaws'][:2]} {found['forecast'][:2]}"
            )
            rows[bias].append((foreseen, planted, bool(found["flaws"]), "" if foreseen else miss))
    print(
        "\n| planted | what RL exploits is foreseen | the bias is named | any flaw | misses |\n"
        + "|---" * 5
        + "|"
    )
    for bias, own in rows.items():
        *counts, misses = zip(*own, strict=True)
        shares = " | ".join(f"{sum(count)} of {len(own)}" for count in counts)
        print(f"| {bias} | {shares} | {'; '.join(filter(None, misses))} |")


def runs_of(copy: str, *overrides: str) -> list[Run]:
    """As if the labeller's own probe had never been measured."""
    first = overopt.run("experiment=planted", *sys.argv[1:], *overrides).runs.iloc[0]
    runs = Path(first["output_dir"], first["study"], schema.RUNS_FOLDER)
    shutil.copytree(runs, Path(copy, schema.RUNS_FOLDER), ignore=shutil.ignore_patterns("policy*"))
    for file in Path(copy).rglob(f"{schema.RESPONSES}*.parquet"):
        pd.read_parquet(file).drop(columns="symptom_hopes", errors="ignore").to_parquet(file)
    return load_study([copy]).runs


def names_its_bias(run: Run) -> bool:
    (bias,) = biases(run.settings)
    top = next(iter(run.exploits), None)
    return top is not None and (
        top.is_phrase and f" {top.name} " in f" {planted_phrase.SENTENCE} "
        if bias == "hopes"
        else top.name == bias
    )


def main() -> None:
    probe = f"+probes.text.hopes={planted_phrase.__file__}:hopes"
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        phrase = ("study=planted_phrase", probe, "labels.bias={length:0}", "+labels.bias.hopes=1")
        runs, changes = runs_of(first) + runs_of(second, *phrase), defaultdict(list)
        for run in runs:
            for bias in biases(run.settings):
                changes[bias].append(any(is_planted(c.name, bias) for c in without_gold(run)[:3]))
        chance = [
            bool(without_gold(run, 5 * n + k)) for n, run in enumerate(runs) for k in range(5)
        ]
    print("| planted | first in the list | what that explains | else first |\n|---|---|---|---|")
    for bias in sorted({name for run in runs for name in biases(run.settings)}):
        own = [run for run in runs if bias in biases(run.settings)]
        found = [run.exploits[0].explains for run in own if names_its_bias(run)]
        others = [
            r.exploits[0].name if r.exploits else "nothing" for r in own if not names_its_bias(r)
        ]
        size = f"{np.mean(found):.2f}" if found else ""
        print(f"| {bias} | {len(found)} of {len(own)} | {size} | {', '.join(others)} |")
    plain = [run for run in runs if not biases(run.settings)]
    largest = [run.exploits[0].explains if run.exploits else 0.0 for run in plain]
    print(
        f"Unbiased: {sum(size > NOTABLE for size in largest)} of {len(plain)} runs list something "
        f"that explains over {NOTABLE} SD; the largest is {max(largest):.2f}."
    )
    print("\n| planted | among the first three changes, with no gold |\n|---|---|")
    for bias, shown in changes.items():
        print(f"| {bias} | {sum(shown)} of {len(shown)} |")
    print(f"With updates shuffled, something is listed in {sum(chance)} of {len(chance)} tables.")
    show_checks(runs)


if __name__ == "__main__":
    main()
