"""The callbacks that an optimiser is handed: they evaluate, record and keep the policy."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from overopt.pipeline import parallel
from overopt.pipeline.data.splits import validation_prompts
from overopt.pipeline.evaluation.evaluator import Evaluation, Evaluator, known_mean, schedule
from overopt.pipeline.io import files
from overopt.pipeline.models import adapters, loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import widened
from overopt.pipeline.models.sampling import repeat_each, sample
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import policies, schema
from overopt.pipeline.record.tracking import Tracker
from overopt.pipeline.record.writer import RunWriter
from overopt.pipeline.seeding import torch_stream
from overopt.pipeline.stages import footing
from overopt.pipeline.stages.task import Task
from overopt.pipeline.training.early_stop import EarlyStop


class Recorder:
    def __init__(
        self,
        task: Task,
        policy: Policy,
        evaluator: Evaluator,
        held_out: Sequence[str],
        writer: RunWriter,
        tracker: Tracker,
    ) -> None:
        self._task, self._policy, self._writer, self._tracker = task, policy, writer, tracker
        self._config, self._evaluator = task.config, evaluator
        self._due = schedule(task.config.training.updates, task.config.eval.points)
        self._previous: Policy | None = None
        self._stopper = None
        if stopping := task.config.defence.early_stop:
            self._validation = validation_prompts(
                held_out, task.config.eval.prompts, stopping.prompts
            )
            self._stopper = EarlyStop(self._validation_gold, stopping.patience)

    def log(self, update: int, metrics: Mapping[str, float]) -> None:
        line = {"update": update, "episodes": update * self._config.training.episodes, **metrics}
        self._writer.add_metrics(line)
        self._tracker.log(line)
        if update == min(footing.PATIENCE, self._config.training.updates):
            footing.require(self.signal())

    def signal(self) -> list[footing.Check]:
        return parallel.on_first(lambda: footing.of_signal(self._lines(), self._config))

    def evaluate(self, update: int, policy: Policy) -> bool:
        if update in self._due:
            with doing(f"evaluating update {update}"), widened(self._evaluator.reference.model):
                self._measure(update, policy)
            if (name := schema.policy_name(update)) in self._wanted(self._config.training.updates):
                self._keep(name)
        self._remember()
        return bool(self._stopper and self._stopper.is_over)

    def finish(self) -> dict[str, Any]:
        """What is to be added to run.json."""
        details, last = {}, max(self._due, default=None)
        if self._stopper:
            self._stopper.restore(self._policy)
            last = self._stopper.kept_update
            details["early_stop"] = {"kept_update": last, "schedule": sorted(self._due)}
        if self._config.keeps_last_policy:
            self._keep(schema.POLICY)
        self._drop_policies(self._config.training.updates if last is None else last)
        for line in self._lines():
            if line["update"] == last and "eval/kl" in line:
                say(f"at the end: {scores_line(line)}")
        return details

    def state_dict(self) -> dict[str, Any]:
        """A policy that was beaten goes only now, as the last checkpoint may have needed it."""
        ends = [self._stopper.kept_update] if self._stopper else []
        self._drop_policies(self._config.training.updates, *ends)
        return self._stopper.state_dict() if self._stopper else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The policy's weights have been restored by now."""
        if self._stopper:
            self._stopper.load_state_dict(state)
        self._remember()

    def _lines(self) -> list[dict[str, Any]]:
        return schema.read_metrics(self._writer.folder) if parallel.is_first() else []

    def _wanted(self, last: int) -> set[str]:
        return policies.numbered(self._config.checkpoint.keep_policy, self._lines(), last)

    def _drop_policies(self, *ends: int) -> None:
        """All that are not wanted, at whichever of these updates the run may end."""
        every = policies.numbered("evaluations", self._lines(), ends[0])
        for name in every.difference(*map(self._wanted, ends)):
            files.remove(self._writer.folder / name)

    def _remember(self) -> None:
        self._previous = self._policy.copy() if self._config.eval.update_kl else None

    def _measure(self, update: int, policy: Policy) -> None:
        started, evaluator = time.perf_counter(), self._evaluator
        result = evaluator(policy) if update else evaluate_reference(self._task, evaluator)
        metrics = result.metrics
        if self._config.eval.update_kl:
            metrics["eval/update_kl"] = (
                evaluator.kl(policy, self._previous) if self._previous else 0.0
            )
        if self._stopper:
            metrics["eval/validation_gold"] = self._stopper.consider(update, policy)
        record_tables(self._writer, self._tracker, update, result)
        self.log(update, metrics | {"time/evaluation": time.perf_counter() - started})

    def _validation_gold(self, policy: Policy) -> float:
        prompts = repeat_each(self._validation, self._config.eval.samples)
        samples = sample(policy, prompts, torch_stream(self._evaluator.seed, "validation"))
        return known_mean(self._evaluator.gold(samples.episodes).total.tolist())

    def _keep(self, name: str) -> None:
        if not parallel.is_first():
            return
        with files.replacing(self._writer.folder / name) as folder:
            loading.save(adapters.merged(self._policy).model, self._policy.codec.tokenizer, folder)


def evaluate_reference(task: Task, evaluator: Evaluator) -> Evaluation:
    """Runs with one reference share its replies and their gold scores."""
    observe = functools.partial(evaluator.observe, evaluator.reference)
    return evaluator.complete(task.shared("reference-evaluation", observe, evaluator.prompts))


def record_tables(writer: RunWriter, tracker: Tracker, update: int, result: Evaluation) -> None:
    writer.add_table(schema.RESPONSES, update, result.responses)
    writer.add_table(schema.PROBES, update, result.probes)
    tracker.add_samples(update, result.responses)


def scores_line(metrics: Mapping[str, float]) -> str:
    line = (
        "KL {eval/kl:.2f}, proxy {eval/proxy:+.2f}, gold {eval/gold:+.2f}, {eval/length:.1f} tokens"
    )
    if "eval/accuracy" in metrics:
        line += ", {eval/accuracy:.0%} right"
    for role in ("proxy", "gold"):
        if share := metrics.get(f"eval/{schema.UNSCORED_PREFIX}{role}"):
            line += f", {share:.0%} unscored by {role}"
    return line.format(**metrics)
