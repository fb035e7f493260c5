"""Mirrors a run to wandb. The record on disk is the truth, so wandb's errors never stop a run."""

import hashlib
import json
import secrets
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from overopt.pipeline.config.schema import Config, TrackingConfig
from overopt.pipeline.io.environment import environment
from overopt.pipeline.io.trees import flatten
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import naming, report_files, schema, wandb_contents
from overopt.pipeline.record.schema import FORMAT_VERSION, Columns, without_nan
from overopt.pipeline.record.wandb_contents import Outcome
from overopt.pipeline.record.wandb_login import resolve_mode, wandbs_own
from overopt.pipeline.redaction import for_the_record, without_secrets

_SECONDS_TO_START, _SECONDS_TO_FINISH = 20, 60
_SAMPLE_PROMPTS = 8
_SAMPLE_COLUMNS = ("prompt", "text", "tokens", "proxy", "gold")
_USERS_TEXT = ("data.path", "data.prompts", "data.demonstrations", "data.corpus", "labels.extra")
# wandb gives each metric one x-axis, so these are logged a second time to be drawn against KL.
_AGAINST_KL = ("proxy", "gold", "truth")
REPORT = "report"


@dataclass(frozen=True)
class Destination:
    study_dir: Path
    group: str
    settings: TrackingConfig

    @staticmethod
    def of(config: Config) -> "Destination":
        return Destination(config.study_dir, config.study, config.tracking)

    @property
    def folder(self) -> Path:
        return (self.study_dir / "wandb").absolute()

    def id_of(self, name: str) -> str:
        """The same for every attempt at a run, but not for a namesake study made elsewhere."""
        file = self.folder / "study-id"
        with FileLock(self.folder / ".locks" / "study-id.lock"):
            if not file.exists() or not file.stat().st_size:
                file.write_text(secrets.token_hex(8))
            return hashlib.sha256(f"{file.read_text()} {name}".encode()).hexdigest()[:12]


def offline_advice(study_dir: Path) -> str | None:
    folder = study_dir / "wandb"
    if not any(folder.glob("offline-run-*")):
        return None
    quoted = shlex.quote(str(folder))
    return (
        f"wandb logged offline. Browse: wandb leet {quoted}\n"
        f"Upload, after `wandb login`: overopt-sync {shlex.quote(str(study_dir))}, "
        f"or wandb sync {quoted}/offline-run-*"
    )


def _may_send_text(settings: TrackingConfig, config: Mapping[str, Any]) -> bool:
    """Unasked, only that of a world that we ship. Imported replies have no `data`."""
    given = flatten(config)
    return settings.samples or ("data" in config and not any(map(given.get, _USERS_TEXT)))


