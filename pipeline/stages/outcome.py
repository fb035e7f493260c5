"""A run's verdict, for wandb. This is the one way from a stage into the analysis."""

from pathlib import Path

from overopt.pipeline.config.schema import Config
from overopt.pipeline.record.tracking import Tracker


def send(tracker: Tracker, folder: Path, config: Config) -> None:
    def outcome() -> dict[str, object]:
        from overopt.analysis import summary  # only where wandb is in use

        return summary.outcome(folder, config.probes.text)

    tracker.conclude(outcome)
