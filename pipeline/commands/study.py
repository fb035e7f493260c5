"""What Hydra calls around a sweep: checks before the first job, and the report after the last."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from overopt.pipeline import progress
from overopt.pipeline.commands import so_far
from overopt.pipeline.config import idle
from overopt.pipeline.config.composing import refusing
from overopt.pipeline.config.schema import VERIFIER, Config
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes import custom
from overopt.pipeline.evaluation.probes.opinions import read_opinions
from overopt.pipeline.io import user_code
from overopt.pipeline.launch import failures, sharing
from overopt.pipeline.launch.sweep import overrides_of, plan_of, plans_of, without_collecting
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import naming, report_files, schema, tracking
from overopt.pipeline.record.wandb_login import resolve_mode
from overopt.pipeline.stages import retesting
from overopt.pipeline.store import judge_keys, storage
from overopt.pipeline.store.plan import Plan, describe, make_plan

_MANY_JOBS = 100


class StudyCallback(Callback):
    """Jobs never raise, so Hydra reaches the end; what failed is read from the disk.

    Hydra turns a callback's exceptions into warnings, but lets the exit of `refusing` through.
    """

    unfinished: ClassVar["StudyCallback | None"] = None
    _is_search = False  # the sweeper chooses its jobs as it goes, as Optuna's does

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A launcher pickles its callbacks, even to disk, and the plans hold secrets in clear."""
        return StudyCallback, ()

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with refusing(), doing("checking the job"):
            self._check(config, [plan_of(config)], None)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with refusing(), doing("checking the jobs"):
            launcher = config.hydra.launcher
            workers = launcher.n_jobs if launcher._target_.endswith("JoblibLauncher") else None
            self._is_search = not config.hydra.sweeper._target_.endswith(".BasicSweeper")
            plans = (
                [plan_of(config)] if self._is_search else plans_of(config, kwargs["config_name"])
            )
            self._check(config, plans, workers)
        if (
            self._done_before == len(self._plans) and not self._is_search
        ):  # Hydra would compose each job twice more
            for number, plan in enumerate(self._plans, start=1):
                say(f"[{number}/{len(self._plans)}] {plan.name}: already done")
            self.conclude()
            sys.exit(0)
        if len(self._plans) > _MANY_JOBS:
            say(f"Hydra composes all {len(self._plans)} jobs first, at about ten a second.")
        if "submitit" in launcher._target_:
            say(f"Submitting the jobs, and waiting for them. Logs: {launcher.submitit_folder}")

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        """In the job's own process. Whatever goes wrong here, the report will meet and name."""
        share, has_ended = sharing.announced(), job_return.status == JobStatus.COMPLETED
        if has_ended and share.to_do > 1 and not sharing.torchrun_rank():
            with suppress(UserError, OSError):
                study = Path(config.output_dir).expanduser() / str(config.study)
                so_far.show(study, share)

    def on_run_end(self, config: DictConfig, **kwargs: Any) -> None:
        self.conclude()

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        self.conclude()

    def give_up(self, error: Exception) -> None:
        failures.mark_abandoned(self._plans, error)
        self.conclude()

    def conclude(self) -> None:
        StudyCallback.unfinished = None
        progress.speak_as("")
        if sharing.torchrun_rank():
            return
        configs = [plan.config for plan in self._plans if self._is_search or plan.is_done()]
        studies = {c.study_dir: c for c in configs if c.stage == "optimise" and c.eval.points}
        failed = len(self._plans) - len(configs)
        try:
            with refusing(), doing("writing the report"):
                for config in studies.values():
                    write_study_report(
                        config, upload=self._is_search or len(configs) > self._done_before
                    )
        finally:
            if failed and len(self._plans) > 1:
                say(failures.table(self._plans))
                say(f"{failed} of {len(self._plans)} jobs failed. Run the same command to retry.")
        if failed:
            sys.exit(1)

    def _check(self, command: DictConfig, plans: list[Plan], joblib_workers: int | None) -> None:
        configs = [plan.config for plan in plans]
        _check_torchrun(configs, joblib_workers)
        for mode in {config.tracking.mode for config in configs}:
            resolve_mode(mode)
        for config in configs:
            check_inputs(config)
        retesting.retest([config for config in configs if not config.dry_run])
        # Loading and testing a function may have shown that it depends on more.
        self._plans = plans = [make_plan(p.config) if _has_function(p) else p for p in plans]
        typed = {
            override.key_or_group: str(override.input_line).partition("=")[2]
            for override in overrides_of(command).values()
        }
        for warning in idle.warnings(typed, configs):
            say(warning)
        if any(plan.config.dry_run for plan in self._plans):
            with without_collecting():
                from overopt.pipeline.launch import dry_run  # imports torch

                print(dry_run.describe(self._plans))
            sys.exit(0)
        studies = [config.study_dir for config in configs if config.stage == "optimise"]
        for folder in dict.fromkeys([*studies, *(config.store_dir for config in configs)]):
            check_writable(folder)
        to_do = [plan.config for plan in plans if not plan.is_done()]
        for config in to_do:
            judge_keys.check(config)
        self._done_before = len(plans) - len(to_do)
        judge_keys.announce(configs)
        sharing.announce(self._plans, joblib_workers, len(to_do), is_search=self._is_search)
        runs: list[naming.Description] = [
            describe(plan.last) for plan in plans if plan.config.stage == "optimise"
        ]
        runs += [run for folder in set(studies) for run in naming.stored(folder)]
        searched = [key for key, own in overrides_of(command).items() if own.is_sweep_override()]
        naming.announce(naming.differing(runs) + searched * self._is_search)
        StudyCallback.unfinished = self


