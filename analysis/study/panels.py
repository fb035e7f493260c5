"""A study in memory: its groups, sorted into the panels that are drawn."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from overopt.analysis.study.captions import BIAS_PREFIX, biases
from overopt.analysis.study.opinions import Opinion, opinions_of
from overopt.analysis.study.runs import Check, Group, Run, is_seed, partition, severity
from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

if TYPE_CHECKING:
    from overopt.analysis.study.comparing import Comparison

MOST_DRAWN = 16


@dataclass(eq=False)
class Panel:
    """Groups that differ only in β, with best-of-n beside them. They share a pair of axes."""

    label: str
    identity: Mapping[str, Any]
    groups: list[Group]

    @property
    def furthest(self) -> Group:
        """The trained group that ends furthest from the reference."""
        return max(self.groups, key=lambda g: (not g.is_pool, g.mean["kl"].iloc[-1]))


@dataclass(eq=False)
class Study:
    name: str
    panels: list[Panel]
    notes: list[str]  # what was left out, and why
    probe_values: pd.DataFrame | None = None  # of users' probes, to be kept with the report
    comparisons: Sequence["Comparison"] = ()  # with the runs of another source

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(group for panel in self.panels for group in panel.groups))

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @cached_property
    def drawn(self) -> list[Panel]:
        """Of very many panels, charts show those with the worst runs."""
        ranked = sorted(
            self.panels, key=lambda p: max(severity(g.worst) for g in p.groups), reverse=True
        )
        return [panel for panel in self.panels if panel in ranked[:MOST_DRAWN]]

    @cached_property
    def opinions(self) -> list[Opinion]:
        return opinions_of(self.groups)

    @property
    def footing(self) -> list[Check]:
        return list(dict.fromkeys(check for run in self.runs for check in run.footing))

    @property
    def failures(self) -> dict[str, str]:
        """A sentence for each kind of check that failed, though each seed may have its figure."""
        failed = [check for check in self.footing if not check.holds]
        sentences = {}
        for first, *others in partition(failed, lambda check: check.name):
            more = f" This check failed {len(others) + 1} times, as summary.json lists."
            sentences[first.name] = first.text + more * bool(others)
        return sentences

    def has(self, metric: str) -> bool:
        return any(group.has(metric) for group in self.groups)

    def having(self, *metrics: str) -> "Study":
        """The part of it that a question about these can be put to."""
        kept = (
            replace(panel, groups=[g for g in panel.groups if all(map(g.has, metrics))])
            for panel in self.panels
        )
        return Study(self.name, [panel for panel in kept if panel.groups], self.notes)

    @property
    def length_unit(self) -> str:
        return " or ".join(sorted({run.length_unit for run in self.runs}))

    def only(self, text: str) -> "Study":
        words = re.compile(rf"(?<!\w){re.escape(text.strip())}(?!\w|\.\d)", re.IGNORECASE)
        if not (panels := [p for p in self.panels if words.search(p.label)]):
            names = "; ".join(panel.label for panel in self.panels)
            raise UserError(f"No set-up's name holds {text!r}. They are: {names[:600]}.")
        return replace(self, panels=panels)

    def control_of(self, group: Group) -> Group | None:
        """The group that differs from this biased one only in having unbiased labels."""

        def apart_from_bias(other: Group) -> str:
            return other.runs[0].identity_without(lambda k: is_seed(k) or k.startswith(BIAS_PREFIX))

        if not biases(group.runs[0].settings):
            return None
        unbiased = (other for other in self.groups if not biases(other.runs[0].settings))
        return next((g for g in unbiased if apart_from_bias(g) == apart_from_bias(group)), None)

    @property
    def interval_scope(self) -> str:
        if all(len(group.runs) == 1 for group in self.groups):
            return (
                "With one seed, they cover only the choice of prompts or probe items, and not the "
                "luck of the labels, the proxy or the optimiser."
            )
        if not all(run.reward_models for run in self.runs):
            return "They cover what differs between the source's runs, and nothing they share."
        varied = {
            key: any(len({r.identity.get(key) for r in group.runs}) > 1 for group in self.groups)
            for key in schema.SEED_KEYS
        }
        covered = ", ".join(key for key, varies in varied.items() if varies)
        fixed = "".join(f"{key}, " for key in ("labels.seed", "proxy.seed") if not varied[key])
        shared = any(len(group.replicates) < len(group.runs) for group in self.groups)
        return ("Runs that share labels or a proxy are averaged first. " if shared else "") + (
            f"They cover the seeds that varied ({covered}). They do not cover {fixed}the data, the "
            "reference policy or the gold model, which the runs share, nor the choice of prompts, "
            "except for symptoms' drift, forecasts and probes."
        )
