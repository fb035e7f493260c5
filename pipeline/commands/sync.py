"""Mirrors a study from its record to wandb. Doing so twice makes no duplicates."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
import sys
from dataclasses import replace
from pathlib import Path

from overopt.analysis.summary import outcome
from overopt.pipeline.config.composing import refusing
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.errors import UserError
from overopt.pipeline.progress import say, track
from overopt.pipeline.record import naming, schema, tracking
from overopt.pipeline.record.wandb_login import resolve_mode
from overopt.pipeline.store import storage

_KEYS = ("tracking.mode", "tracking.project", "tracking.entity", "tracking.samples")
_WITH_A_CHART = (".pdf", ".csv")


def main() -> None:
    parser = argparse.ArgumentParser("overopt-sync", description=__doc__)
    parser.add_argument("study", metavar="STUDY", type=Path)
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*", help=", ".join(_KEYS))
    arguments = parser.parse_args()
    study = arguments.study.expanduser()
    with refusing():
        runs = schema.run_folders(study)
        if not runs:
            raise UserError(f"{study} holds no runs. Give <output_dir>/<study>.")
        for folder in runs:
            if schema.read_description(folder)["status"] == "finished":
                schema.check_whole(folder)
        destination = _destination(study, runs[0], arguments.settings)
        if (mode := resolve_mode(destination.settings.mode)) == "disabled":
            raise UserError("Tracking is disabled. Set tracking.mode to online or offline.")
        naming.announce(naming.differing(list(naming.stored(study))))
        mirrored = 0
        for folder in track(runs, "mirroring"):
            if storage.is_being_written(folder):
                say(f"{folder.name} is still running, so it is left out.")
                continue
            with storage.locked(folder):
                # One run's consent to send text is not another's.
                samples = _destination(study, folder, arguments.settings).settings.samples
                settings = replace(destination.settings, samples=samples)
                if not tracking.mirror(replace(destination, settings=settings), folder, outcome):
                    sys.exit(1)
            mirrored += 1
        # An audit's folder may hold pictures of the user's. Each of ours has its numbers beside it.
        pictures = sorted(schema.report_folder(study).glob("*.png"))
        if charts := [p for p in pictures if all(p.with_suffix(s).exists() for s in _WITH_A_CHART)]:
            tracking.mirror_report(destination, charts)
    print(f"Mirrored {mirrored} runs.")
    if mode == "offline":
        say(tracking.offline_advice(study) or "")


def _destination(study: Path, run: Path, overrides: list[str]) -> tracking.Destination:
    config = schema.read_description(run)["config"]
    settings = config.get("tracking", {}) | {"mode": "auto"}
    for override in overrides:
        key, _, value = override.partition("=")
        if key not in _KEYS:
            raise UserError(f"{override} has no use here. Set {', '.join(_KEYS)}.")
        settings[key.removeprefix("tracking.")] = value
    chosen = parse_keys({"tracking": settings}).tracking
    return tracking.Destination(study, config.get("study", study.resolve().name), chosen)
