"""Shares a large study's work among the machine's cores."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import joblib

T = TypeVar("T")
_FEWEST_RUNS = 40  # for fewer, starting the workers costs more than they save
_MOST_WORKERS, _TASKS_EACH = 8, 2


def results(tasks: Iterable[Callable[[], T]], runs: int) -> Iterator[T]:
    """In order. Tasks are made a few at a time, in this thread, which users' probes may need."""
    workers = min(joblib.cpu_count(), _MOST_WORKERS)
    if runs < _FEWEST_RUNS or workers == 1:
        yield from (task() for task in tasks)
        return
    waiting, under_way = iter(tasks), iter(())
    with joblib.Parallel(workers, return_as="generator", max_nbytes=None) as parallel:
        while batch := list(itertools.islice(waiting, workers * _TASKS_EACH)):
            yield from under_way
            under_way = parallel([joblib.delayed(task)() for task in batch])
        yield from under_way
