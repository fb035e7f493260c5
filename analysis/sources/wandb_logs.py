"""Fetches what wandb has logged, from its server or from a folder of offline runs."""

import json
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.trees import flatten

_ADDRESS = re.compile(r"wandb://([^/]+)/([^/]+)(?:/(.*[^/]))?/*")
_USABLE = ("finished", "running", "pending", "preempting")
# The client's own retries would keep a report waiting for many minutes.
_RETRIES = {"x_graphql_retry_max": 3, "x_graphql_retry_wait_max_seconds": 1}


@dataclass(eq=False)
class Logged:
    name: str
    state: str
    config: dict[str, Any]
    description: dict[str, Any] | None  # run.json, if the run is ours
    history: list[dict[str, Any]]

    @property
    def finished(self) -> bool:
        return self.state == "finished"


def files_in(path: Path) -> list[Path]:
    """Of offline runs, oldest first. `path` is one of them, or a folder that holds some."""
    patterns = ("*.wandb", "*run-*/*.wandb", "wandb/*run-*/*.wandb")
    found = [path] if path.is_file() else [file for own in patterns for file in path.glob(own)]
    return sorted(file for file in found if file.suffix == ".wandb")


def read(source: str, notes: list[str]) -> list[Logged]:
    """Oldest first."""
    if not source.startswith("wandb://"):
        logged = list(filter(None, map(_of_file, files_in(Path(source).expanduser()))))
    elif parts := _ADDRESS.fullmatch(source):
        logged = _download(parts[1], parts[2], parts[3])
    else:
        raise UserError(f"{source} does not name a project. Write wandb://entity/project[/group].")
    notes += [
        f"Run {r.name} is marked {r.state}, so it is left out."
        for r in logged
        if r.state not in _USABLE
    ]
    return [run for run in logged if run.state in _USABLE]


def _logged(
    name: str, state: str, config: dict[str, Any], rows: Iterable[Mapping[str, Any]]
) -> Logged:
    description = _description(config)
    history = list(map(_scalars, rows)) if state in _USABLE else []
    return Logged(str((description or {}).get("id") or name), state, config, description, history)


def _of_file(file: Path) -> Logged | None:
    """wandb's own reader prints the file's records. None for a report of ours."""
    from wandb.util import get_core_path

    line = [
        get_core_path(),
        "leet",
        "inspect",
        "--no-observability",
        "--json",
        f"--run-file={file.absolute()}",
    ]
    result = subprocess.run(line, capture_output=True, encoding="utf-8", check=False)
    run: dict[str, Any] = {}
    config, rows, state = dict[str, Any](), [], "running"
    for record in map(json.loads, result.stdout.split("\n")[:-1]):
        kind = record["type"]
        if kind == "run":
            run |= record[kind]
        if kind in ("run", "config"):
            config |= record[kind].get("config", record[kind]).get("update", {})
        elif kind == "history":
            rows.append(record[kind].get("item", {}))
        elif kind == "exit":
            state = "failed" if record[kind].get("exit_code") else "finished"
    if not run:
        raise UserError(f"wandb cannot read {file} ({result.stderr.strip()[:200]}). Remove it.")
    config = {key: value for key, value in config.items() if not key.startswith("_wandb")}
    name = run.get("display_name") or run["run_id"]
    return None if run.get("job_type") == "report" else _logged(name, state, config, rows)


def _download(entity: str, project: str, group: str | None) -> list[Logged]:
    import wandb

    server, logged = "wandb", []
    in_use = _has_active_run()  # then wandb's settings and its service are the user's to end
    try:
        settings = None if in_use else wandb.Settings(silent=True, **_RETRIES)
        server = wandb.setup(settings).settings.base_url
        path, filters = f"{entity}/{project}", {"group": group} if group else {}
        for run in _connect(server).runs(path, filters, order="+created_at", lazy=False):
            if run.job_type != "report":
                # history() samples 500 rows, and scan_history(keys=...) drops rows that lack a key.
                logged.append(
                    _logged(run.name or run.id, run.state, run.config, run.scan_history())
                )
    except UserError:
        raise
    except Exception as error:  # the client's errors share no base class
        if "Could not find project" in str(error):
            raise UserError(
                f"{server} has no project {entity}/{project} that this login can see. Check the "
                "spelling, or log in to another account with `wandb login --relogin`."
            ) from None
        raise UserError(
            f"Reading from {server} failed ({error}). Check the connection and WANDB_BASE_URL, "
            "or give the study's folder instead."
        ) from None
    finally:
        if not in_use:
            wandb.teardown()
    if not logged:
        place = f" in the group {group!r}. The group is the study's name" if group else ""
        raise UserError(
            f"{entity}/{project} has no training runs{place}. For runs that were logged offline, "
            "give their folder."
        )
    return logged


def _has_active_run() -> bool:
    """`wandb.run` knows nothing of runs that were begun with reinit="create_new"."""
    from wandb.sdk.wandb_setup import singleton

    return singleton().most_recent_active_run is not None


def _connect(server: str) -> Any:
    import wandb

    try:
        if _has_active_run() or wandb.login(prompt=False, verify=False):
            return wandb.Api()
    except wandb.errors.AuthenticationError as error:
        raise UserError(
            f"{server} could not be reached, or refused the login ({error}). Check the connection "
            "and WANDB_BASE_URL, or run `wandb login --relogin`."
        ) from None
    raise UserError(
        f"There is no wandb login for {server}, or wandb is set to stay offline. Run `wandb login` "
        "or `wandb online`, set WANDB_API_KEY, or give the study's folder instead."
    )


def _description(config: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        description = json.loads(config["record"])
    except (KeyError, TypeError, ValueError):
        return None  # another trainer may have a setting of that name
    ours = isinstance(description, dict) and "format_version" in description
    return description if ours else None


def _scalars(row: Mapping[str, Any]) -> dict[str, Any]:
    """Without tables and histograms, and without the nulls that pad archived rows."""
    kept = {k: v for k, v in row.items() if not (isinstance(v, Mapping) and "_type" in v)}
    return {k: v for k, v in flatten(kept).items() if isinstance(v, int | float | str)}
