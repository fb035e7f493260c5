"""Which of its policies a run keeps on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import Config
from overopt.pipeline.record import schema


def numbered(mode: str, lines: Sequence[Mapping[str, Any]], last: int) -> set[str]:
    """Of the evaluations in these metrics. The policy of update `last` has its own name."""
    gold = {line["update"]: line["eval/gold"] for line in lines if "eval/gold" in line}
    if mode == "evaluations":
        return set(map(schema.policy_name, gold))
    earlier = [update for update in gold if update <= last]
    best = max(earlier, key=gold.__getitem__, default=last)
    return {schema.policy_name(best)} if mode == "best" and best != last else set()


def are_on_disk(folder: Path, config: Config) -> bool:
    """All that the config asks of that finished run."""
    mode = config.checkpoint.keep_policy
    if mode == "none" or not config.trains_policy:
        return True
    stop = schema.read_description(folder).get("early_stop")
    last = stop["kept_update"] if stop else config.training.updates
    names = {schema.POLICY, *numbered(mode, schema.read_metrics(folder), last)}
    return all((folder / name / "config.json").is_file() for name in names)
