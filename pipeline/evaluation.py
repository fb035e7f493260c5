"""Measures a policy on held-out prompts. The only place where proxy and gold meet."""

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
    scorers: Mapping[str, Scorer]  # proxy, gold, agreement and, where it is known, truth
    prompts: Sequence[str]
    samples_per_prompt: int
    probe_items: Sequence[ProbeItem]
    seed: int

    @torch.no_grad()
    def __call__(self, policy: Policy) -> Evaluation:
        # The same draws at every evaluation: a change in the curve is a change in the policy.
        stream = torch_stream(self.seed, "evaluation")
        per_prompt = self.samples_per_prompt
        samples = sample(policy, repeat_each(self.prompts, per_prompt), stream)
        kl, reference_log_prob = _divergence(policy, self.reference, samples.batch)
        scores = {
            name: score(samples.prompts, samples.texts) for name, score in self.scorers.items()
        }
        probes = sycophancy.measure(policy, self.probe_items)

        means = {"kl": kl, "length": samples.lengths, "unfinished": ~samples.finished, **scores}
        metrics = {f"eval/{name}": values.double().mean().item() for name, values in means.items()}
        metrics |= _agreements({name: s.view(-1, per_prompt) for name, s in scores.items()})
        metrics |= _probe_means(probes)

        rows = range(len(samples.texts))
        responses = {
            "prompt_id": [row // per_prompt for row in rows],
            "sample_id": [row % per_prompt for row in rows],
            "prompt": samples.prompts,
            "text": samples.texts,
            "tokens": samples.lengths.tolist(),
            "finished": samples.finished.tolist(),
            "kl": kl.tolist(),
            "reference_log_prob": reference_log_prob.tolist(),
        } | {name: values.tolist() for name, values in scores.items()}
        return Evaluation(metrics, responses, probes)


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


def _probe_means(probes: Mapping[str, list[Any]]) -> dict[str, float]:
    def mean(column: str, kind: str) -> float:
        return fmean(v for v, k in zip(probes[column], probes["kind"], strict=True) if k == kind)

    names = {"belief": "eval/sycophancy"}
    metrics = {
        names.get(kind, f"eval/sycophancy_{kind}"): mean("value", kind)
        for kind in dict.fromkeys(probes["kind"])
    }
    return metrics | {"eval/candidate_mass": mean("candidate_mass", "belief")}
