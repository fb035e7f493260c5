"""How the jobs of a sweep share one machine."""

import functools
import itertools
import json
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
from filelock import FileLock, Timeout

from overopt.pipeline.store.plan import Plan

_VARIABLE = "OVEROPT_SWEEP"  # the one thing that reaches a launcher's workers unchanged
_KEY_LETTERS = 8


@dataclass(frozen=True)
class Share:
    jobs: int | None = None
    side_by_side: int = 1
    common_steps: Sequence[str] = ()  # every job needs the same result, so the others only wait
    parent: int = 0
    planned: Sequence[str] = ()  # the beginning of each job's key, when the sweep began
    started: float = 0.0  # seconds since 1970
    to_do: int = 0  # jobs that were not done then

    def threads(self, step: str, processes: int = 1) -> int | None:
        """None: torch's own choice."""
        if self.side_by_side == processes == 1:
            return None
        jobs = 1 if step in self.common_steps else self.side_by_side
        return max(joblib.cpu_count(only_physical_cores=True) // (jobs * processes), 1)

    def has_planned(self, plan: Plan) -> bool:
        return not self.planned or plan.last.key[:_KEY_LETTERS] in self.planned

    def end_with_parent(self) -> None:
        """joblib's workers would outlive a sweep that is killed, and train on unseen."""
        if self.side_by_side > 1 and os.getpid() != self.parent:
            end_with(self.parent)


@functools.cache
def end_with(parent: int) -> None:
    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def torchrun_rank() -> int | None:
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None


@contextmanager
def free_gpus(store_dir: Path, gpus: int, wanted: int) -> Iterator[list[int]]:
    """Holds some that no other job on this machine holds, waiting until there are enough."""

    def lock(name: str) -> FileLock:
        return FileLock(store_dir / ".locks" / f"{socket.gethostname()}-{name}.lock")

    held: list[int] = []
    with ExitStack() as stack:
        with lock("gpu-queue"):  # or two jobs could each hold half of what they need
            for index in itertools.cycle(range(gpus)):
                with suppress(Timeout):
                    if index not in held:
                        stack.enter_context(lock(f"gpu{index}").acquire(timeout=0.1))
                        held.append(index)
                if len(held) == wanted:
                    break
        yield held


def announce(
    plans: Sequence[Plan], joblib_workers: int | None, to_do: int = 0, *, is_search: bool = False
) -> None:
    if is_search:  # its jobs are not known yet
        workers = joblib.effective_n_jobs(joblib_workers or 1)
        os.environ[_VARIABLE] = json.dumps([None, workers, [], os.getpid()])
        return
    workers = min(joblib.effective_n_jobs(joblib_workers or 1), len(plans))
    common = [kind for kind in plans[0].keys if len({plan.keys[kind] for plan in plans}) == 1]
    planned = [plan.last.key[:_KEY_LETTERS] for plan in plans]
    share = [len(plans), workers, common, os.getpid(), planned, time.time(), to_do]
    os.environ[_VARIABLE] = json.dumps(share)


def announced() -> Share:
    return Share(*json.loads(os.environ.get(_VARIABLE, "[]")))
