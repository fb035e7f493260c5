"""Sorts runs into groups and panels."""

import json
from collections.abc import Sequence

from overopt.analysis.study.captions import is_optimisers_key, natural_order, setup_labels
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, Run, is_seed, partition
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema


def assemble(name: str, runs: Sequence[Run], notes: Sequence[str]) -> Study:
    notes = list(notes)
    groups = []
    for replicates in partition(runs, lambda run: run.identity_without(is_seed)):
        # A run that has only begun would cut its finished replicates short.
        used = [run for run in replicates if run.finished] or replicates
        for run in replicates:
            if not run.finished:
                fate = "its curve stops early" if run in used else "it is left out"
                notes.append(f"Run {run.name} has not finished, so {fate}.")
        notes += [note for run in used for note in run.notes]
        groups.append(Group(used))
        if not groups[-1].updates:
            raise UserError(f"Run {used[0].name} and its replicates share no update to compare at.")
    groups.sort(key=lambda group: group.beta or 0.0)

    # In order of time, as set-ups that look alike are numbered.
    sets = sorted(_sharing_axes(groups), key=lambda s: min(r.started for g in s for r in g.runs))
    examples = [members[0].runs[0] for members in sets]
    identities = [json.loads(run.identity_without(_is_seed_or_beta)) for run in examples]
    left_out = [
        set.intersection(*(set(run.biases_left_out) for group in members for run in group.runs))
        for members in sets
    ]
    labels = setup_labels(identities, [run.settings for run in examples], left_out)
    panels = list(map(Panel, labels, identities, sets))
    for panel in panels:
        for group in panel.groups:
            group.setup = group.setup or panel.label
    return Study(name, sorted(panels, key=lambda panel: natural_order(panel.label)), notes)


def _is_seed_or_beta(key: str) -> bool:
    return is_seed(key) or key in schema.BETA_KEYS


def _is_optimisers_own(key: str) -> bool:
    of_training = key.startswith(("probes.", "lora.", "eval.points", "checkpoints"))
    return is_seed(key) or is_optimisers_key(key) or of_training


def _sharing_axes(groups: Sequence[Group]) -> list[list[Group]]:
    """Best-of-n joins every set that has its models and prompts, unless one is there already."""
    sets = partition(groups, lambda group: group.runs[0].identity_without(_is_seed_or_beta))
    trained = [members for members in sets if not members[0].is_pool]
    alone = []
    for (group,) in (members for members in sets if members[0].is_pool):
        upstream = group.runs[0].identity_without(_is_optimisers_own)
        hosts = [
            members
            for members in trained
            if members[0].runs[0].identity_without(_is_optimisers_own) == upstream
            and not members[-1].is_pool
        ]
        for members in hosts:
            members.append(group)
        if not hosts:
            alone.append([group])
    return trained + alone
