"""A study rearranged for a figure: which runs, and which keys give the colours and the panels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from overopt.analysis.study import captions
from overopt.analysis.study.panels import Panel, Study
from overopt.analysis.study.runs import Group, Run, is_seed, partition
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.numbers import readings
from overopt.pipeline.record.schema import BETA_KEYS

_BETA = "beta"
_SHORT = (_BETA, "seed", "labels", "defence", "optimiser", "proxy.size", "gold.size")


@dataclass(frozen=True)
class View:
    colour: str | None = None
    panels: str | None = None
    where: Mapping[str, Any] = field(default_factory=dict)  # one value, a list, or "A,B"


def keys_of(run: Run) -> dict[str, Any]:
    """Its settings, and short names for what several of them make up."""
    keys = {
        key: captions.value_of(key, run.identity, run.settings)
        for key in {*run.settings, *run.identity}
    }
    keys |= {
        _BETA: run.beta,
        "seed": run.seed,
        "run": run.title or run.name,
        "optimiser": run.optimiser,
    }
    if run.reward_models:
        keys["labels"] = captions.labeller(run.settings, set(run.biases_left_out))
        keys["defence"] = captions.method(run.settings)
        keys |= {f"{role}.size": own["parameters"] for role, own in run.reward_models.items()}
    return keys


def varying(study: Study) -> list[str]:
    """The keys in which its runs differ."""
    deciding = captions.varying_keys([run.identity for run in study.runs])
    short = captions.varying_keys([{k: keys_of(run).get(k) for k in _SHORT} for run in study.runs])
    return short + [key for key in deciding if not (is_seed(key) or key in (*BETA_KEYS, *short))]


def arranged(study: Study, view: View) -> Study:
    keys = {run: keys_of(run) for run in study.runs}
    colour, panels, *chosen = (
        _known(k, study, keys) for k in (view.colour, view.panels, *view.where)
    )
    for key, wanted in zip(chosen, view.where.values(), strict=True):
        study = _where(study, key, wanted, keys)
    if colour or panels:
        study = _regrouped(study, colour, panels, keys)
    return study


def _known(written: str | None, study: Study, keys: Mapping[Run, Mapping[str, Any]]) -> str:
    key = _BETA if written in ("β", *BETA_KEYS) else written or ""
    if key and not any(key in own for own in keys.values()):
        differences = ", ".join(varying(study)) or "nothing"
        raise UserError(f"No run has the key {written}. These runs differ in {differences}.")
    return key


def _shown(key: str, value: Any) -> str:
    if key.endswith(".size") and value:
        unit, suffix = next(
            pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "K"), (1, "")) if value >= pair[0]
        )
        return f"{value / unit:.3g}{suffix}"
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


def _matches(key: str, value: Any, wanted: str) -> bool:
    shown = _shown(key, value).casefold()
    # "biased" names "biased labels (length 1.6)", and "none" names "no defence".
    names = {shown, shown.partition(" labels")[0], shown.replace(captions.NO_DEFENCE, "none")}
    is_number = isinstance(value, int | float) and value in readings(wanted).values()
    return is_number or wanted.strip().casefold() in names


def _where(study: Study, key: str, wanted: Any, keys: Mapping[Run, Mapping[str, Any]]) -> Study:
    values = (
        list(map(str, wanted))
        if isinstance(wanted, list | tuple)
        else [str(wanted), *re.split(r",(?! )", str(wanted))]
    )
    kept: dict[Group, Group] = {}
    for group in study.groups:
        if runs := [
            r for r in group.runs if any(_matches(key, keys[r].get(key), v) for v in values)
        ]:
            kept[group] = group if runs == group.runs else replace(group, runs=runs)
    if not kept:
        known = dict.fromkeys(_shown(key, keys[run].get(key)) for run in study.runs)
        raise UserError(f"No run has {key}={wanted}. Its values are: {'; '.join(known)[:600]}.")
    panels = (replace(p, groups=[kept[g] for g in p.groups if g in kept]) for p in study.panels)
    return replace(study, panels=[panel for panel in panels if panel.groups])


def _regrouped(
    study: Study, colour: str, by_panel: str, keys: Mapping[Run, Mapping[str, Any]]
) -> Study:
    """Whatever else differs makes more panels, so no two curves of a panel look alike."""
    groups = study.groups
    if {colour, by_panel} & {"seed", "run"}:
        groups = [replace(group, runs=[run]) for group in groups for run in group.runs]

    def named(group: Group, key: str) -> str:
        shown = _shown(key, keys[group.runs[0]].get(key))
        return (
            shown
            if key in ("labels", "defence", "run")
            else f"{'β' if key == _BETA else key} = {shown}"
        )

    def follows(key: str, others: Sequence[str]) -> bool:
        alike = partition(groups, lambda group: repr([named(group, other) for other in others]))
        return all(len({named(group, key) for group in own}) == 1 for own in alike)

    free = [key for key in varying(study) if key != "seed"]
    colour = colour or next((key for key in free if not follows(key, [by_panel])), _BETA)
    deciding = [by_panel] if by_panel else []
    for key in free:
        deciding += [] if follows(key, [colour, *deciding]) else [key]

    def order(group: Group, key: str) -> tuple[float, list[Any]]:
        value = keys[group.runs[0]].get(key)
        return value if isinstance(value, int | float) else 0, captions.natural_order(
            named(group, key)
        )

    shades = list(
        dict.fromkeys(named(g, colour) for g in sorted(groups, key=lambda g: order(g, colour)))
    )
    ordered = sorted(groups, key=lambda group: [order(group, key) for key in (*deciding, colour)])
    panels = []
    for own in partition(ordered, lambda group: repr([named(group, key) for key in deciding])):
        label = ", ".join(named(own[0], key) for key in deciding)
        captioned = [
            replace(g, setup=label, caption=named(g, colour), place=shades.index(named(g, colour)))
            for g in own
        ]
        panels.append(Panel(label, {}, captioned))
    return replace(study, panels=panels)
