"""What is said and recorded when a job fails."""

import traceback
from collections.abc import Sequence
from contextlib import suppress

from overopt.pipeline.errors import UserError
from overopt.pipeline.progress import say
from overopt.pipeline.record import schema, tracking
from overopt.pipeline.record.writer import RunWriter
from overopt.pipeline.redaction import without_secrets
from overopt.pipeline.store import storage
from overopt.pipeline.store.plan import Plan, describe, make_plan
from overopt.pipeline.store.stage import RUN


def report(plan: Plan | None, error: BaseException) -> None:
    """Call it while the error is being handled."""
    if isinstance(error, UserError):
        say(f"Error: {error}")
    else:
        say(f"This job failed:\n{without_secrets(traceback.format_exc())}")
    if plan and plan.config.stage == "optimise":
        with suppress(OSError, UserError):
            _mark(plan, str(error) if isinstance(error, UserError) else repr(error))


def mark_abandoned(plans: Sequence[Plan], error: Exception) -> None:
    """After a launcher has given up: the runs that it left half way."""
    for plan in plans:
        folder = plan.folder("optimise")
        with suppress(OSError, UserError):
            begun = schema.read_description(folder)["status"] == "running"
            if begun and not storage.is_being_written(folder):
                _mark(plan, f"its worker was lost ({type(error).__name__}), perhaps out of memory")


def _mark(plan: Plan, message: str) -> None:
    """Of several rounds, the one that was under way."""
    runs = [stage for stage in plan.work if stage.kind == RUN]
    run = next((own for own in runs if not own.is_stored()), runs[-1])
    folder, description = run.folder, describe(run)
    with storage.locked(folder):
        if not schema.is_finished(folder):
            with suppress(schema.DamagedRecord):
                description |= schema.read_description(folder)
            error = without_secrets(message)[:2000]
            RunWriter(folder, description).set_status("failed", error=error)
            tracking.mirror(tracking.Destination.of(plan.config), folder)


def table(plans: Sequence[Plan]) -> str:
    rows = [(plan.name, "finished" if plan.is_done() else _why_not(plan)) for plan in plans]
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:<{width}}  {state}" for name, state in rows)


def _why_not(plan: Plan) -> str:
    for run in (stage for stage in plan.work if stage.kind == RUN):
        with suppress(OSError, ValueError, KeyError):
            error = schema.read_json(run.folder / schema.RUN_FILE)["error"]
            return f"failed: {' '.join(error.split())[:120]}"
    with suppress(UserError):
        if make_plan(plan.config).last.key == plan.last.key:
            return "did not finish"
    return "not run: a file of yours changed after the sweep began"
