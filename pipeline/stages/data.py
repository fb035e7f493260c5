"""Demonstrations, comparisons and prompts, from the toy world, the quiz or the user's files."""

from pathlib import Path
from typing import Any

from overopt.pipeline.data import readers, splits
from overopt.pipeline.evaluation.worlds import world_of
from overopt.pipeline.progress import say
from overopt.pipeline.stages import lengths
from overopt.pipeline.stages.task import Task


def build(task: Task, out: Path) -> dict[str, Any]:
    config, assets = task.config.data, task.stage.assets
    readings: dict[str, readers.Reading[Any]] = {}
    if "data" in assets:
        readings["pairs"] = readers.read_pairs(assets["data"], config)
    if "demonstrations" in assets:
        readings["demonstrations"] = readers.read_demonstrations(assets["demonstrations"])
    if "prompts" in assets:
        readings["prompts"] = readers.read_prompts(assets["prompts"], config)
    for name, reading in readings.items():
        parts = [f"{len(reading.items)} {name}", reading.layout, readers.summary(reading.dropped)]
        say(f"data: {'; '.join(filter(None, parts))}")

    given = {name: reading.items for name, reading in readings.items()}
    if not given and (generate := world_of(task.config).generate):
        data = generate(config)
    else:
        data = splits.split(given.pop("pairs", []), config, **given)
    fitted: dict[str, Any] = {}
    if "policy" in assets:
        data, fitted = lengths.fit_to_policy(data, assets, task.config)
        over = [f"{count} {table}" for table, count in fitted["over_context"].items()]
        say(
            f"data: replies may run to {fitted['reply_limit']} tokens; left out as too long for "
            f"the policy: {', '.join(over) or 'nothing'}"
        )
    if "pairs" in readings:
        fitted["pairs_read"] = len(readings["pairs"].items)
    data.save(out)
    say(
        f"data: {len(data.demonstrations)} demonstrations, {len(data.comparisons)} comparisons and "
        f"{len(data.prompts)} prompts to train on; {len(data.held_out_comparisons)} comparisons "
        f"and {len(data.held_out_prompts)} prompts held out"
    )
    return {
        "rows": {table: len(rows) for table, rows in vars(data).items()},
        "layouts": {name: reading.layout for name, reading in readings.items()},
        "dropped": {name: reading.dropped for name, reading in readings.items()},
        **fitted,
    }
