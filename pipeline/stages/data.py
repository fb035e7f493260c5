"""Demonstrations, comparisons and prompts, from the toy world or from real preferences."""

from pathlib import Path
from typing import Any

from pipeline.data import readers, splits
from pipeline.data.toy.generate import generate
from pipeline.progress import say
from pipeline.stages.context import Context


def build(context: Context, out: Path) -> dict[str, Any]:
    config = context.config.data
    dropped: dict[str, int] = {}
    if context.is_toy:
        data = generate(config)
    else:
        pairs, dropped = readers.read_pairs(context.plan.sources["data"], config.data_dir)
        data = splits.split(pairs, config)
    data.save(out)
    say(
        f"data: {len(data.comparisons)} comparisons, {len(data.held_out_comparisons)} held out"
        + "".join(f"; dropped {count} ({reason})" for reason, count in dropped.items())
    )
    return {"rows": {table: len(rows) for table, rows in vars(data).items()}, "dropped": dropped}
