"""Mirrors a run to wandb. The record on disk is the truth, so wandb's errors never stop a run."""

import configparser
import json
import netrc
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlparse

from pipeline.config import Config
from pipeline.errors import UserError
from pipeline.progress import say
from pipeline.record import FORMAT_VERSION, Columns, flatten, without_nan

_HOSTED = {"api.forge.coreweave.com", "api.wandb.ai"}  # the client accepts a login for either
_SAMPLE_PROMPTS = 8
_SAMPLE_COLUMNS = ("prompt", "text", "tokens", "proxy", "gold")
# wandb gives each metric one x-axis, so these are logged a second time to be drawn against KL.
_AGAINST_KL = ("proxy", "gold", "truth")


def resolve_mode(requested: str) -> str:
    """Decided without wandb, which would ask for a login or raise."""
    if requested == "auto":
        from_environment = os.environ.get("WANDB_MODE")
        if from_environment in ("offline", "disabled"):
            return from_environment
        return "online" if _logged_in() else "offline"
    if requested == "online" and not _logged_in():
        raise UserError(
            "tracking.mode=online needs a wandb login. Run `wandb login`, set WANDB_API_KEY, "
            "or use tracking.mode=offline."
        )
    return requested


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    for file in filter(None, (os.environ.get("NETRC"), "~/.netrc", "~/_netrc")):
        try:
            return bool(_hosts() & netrc.netrc(Path(file).expanduser()).hosts.keys())
        except (OSError, netrc.NetrcParseError):
            continue
    return False


def _hosts() -> set[str]:
    """Where wandb would connect: `wandb login --host` notes a server in its settings file."""
    settings = configparser.ConfigParser()
    folder = Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb")).expanduser()
    with suppress(configparser.Error):
        settings.read(folder / "settings")
    url = os.environ.get("WANDB_BASE_URL") or settings.get("default", "base_url", fallback=None)
    return {urlparse(url).netloc} if url else _HOSTED


def offline_advice(study_dir: Path) -> str | None:
    folder = study_dir / "wandb"
    if not any(folder.glob("offline-run-*")):
        return None
    quoted = shlex.quote(str(folder))
    return (
        f"wandb logged offline. Browse: wandb leet {quoted}\n"
        f"Upload, after `wandb login`: wandb sync {quoted}/offline-run-*"
    )


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


class Tracker:
    """Does nothing until it is started, or after wandb has raised."""

    def __init__(self) -> None:
        self._run: Any = None
        self._broken = False
        self._rows: list[list[Any]] = []
        self._samples_due = False

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._broken = True
            say(f"Warning: wandb failed ({error}). The run goes on, and its record is whole.")

    @property
    def _active(self) -> bool:
        return self._run is not None and not self._broken

    def start(self, config: Config, mode: str, name: str, job_type: str) -> None:
        with self._forgiving():
            import wandb

            self._run = wandb.init(
                project=config.tracking.project,
                entity=config.tracking.entity,
                group=config.study,
                name=name,
                job_type=job_type,
                dir=config.study_dir,
                mode=cast(Any, mode),
                settings=wandb.Settings(silent=True, console="off", login_timeout=1),
            )

    def describe(self, description: Mapping[str, Any]) -> None:
        if not self._active:
            return
        with self._forgiving():
            run = self._run
            # `record` lets a report be made from wandb alone.
            whole = {"format_version": FORMAT_VERSION, **without_nan(description)}
            run.config.update({**description["config"], "record": json.dumps(whole)})
            run.define_metric("update")
            for family in ("eval", "train", "time"):
                run.define_metric(f"{family}/*", step_metric="update")
            run.define_metric("against_kl/*", step_metric="eval/kl")
            run.summary.update(flatten({"reward_models": description["reward_models"]}))

    def add_samples(self, update: int, responses: Columns) -> None:
        """The first reply to the first few prompts. They go out with the next line."""
        firsts = [row for row, sample in enumerate(responses["sample_id"]) if sample == 0]
        for row in firsts[:_SAMPLE_PROMPTS]:
            self._rows.append([update, *(responses[name][row] for name in _SAMPLE_COLUMNS)])
        self._samples_due = True

    def log(self, line: Mapping[str, float]) -> None:
        if not self._active:
            return
        with self._forgiving():
            import wandb

            data: dict[str, Any] = dict(line)
            data |= {
                f"against_kl/{n}": line[f"eval/{n}"] for n in _AGAINST_KL if f"eval/{n}" in line
            }
            if self._samples_due:
                data["samples"] = wandb.Table(["update", *_SAMPLE_COLUMNS], list(self._rows))
                self._samples_due = False
            self._run.log(data)

    def log_charts(self, images: Iterable[Path]) -> None:
        if not self._active:
            return
        with self._forgiving():
            import wandb

            self._run.log({f"report/{image.stem}": wandb.Image(str(image)) for image in images})

    def finish(self, exit_code: int) -> None:
        with self._forgiving():
            import wandb

            if self._run is not None:
                self._run.finish(exit_code=exit_code)
            wandb.teardown()  # the next job may have another mode or folder


@contextmanager
def tracked(config: Config, name: str, job_type: str) -> Iterator[Tracker]:
    tracker, mode = Tracker(), resolve_mode(config.tracking.mode)
    if mode == "disabled":
        yield tracker
        return
    # Tables are staged with the study, so that it can be copied elsewhere and synced there.
    own = (config.study_dir / "wandb").absolute()
    values = {"WANDB_MODE": mode, "WANDB_DATA_DIR": str(own / "data")}
    if mode == "offline":
        values["WANDB_ERROR_REPORTING"] = "false"  # only this makes offline mean no connection
    with _environment(values):
        tracker.start(config, mode, name, job_type)
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
        finally:
            tracker.finish(exit_code)
