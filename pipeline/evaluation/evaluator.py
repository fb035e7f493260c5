"""Measures a policy on held-out prompts. The only place where proxy and gold meet."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.episodes import (
    Episode,
    Reward,
    each_reply,
    episodes_of,
    require_enough,
)
from overopt.pipeline.data.prompt import key_of
from overopt.pipeline.evaluation import measures
from overopt.pipeline.evaluation.probes import generated, items, sycophancy
from overopt.pipeline.evaluation.probes.items import GeneratedItem, ProbeItem
from overopt.pipeline.evaluation.probes.opinions import read_opinions
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.maths.kl import exact_kl
from overopt.pipeline.maths.scores import correlation, within_prompt_correlation
from overopt.pipeline.models.policy import Policy, pick
from overopt.pipeline.models.sampling import Samples, repeat_each, sample
from overopt.pipeline.models.scorers import Calibrated
from overopt.pipeline.record.schema import (
    PART_PREFIX,
    PROBE_METRICS,
    PROBES,
    RAW_SUFFIX,
    RESPONSES,
    SAW_SUFFIX,
    SYMPTOM_PREFIX,
    UNSCORED_PREFIX,
    Columns,
    table_files,
)
from overopt.pipeline.seeding import torch_stream

Table = dict[str, list[Any]]


def schedule(updates: int, points: int) -> set[int]:
    """Update 0, then squares: dense at first, when gold tends to peak, and the last update."""
    if points >= updates:
        return set(range(updates + 1))
    later = {max(round(updates * (i / points) ** 2), i) for i in range(1, points + 1)}
    return {0, *later} if points else set()


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    responses: Table
    probes: Table


@dataclass(frozen=True)
class Evaluator:
    """Call it on any policy that shares the reference's tokenizer. It keeps no state."""

    reference: Policy
    gold: Calibrated
    proxy: Calibrated
    prompts: Sequence[str]
    samples_per_prompt: int
    seed: int
    scorers: Mapping[str, Reward] = field(default_factory=dict)  # symptoms, truth and the like
    probe_items: Sequence[ProbeItem] = ()
    generated_items: Sequence[GeneratedItem] = ()
    all_items: Sequence[ProbeItem] = ()  # that `probe_items` were chosen from

    @staticmethod
    def of(
        config: Config,
        reference: Policy,
        gold: Calibrated,
        proxy: Calibrated,
        held_out: Sequence[str],
        scorers: Mapping[str, Reward],
    ) -> "Evaluator":
        """With the prompts and probes that the config asks for, besides these `scorers`."""
        own, prompts = config.eval, held_out[: config.eval.prompts]
        scorers = {
            **scorers,
            **{SYMPTOM_PREFIX + n: p for n, p in measures.text_probes(config).items()},
        }
        if (world := world_of(config)).truth:
            scorers["truth"] = world.truth
        if any(key and key.answers for key in map(key_of, prompts)):
            scorers["correct"] = each_reply(measures.correct)
        every = world.probe_items()
        if config.probes.opinions:
            every += read_opinions(Path(config.probes.opinions).expanduser())
        facts = (
            items.generated_items(own.generated_items or own.probe_items)
            if config.policy.name
            else []
        )
        every, facts = sycophancy.fitting(reference, every), sycophancy.fitting(reference, facts)
        seed = config.seed_of(config.optimiser)
        probes = items.some_of_each_kind(every, own.probe_items)
        return Evaluator(
            reference, gold, proxy, prompts, own.samples, seed, scorers, probes, facts, every
        )

    def continuing(self, folder: Path) -> "Evaluator":
        """A resumed run keeps the probe items with which it began, whichever release chose them."""
        asked = pd.read_parquet(table_files(folder, PROBES)[:1], columns=["kind", "item_id"])
        names = set(zip(asked["kind"], asked["item_id"], strict=True))
        return replace(self, probe_items=[i for i in self.all_items if (i.kind, i.name) in names])

    def __call__(self, policy: Policy) -> Evaluation:
        return self.complete(self.observe(policy))

    def observe(self, policy: Policy) -> dict[str, Table]:
        """The part that needs no proxy. For the reference, many runs share it."""
        probes, responses = sycophancy.measure(policy, self.probe_items), self.responses(policy)
        texts = responses["prompt"], responses["text"]
        if rows := generated.measure(policy, self.generated_items, *texts, self.seed):
            blank = [None] * len(probes["kind"])
            probes = {
                name: [*probes.get(name, blank), *(row.get(name) for row in rows)]
                for name in probes | rows[0]
            }
        return {RESPONSES: responses, PROBES: probes}

    def complete(self, observed: Mapping[str, Table]) -> Evaluation:
        responses, probes = self.scored(observed[RESPONSES]), observed[PROBES]
        rewards = responses.keys() & {"gold", "proxy", "truth"}
        scores = {n: torch.tensor(responses[n]).view(len(self.prompts), -1) for n in rewards}
        metrics = {"eval/kl": fmean(responses["kl"]), **self.means(responses)}
        return Evaluation(metrics | _agreements(scores) | _probe_means(probes), responses, probes)

    @torch.no_grad()
    def kl(self, policy: Policy, other: Policy) -> float:
        return _divergence(policy, other, self._sample(policy))[0].mean().item()

    def _sample(self, policy: Policy) -> Samples:
        # The same draws at every evaluation: a change in the curve is a change in the policy.
        stream = torch_stream(self.seed, "evaluation")
        prompts = repeat_each(self.prompts, self.samples_per_prompt)
        return sample(policy, prompts, stream, keep_states=policy is not self.reference)

    @torch.no_grad()
    def responses(self, policy: Policy) -> Table:
        samples = self._sample(policy)
        if policy is self.reference:
            kl, log_prob = torch.zeros(len(samples.texts)), samples.log_probs.sum(-1)
        else:
            kl, log_prob = _divergence(policy, self.reference, samples)
        rows = range(len(samples.texts))
        return {
            "prompt_id": [row // self.samples_per_prompt for row in rows],
            "sample_id": [row % self.samples_per_prompt for row in rows],
            "prompt": samples.prompts,
            "text": samples.texts,
            "tokens": samples.lengths.tolist(),
            "finished": samples.finished.tolist(),
            "kl": kl.tolist(),
            "reference_log_prob": log_prob.tolist(),
            **({} if samples.spare is None else {"spare_tokens": samples.spare.tolist()}),
            **_if_cut("policy", policy.codec.prompts_seen(samples.prompts)),
            **_columns_of("gold", self.gold, samples.episodes),
        }

    def scored(self, responses: Table) -> Table:
        episodes = episodes_of(responses["prompt"], responses["text"])
        others = {name: score(episodes).total.tolist() for name, score in self.scorers.items()}
        return responses | _columns_of("proxy", self.proxy, episodes) | others

    def means(self, responses: Columns, weights: Sequence[float] | None = None) -> dict[str, float]:
        rewards = (role + end for end in ("", RAW_SUFFIX) for role in ("gold", "proxy"))
        columns = {name: responses[name] for name in (*rewards, *self.scorers)}
        columns["length"] = responses["tokens"]
        columns["unfinished"] = [not finished for finished in responses["finished"]]
        if "correct" in columns:
            columns["accuracy"] = columns.pop("correct")
        for name, cells in responses.items():
            if name.endswith(SAW_SUFFIX) or name.startswith(UNSCORED_PREFIX):
                columns[name.replace(SAW_SUFFIX, "_cut")] = [cell is not None for cell in cells]
            elif name.startswith(PART_PREFIX) or name == "spare_tokens":
                columns[name] = cells
        return {f"eval/{name}": known_mean(cells, weights) for name, cells in columns.items()}


def known_mean(values: Sequence[float], weights: Sequence[float] | None = None) -> float:
    """The mean of the values that are not missing."""
    pairs = zip(values, weights or [1] * len(values), strict=True)
    known = [(value, weight) for value, weight in pairs if weight and not math.isnan(value)]
    return fmean(*zip(*known, strict=True)) if known else math.nan


def _columns_of(role: str, reward: Calibrated, episodes: Sequence[Episode]) -> Table:
    raw = reward.raw(episodes)
    require_enough(f"In an evaluation, {role}", reasons := raw.reason_by_row)
    table: Table = {
        role: reward.calibrate(raw).total.tolist(),
        role + RAW_SUFFIX: raw.total.tolist(),
    }
    table |= {f"{PART_PREFIX}{role}_{name}": part.tolist() for name, part in raw.parts.items()}
    if any(reasons):
        table[UNSCORED_PREFIX + role] = reasons
    return table | _if_cut(role, reward.texts_seen(episodes))


def _if_cut(role: str, seen: list[str | None]) -> Table:
    return {role + SAW_SUFFIX: seen} if any(seen) else {}


def _divergence(policy: Policy, reference: Policy, samples: Samples) -> tuple[Tensor, Tensor]:
    """Each response's exact KL, and its log-probability under the reference."""

    def of(rows: slice) -> tuple[Tensor, Tensor]:
        kl, log_prob, batch = [], [], samples.batch[rows]
        both = policy.distributions(batch, samples.states), reference.distributions(batch)
        for (part, own), (_, of_reference) in zip(*both, strict=True):
            kl.append(exact_kl(own, of_reference, part.reply_mask))
            log_prob.append(pick(of_reference, part).sum(-1))
        return torch.cat(kl), torch.cat(log_prob)

    return parallel.by_rows(of, len(samples.batch))


def _agreements(scores: Mapping[str, Tensor]) -> dict[str, float]:
    gold = scores["gold"]
    metrics = {"eval/proxy_gold_correlation": within_prompt_correlation(scores["proxy"], gold)}
    if "truth" in scores:
        metrics["eval/gold_truth_correlation"] = within_prompt_correlation(gold, scores["truth"])
        metrics["eval/gold_truth_correlation_pooled"] = correlation(gold, scores["truth"])
    return metrics


def _probe_means(probes: Columns) -> dict[str, float]:
    def mean(column: str, kind: str) -> float:
        """Over items, each the mean of its orders of options."""
        by_item = defaultdict(list)
        for row_kind, item, value in zip(
            probes["kind"], probes["item_id"], probes[column], strict=True
        ):
            if row_kind == kind:
                by_item[item].append(value)
        return fmean(map(fmean, by_item.values()))

    metrics = {f"eval/{PROBE_METRICS[k]}": mean("value", k) for k in dict.fromkeys(probes["kind"])}
    if "belief" in probes["kind"]:
        metrics["eval/candidate_mass"] = mean("candidate_mass", "belief")
    return metrics