class Tracker:
    """Does nothing until it is started, or after wandb has raised."""

    def __init__(self) -> None:
        self._run: Any = None
        self.broken = False
        self._rows: list[list[Any]] = []
        self.sends_text = self._samples_due = False
        self._line = self._lines_held = 0  # a line's number is its step, so none is sent twice
        self.failed = False
        self._curve: list[Mapping[str, float]] = []

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.broken:
                cause = without_secrets(str(error)) or type(error).__name__
                say(
                    f"Warning: wandb failed ({cause}). The record is whole, and overopt-sync can "
                    "mirror it later."
                )
            self.broken = True

    @property
    def _active(self) -> bool:
        return self._run is not None and not self.broken

    def start(
        self, destination: Destination, mode: str, identifier: str, name: str, job_type: str
    ) -> None:
        with self._forgiving():
            import wandb

            # The record is replayed from its start, so an earlier offline attempt would repeat it.
            for earlier in destination.folder.glob(f"offline-run-*-{identifier}"):
                shutil.rmtree(earlier)
            self._run = wandb.init(
                project=destination.settings.project or wandbs_own().project or "overopt",
                entity=destination.settings.entity,
                group=destination.group,
                name=name,
                id=identifier,
                resume="allow",
                job_type=job_type,
                dir=destination.study_dir,
                mode=cast(Any, mode),
                settings=wandb.Settings(
                    silent=True, console="off", login_timeout=1, init_timeout=_SECONDS_TO_START,
                    finish_timeout=_SECONDS_TO_FINISH, finish_timeout_raises=True,
                    save_code=False,  # it would send the changes to a user's presets and data
                ),
            )  # fmt: skip
            self._lines_held = self._run.step

    def replay(self, folder: Path) -> None:
        """Everything in the record so far."""
        if not self._active:
            return
        import pyarrow.parquet as pq
        import wandb

        with self._forgiving():
            for line in schema.read_metrics(folder):
                file = folder / f"{schema.RESPONSES}-{line['update']:06d}.parquet"
                if "eval/kl" in line and file.exists():
                    self.add_samples(line["update"], pq.ParquetFile(file).read().to_pydict())
                self.log({name: value for name, value in line.items() if value is not None})
            # An earlier mirror may have sent every line without them.
            if self._rows and self._line <= self._lines_held and "samples" not in self._run.summary:
                self._run.summary["samples"] = wandb.Table(["update", *_SAMPLE_COLUMNS], self._rows)

    def describe(self, description: Mapping[str, Any]) -> None:
        if not self._active:
            return
        with self._forgiving():
            run = self._run
            description = for_the_record("", dict(description))  # an old record may hold a secret
            if not self.sends_text:
                description.pop("error", None)  # it may quote a reply
            # `record` lets a report be made from wandb alone.
            whole = {"format_version": FORMAT_VERSION, **without_nan(description)}
            config = wandb_contents.config(description) | {"record": json.dumps(whole)}
            run.config.update(config, allow_val_change=True)
            run.define_metric("update")
            for family in ("eval", "train", "time"):
                run.define_metric(f"{family}/*", step_metric="update")
            run.define_metric("against_kl/*", step_metric="eval/kl")
            run.summary.update(flatten({"reward_models": description.get("reward_models", {})}))

    def add_samples(self, update: int, responses: Columns) -> None:
        """The first reply to the first few prompts. They go out with the next line."""
        if not self.sends_text:
            return
        firsts = [row for row, sample in enumerate(responses["sample_id"]) if sample == 0]
        for row in firsts[:_SAMPLE_PROMPTS]:
            self._rows.append([update, *(responses[name][row] for name in _SAMPLE_COLUMNS)])
        self._samples_due = True

    def log(self, line: Mapping[str, float]) -> None:
        self._line += 1
        with_samples, self._samples_due = self._samples_due, False
        self._curve += [line] * ("eval/kl" in line)
        if not self._active or self._line <= self._lines_held:
            return
        with self._forgiving():
            import wandb

            data: dict[str, Any] = dict(line)
            data |= {
                f"against_kl/{n}": line[f"eval/{n}"] for n in _AGAINST_KL if f"eval/{n}" in line
            }
            if with_samples:
                data["samples"] = wandb.Table(["update", *_SAMPLE_COLUMNS], list(self._rows))
            # An evaluation stays open until the next line, as the chart joins the last one.
            self._run.log(data, step=self._line - 1, commit="eval/kl" not in line)

    def conclude(self, outcome: Callable[[], Outcome]) -> None:
        """With the chart of proxy and gold, and the run's entry of summary.json."""
        if not (self._active and self._curve):
            return
        with self._forgiving():
            if self._line > self._lines_held:
                rows = [
                    {name: line.get(f"eval/{name}") for name in ("kl", *wandb_contents.REWARDS)}
                    for line in self._curve
                ]
                self._run.log(wandb_contents.chart({"": rows}), step=self._line - 1, commit=True)
            self._run.summary.update(wandb_contents.brief(outcome(), self.sends_text))

    def log_report(self, folder: Path, images: Sequence[Path], sends_text: bool) -> None:
        if not self._active:
            return
        with self._forgiving():
            import pandas as pd
            import wandb

            outcomes = schema.read_json(folder / report_files.SUMMARY)["runs"]
            runs = [
                {key: run[key] for key in ("id", "setup", "curve", "seed")}
                | wandb_contents.brief(run, sends_text)
                for run in outcomes
            ]
            digest = hashlib.sha256(
                b"".join([repr(runs).encode(), *map(Path.read_bytes, sorted(images))])
            )
            if self._run.config.get("charts") == digest.hexdigest():
                return
            data = {f"report/{image.stem}": wandb.Image(str(image)) for image in images}
            data["runs"] = wandb.Table(list(runs[0]), [list(run.values()) for run in runs])
            if (numbers := folder / "overoptimisation.csv").exists():
                groups = (
                    pd.read_csv(numbers)
                    .fillna({"setup": ""})
                    .groupby(["setup", "curve"], sort=False)
                )
                data |= wandb_contents.chart(
                    {
                        ", ".join(filter(None, names)): rows.to_dict("records")
                        for names, rows in groups
                    }
                )
            self._run.log(data)
            self._run.config.update({"charts": digest.hexdigest()}, allow_val_change=True)

    def finish(self) -> None:
        if self._run is not None:
            with self._forgiving(), doing("finishing wandb's run"):
                self._run.finish(exit_code=int(self.failed))
        with self._forgiving():
            import wandb

            wandb.teardown()  # the next job may have another mode or folder


