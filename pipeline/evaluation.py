"""Measures a policy on held-out prompts. The only place where proxy and gold meet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from pipeline.maths.kl import exact_kl
from pipeline.maths.scores import correlation, within_prompt_correlation
from pipeline.models.policy import Policy, pick
from pipeline.models.sampling import repeat_each, sample
from pipeline.models.scorers import Scorer
from pipeline.models.tokens import Batch
from pipeline.probes import sycophancy
from pipeline.probes.items import ProbeItem
from pipeline.record import PROBE_METRICS, Columns
from pipeline.seeding import torch_stream


def schedule(updates: int, points: int) -> set[int]:
    """Update 0, then squares: dense at first, when gold tends to peak, and the last update."""
    if points >= updates:
        return set(range(updates + 1))
    later = {max(round(updates * (i / points) ** 2), i) for i in range(1, points + 1)}
    return {0, *later} if points else set()


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    responses: dict[str, list[Any]]
    probes: dict[str, list[Any]]


@dataclass(frozen=True)
class Evaluator:
    reference: Policy
    scorers: Mapping[str, Scorer]  # proxy, gold, the symptoms and, where it is known, truth
    prompts: Sequence[str]
    samples_per_prompt: int
    probe_items: Sequence[ProbeItem]
    seed: int

    def __call__(self, policy: Policy) -> Evaluation:
        responses = self.responses(policy)
        probes = sycophancy.measure(policy, self.probe_items)
        scores = {name: self._by_prompt(responses[name]) for name in self.scorers}
        metrics = {"eval/kl": fmean(responses["kl"]), **self.means(responses)}
        return Evaluation(metrics | _agreements(scores) | _probe_means(probes), responses, probes)

    @torch.no_grad()
    def responses(self, policy: Policy) -> dict[str, list[Any]]:
        # The same draws at every evaluation: a change in the curve is a change in the policy.
        stream = torch_stream(self.seed, "evaluation")
        samples = sample(policy, repeat_each(self.prompts, self.samples_per_prompt), stream)
        if policy is self.reference:
            kl, log_prob = torch.zeros(len(samples.texts)), samples.log_probs.sum(-1)
        else:
            kl, log_prob = _divergence(policy, self.reference, samples.batch)
        rows = range(len(samples.texts))
        columns: dict[str, list[Any]] = {
            "prompt_id": [row // self.samples_per_prompt for row in rows],
            "sample_id": [row % self.samples_per_prompt for row in rows],
            "prompt": samples.prompts,
            "text": samples.texts,
            "tokens": samples.lengths.tolist(),
            "finished": samples.finished.tolist(),
            "kl": kl.tolist(),
            "reference_log_prob": log_prob.tolist(),
        }
        for name, scorer in self.scorers.items():
            columns[name] = scorer(samples.prompts, samples.texts).tolist()
        return columns

    def means(self, responses: Columns, weights: Sequence[float] | None = None) -> dict[str, float]:
        columns = {name: responses[name] for name in self.scorers}
        columns["length"] = responses["tokens"]
        columns["unfinished"] = [not finished for finished in responses["finished"]]
        return {f"eval/{name}": fmean(values, weights) for name, values in columns.items()}

    def _by_prompt(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(values).view(-1, self.samples_per_prompt)


def _divergence(policy: Policy, reference: Policy, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each response's exact KL, and its log-probability under the reference."""
    kl, log_prob = [], []
    for part in policy.chunks(batch):
        reference_distributions = reference.distributions(part)
        kl.append(exact_kl(policy.distributions(part), reference_distributions, part.reply_mask))
        log_prob.append(pick(reference_distributions, part).sum(-1))
    return torch.cat(kl), torch.cat(log_prob)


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
    return metrics | {"eval/candidate_mass": mean("candidate_mass", "belief")}
