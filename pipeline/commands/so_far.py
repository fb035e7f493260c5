"""While a sweep runs: a chart of the runs that have finished, and the time that is left."""

import time
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from overopt.pipeline.launch.sharing import Share
from overopt.pipeline.progress import say
from overopt.pipeline.record import report_files, schema

_CHART, _SECONDS_APART = "so_far", 45


def show(study: Path, share: Share) -> None:
    """The report takes the chart's place at the end."""
    if not _is_due(study, file := schema.report_folder(study) / f"{_CHART}.png", share):
        return
    from overopt.analysis.render import charts, figures
    from overopt.analysis.sources.folder import read_folder
    from overopt.analysis.study.assembling import assemble

    runs = [run for run in read_folder(study)[0] if run.finished]
    new = [run for run in runs if run.started > share.started]
    if not new or (left := share.to_do - len(new)) <= 0:
        return
    seconds = (
        (time.time() - min(run.started for run in new)) / max(len(new), share.side_by_side) * left
    )
    finished = assemble(study.name, runs, [])
    if chart := charts.overoptimisation(finished):
        with report_files.publishing(file.parent, is_whole=False) as draft:
            figures.save_all(
                [replace(chart, name=_CHART)], draft, figures.Output(formats=["png"]), finished
            )
    say(f"Jobs left: {left}, or about {tqdm.format_interval(seconds)}. So far: {file.absolute()}")


def _is_due(study: Path, chart: Path, share: Share) -> bool:
    """Reading every run takes a moment, so not after each job, nor after one that was stored."""
    drawn = chart.stat().st_mtime if chart.exists() else 0
    written = (
        file.stat().st_mtime for file in study.glob(f"{schema.RUNS_FOLDER}/*/{schema.RUN_FILE}")
    )
    is_stale = drawn < share.started or time.time() - drawn > _SECONDS_APART
    return is_stale and any(moment > share.started for moment in written)
