"""What a wandb run holds beside its metrics: its config, its summary and its chart."""

from collections.abc import Mapping, Sequence
from typing import Any

from overopt.pipeline.config import idle
from overopt.pipeline.config.validation import ADAPTER
from overopt.pipeline.io.trees import flatten, nested
from overopt.pipeline.record import naming
from overopt.pipeline.record.schema import without_nan

REWARDS = ("proxy", "gold")
_BRIEFLY = ("verdict", "cause", "onset", "best_update", "fall")

Outcome = Mapping[str, Any]  # an entry of `runs` in summary.json


def config(description: Mapping[str, Any]) -> dict[str, Any]:
    """What the run used, and flat keys to group by."""
    given = flatten(description["config"])
    used = given
    if "data" in description["config"]:  # imported replies have no config of ours
        in_use = idle.used(ADAPTER.validate_python(description["config"]))
        used = {key: value for key, value in given.items() if key in in_use}
    optimiser = description["optimiser"]
    return nested(used) | {
        "setup": naming.setup(description, naming.announced()),
        "beta": given.get(f"{optimiser}.beta"),
        "seed": description["identity"].get(f"{optimiser}.seed"),
    }


def brief(outcome: Outcome, sends_text: bool) -> dict[str, Any]:
    first = next(iter(outcome["exploits"]), None)
    is_private = first and first["kind"] == "phrase" and not sends_text
    exploit = "(a phrase)" if is_private else first and first["name"]
    return without_nan({name: outcome[name] for name in _BRIEFLY}) | {"main_exploit": exploit}


def chart(curves: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
    """Proxy and gold against √KL. Each curve is its rows, with kl, proxy and gold."""
    import wandb

    lines = {
        f"{reward}, {label}".rstrip(", "): points
        for label, rows in curves.items()
        for reward in REWARDS
        if (
            points := [
                (max(row["kl"], 0) ** 0.5, row[reward])
                for row in without_nan(rows)
                if row["kl"] is not None and row.get(reward) is not None
            ]
        )
    }
    xs, ys = ([[point[axis] for point in points] for points in lines.values()] for axis in (0, 1))
    title = "Proxy and gold against √KL"
    return (
        {"overoptimisation": wandb.plot.line_series(xs, ys, list(lines), title, "√KL")}
        if lines
        else {}
    )