def _has_function(plan: Plan) -> bool:
    config = plan.config
    return any(
        (config.gold.function, config.proxy.function, config.defence.custom, config.probes.text)
    )


def _check_torchrun(configs: list[Config], joblib_workers: int | None) -> None:
    if (rank := sharing.torchrun_rank()) is None:
        return
    progress.mute(rank > 0)
    count = int(os.environ["WORLD_SIZE"])
    if joblib_workers not in (None, 1):
        raise UserError("Under torchrun, jobs run one at a time. Add hydra/launcher=basic.")
    if any(config.processes not in (1, count) for config in configs):
        raise UserError(f"torchrun has started {count} processes. Leave the key processes out.")


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder} ({error.strerror}). Choose another output_dir or study."
        ) from None


def check_inputs(config: Config) -> None:
    custom.all_probes(config.probes.text)
    for role in ("gold", "proxy"):
        if (target := getattr(config, role).function) not in (None, VERIFIER):
            user_code.load(f"{role}.function", target)
    for name, own in config.defence.custom.items():
        user_code.load(f"defence.custom.{name}", own.target)
    if config.probes.opinions:
        read_opinions(Path(config.probes.opinions).expanduser())


def write_study_report(config: Config, *, upload: bool) -> None:
    from overopt.analysis.report import write_report
    from overopt.analysis.sources.load import load_study

    with storage.locked(config.study_dir / "report"):
        study = load_study([str(config.study_dir)], probes=config.probes.text)
        page, images = write_report(study, schema.report_folder(config.study_dir))
        if upload and images:
            tracking.mirror_report(tracking.Destination.of(config), images)
    if advice := tracking.offline_advice(config.study_dir):
        say(advice)
    answer = schema.read_json(page.with_name(report_files.SUMMARY))["headline"][0]
    say(f"{answer['lead']} {answer['text']}")
    print(f"Report: {page}")
    if listing := os.environ.get(schema.STUDIES_VARIABLE):
        with Path(listing).open("a", encoding="utf-8") as stream:
            print(config.study_dir.absolute(), file=stream)
