"""A chart with the user's own words."""

from collections.abc import Mapping
from dataclasses import replace

from overopt.analysis.render.spec import Chart
from overopt.pipeline.errors import UserError


def relabelled(chart: Chart, labels: Mapping[str, str]) -> Chart:
    """A label is named whole, as "β = 0" is, or by its key or its value, as "β" is."""
    seen: dict[str, None] = {}
    used = set()

    def renamed(label: str) -> str:
        seen[label] = None
        sides = (side for part in label.split(", ") for side in (part, *part.split(" = ")))
        used.update(labels.keys() & {label, *sides})
        parts = (
            labels.get(
                part, " = ".join(filter(None, (labels.get(s, s) for s in part.split(" = "))))
            )
            for part in label.split(", ")
        )
        return labels.get(label, ", ".join(parts))

    keys = [replace(key, label=renamed(key.label)) for key in chart.keys]
    plots = [
        replace(p, title=renamed(p.title), x_label=renamed(p.x_label), y_label=renamed(p.y_label))
        for p in chart.plots
    ]
    if unknown := [old for old in labels if old not in used]:
        known = "; ".join(filter(None, seen))
        raise UserError(f"The chart has no label {unknown[0]!r}. Its labels are: {known}.")
    return replace(chart, keys=keys, plots=plots)