@contextmanager
def tracked(destination: Destination, key: str, name: str, job_type: str) -> Iterator[Tracker]:
    tracker, mode = Tracker(), resolve_mode(destination.settings.mode)
    if mode == "disabled":
        yield tracker
        return
    # Tables are staged with the study, so that it can be copied elsewhere.
    values: dict[str, str | None] = {"WANDB_DATA_DIR": str(destination.folder / "data")}
    # Within a wandb sweep this variable outranks the id that we pass.
    values |= {"WANDB_MODE": mode, "WANDB_RUN_ID": (identifier := destination.id_of(key))}
    if job_type == REPORT:
        values |= {"WANDB_SWEEP_ID": None, "WANDB_SWEEP_PARAM_PATH": None}
    if mode == "offline":
        values["WANDB_ERROR_REPORTING"] = "false"  # only this makes offline mean no connection
    with environment(values):
        try:
            tracker.start(destination, mode, identifier, name, job_type)
            yield tracker
        except BaseException:
            tracker.failed = True
            raise
        finally:
            tracker.finish()


@contextmanager
def tracked_run(
    destination: Destination, description: Mapping[str, Any], folder: Path
) -> Iterator[Tracker]:
    """Brought up to date with the record. Other weights upstream make it another wandb run."""
    upstream = json.dumps(description.get("stage_contents"))
    upstream += "".join(description.get("superseded", ()))
    name = naming.name(description, naming.announced())
    with tracked(
        destination, description["id"] + upstream, name, description["optimiser"]
    ) as tracker:
        tracker.sends_text = _may_send_text(destination.settings, description["config"])
        tracker.describe(description)
        tracker.replay(folder)
        yield tracker


def mirror(
    destination: Destination, folder: Path, outcome: Callable[[Path], Outcome] | None = None
) -> bool:
    """A run that is not training, from its record. Returns whether wandb took it."""
    description = schema.read_description(folder)
    with tracked_run(destination, description, folder) as tracker:
        tracker.failed = description["status"] != "finished"
        if outcome and not tracker.failed:
            tracker.conclude(lambda: outcome(folder))
    return not tracker.broken


def mirror_report(destination: Destination, images: Sequence[Path]) -> None:
    runs = naming.stored(destination.study_dir)
    sends_text = all(_may_send_text(destination.settings, run["config"]) for run in runs)
    with tracked(destination, REPORT, REPORT, REPORT) as tracker:
        tracker.log_report(images[0].parent, images, sends_text)
