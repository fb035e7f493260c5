"""Says what is under way: bars on a terminal, and a plain line whenever it has been quiet."""

import functools
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LONGEST_SILENCE = 25.0  # seconds


@dataclass(eq=False)
class _Activity:
    text: str
    since: float = field(default_factory=time.monotonic)


_speaker, _last_word, _is_muted = "", 0.0, False
_activities: list[_Activity] = []
_said: set[str] = set()


def speak_as(job: str) -> None:
    """Begins a job. Where jobs run side by side, each line names its own, and there are no bars."""
    global _speaker
    _speaker = job
    _said.clear()


def mute(is_muted: bool = True) -> None:
    """For all but the first process of a job, which would only repeat it."""
    global _is_muted
    _is_muted = is_muted


def say(message: str) -> None:
    _heard()
    if _is_muted:
        return
    tqdm.write(f"{_speaker}{message}\n", end="", file=sys.stderr)


def speaker() -> str:
    return _speaker


def say_once(message: str) -> None:
    """Once in a job."""
    if message not in _said:
        _said.add(message)
        say(message)


def _heard() -> None:
    global _last_word
    _last_word = time.monotonic()


@contextmanager
def doing(text: str) -> Iterator[_Activity]:
    """Names the work inside it, for the line that breaks a silence."""
    _start_heartbeat()
    _activities.append(activity := _Activity(text))
    try:
        yield activity
    finally:
        _activities.remove(activity)


@functools.cache
def _start_heartbeat() -> None:
    def beat() -> None:
        while True:
            time.sleep(0.5)
            now, stack = time.monotonic(), list(_activities)
            if stack and now - max(_last_word, stack[0].since) >= _LONGEST_SILENCE:
                taken = tqdm.format_interval(now - stack[-1].since)
                texts = {own.text.partition(":")[0]: own.text for own in stack}  # each name once
                say(f"{' > '.join(texts.values())} ({taken} so far)")

    threading.Thread(target=beat, daemon=True).start()


def track(items: Sequence[T], label: str) -> Iterator[T]:
    with_bar = sys.stderr.isatty() and not (_speaker or _is_muted)
    shown = (
        tqdm(items, label, leave=False, dynamic_ncols=True, smoothing=0.05) if with_bar else items
    )
    with doing(f"{label}: 0/{len(items)}") as activity:
        for done, item in enumerate(shown, start=1):
            yield item
            left = (time.monotonic() - activity.since) / done * (len(items) - done)
            activity.text = f"{label}: {done}/{len(items)}, {tqdm.format_interval(left)} left"
            if with_bar:
                _heard()
