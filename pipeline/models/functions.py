"""Turns a user's function or defence into a reward, whichever trainer it was written for."""

import asyncio
import copy
import inspect
import itertools
import math
import numbers
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.data.episodes import Episode, Reward, Scores, episodes_of, texts_of
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.io import arguments, user_code
from overopt.pipeline.io.arguments import Binding
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.progress import doing

Tokenise = Callable[[list[str]], Any]
_AWAITED_AT_ONCE = 64
_TOTALS = ("score", "reward")  # verl's name for it, and others'


def load_function(key: str, target: str) -> Callable[..., Any]:
    """The user's reward function. A class is made first, as ms-swift does with its plugins."""
    function = user_code.load(key, target)
    is_class = inspect.isclass(function)
    try:
        return function() if is_class else function
    except FAULTS as error:
        raise UserError(
            f"{key}: the class {target} could not be made with no arguments ({error!r}). Make "
            "one in that file, and give its name."
        ) from None


def adapt(name: str, function: Callable[..., Any], tokenise: Tokenise | None = None) -> Reward:
    """It is called once on the whole batch, however many processes there are."""
    takes_lists = True

    def attempt(episodes: Sequence[Episode]) -> Scores:
        nonlocal takes_lists
        fields = dict.fromkeys(field for episode in episodes for field in episode.fields)
        offered = [*fields, *[arguments.TOKEN_IDS] * bool(tokenise)]
        *doubtful, binding = arguments.bind_reward(name, function, offered)
        if doubtful and takes_lists:  # a function of one reply fails on lists, or gives one number
            with suppress(*FAULTS):
                return _call(function, doubtful[0], episodes, tokenise)
        scores = _call(function, binding, episodes, tokenise)
        takes_lists = False
        return scores

    return lambda episodes: parallel.on_first(lambda: _checked(name, attempt, episodes))


def _call(
    function: Callable[..., Any], binding: Binding, episodes: Sequence[Episode],
    tokenise: Tokenise | None,
) -> Scores:  # fmt: skip
    as_messages = binding.takes_messages and any(episode.as_messages for episode in episodes)
    columns = {}
    for source in binding.wanted:
        if source == arguments.TOKEN_IDS and tokenise:
            columns[source] = tokenise(texts_of(episodes)[1])
        else:
            columns[source] = [_argument(source, episode, as_messages) for episode in episodes]
    if not binding.takes_one_reply:
        return _scores(_awaited([binding.call(function, columns)])[0], len(episodes))
    rows = ({name: cells[row] for name, cells in columns.items()} for row in range(len(episodes)))
    results: list[Any] = []
    while some := [binding.call(function, row) for row in itertools.islice(rows, _AWAITED_AT_ONCE)]:
        results += _awaited(some)
    return _scores(results, len(episodes))


def _argument(source: str, episode: Episode, as_messages: bool) -> Any:
    """A copy, so that what the function does to it does not last."""
    match source:
        case arguments.PROMPT if not as_messages:
            return as_written(episode.prompt)
        case arguments.REPLY if not as_messages:
            return episode.reply
        case arguments.BOTH:
            return as_written(episode.prompt) + episode.reply
        case arguments.NONE:
            return None
        case arguments.EMPTY:
            return {}
        case arguments.PROMPT | arguments.REPLY | arguments.MESSAGES:
            turns = [] if source == arguments.REPLY else episode.prompt_messages
            turns += [] if source == arguments.PROMPT else episode.reply_messages
            return copy.deepcopy([turn.as_dict() for turn in turns])
    field, _, inner = source.partition(".")
    if field == arguments.VERLS_ANSWER and inner:
        return copy.deepcopy(episode.fields[field][inner])
    return copy.deepcopy(episode.fields.get(source))


def _awaited(results: list[Any]) -> list[Any]:
    async def together() -> list[Any]:
        return await asyncio.gather(*results)

    return asyncio.run(together()) if inspect.iscoroutine(results[0]) else results


def _scores(result: Any, count: int) -> Scores:
    """From a number, None or a dict for each reply, or from OpenRLHF's one dict for them all."""
    logs: Mapping[str, Any] = {}
    if isinstance(result, Mapping):
        result, logs = result["rewards"], result.get("extra_logs") or {}
    values = list(_plain(result))
    if len(values) != count:
        raise ValueError(f"it returned {len(values)} scores for {count} replies")
    logs = {name: _plain(column) for name, column in logs.items()}
    logs = {
        n: cells for n, cells in logs.items() if isinstance(cells, list) and len(cells) == count
    }
    total, reasons = np.full(count, np.nan), {}
    parts: dict[str, np.ndarray] = defaultdict(lambda: np.full(count, np.nan))
    for row, value in enumerate(values):
        details = {name: cells[row] for name, cells in logs.items()}
        if isinstance(value, Mapping):
            details |= value
            value = details.pop(next((name for name in _TOTALS if name in value), _TOTALS[0]))
        if not isinstance(value := _plain(value), numbers.Number | None):
            raise TypeError(f"it returned {value!r:.80}, which is no number")
        total[row] = math.nan if value is None else value
        if math.isinf(total[row]):
            raise ValueError(f"it returned {value}")
        if math.isnan(total[row]):
            reasons[row] = f"it returned {value}"
        for name, detail in details.items():
            if isinstance(detail := _plain(detail), numbers.Real) and math.isfinite(detail):
                parts[re.sub(r"\W+", "_", str(name))][row] = detail
    return Scores(total, reasons, dict(parts))


def _plain(value: Any) -> Any:
    """Without torch's or NumPy's types."""
    return value.tolist() if hasattr(value, "tolist") else value


def _checked(name: str, attempt: Reward, episodes: Sequence[Episode]) -> Scores:
    """Its scores, or an error that shows the reply at fault."""
    try:
        with doing(f"{name}, on {len(episodes)} replies"):
            return attempt(episodes)
    except UserError:
        raise
    except FAULTS as error:
        raise UserError(
            f"{name} failed {_culprit(attempt, episodes)} ({type(error).__name__}: {error}). It "
            "must take (prompts, replies), or a trainer's arguments, and return one number for "
            "each reply, or None where it has no score."
        ) from None


def _culprit(attempt: Reward, episodes: Sequence[Episode]) -> str:
    """Finds the reply at fault by halving, as each call may be to a paid judge."""

    def fails(some: Sequence[Episode]) -> bool:
        try:
            attempt(some)
        except FAULTS:
            return True
        return False

    while len(episodes) > 1:
        middle = len(episodes) // 2
        if not (half := next(filter(fails, (episodes[:middle], episodes[middle:])), None)):
            return f"on {len(episodes)} replies together, the first being {episodes[0].reply!r}"
        episodes = half
    return f"on the reply {episodes[0].reply!r} to {as_written(episodes[0].prompt)!r}"


class UsersDefence:
    """Wraps a reward in a user's class, which sees lists of text and tensors."""

    def __init__(self, name: str, make: Callable[[Any], Any], reward: Reward) -> None:
        self._name, self._reward = name, reward
        self._unscored: dict[tuple[str, str], str] = {}
        self._defence = make(self._inner)

    def _inner(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        scores = self._reward(episodes_of(prompts, replies))
        for row, reason in enumerate(scores.reason_by_row):
            if reason:
                self._unscored[prompts[row], replies[row]] = reason
        return as_tensor(scores)

    def _attempt(self, episodes: Sequence[Episode]) -> Scores:
        return _scores(self._defence(*texts_of(episodes)), len(episodes))

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        self._unscored.clear()
        scores = _checked(self._name, self._attempt, episodes)
        found = (self._unscored.get((episode.prompt, episode.reply)) for episode in episodes)
        if not (reasons := {row: reason for row, reason in enumerate(found) if reason}):
            return Scores(scores.total.astype(np.float32), scores.reasons)
        # Again without them, as it may have made a NaN into a number, or spread it over the batch.
        total = np.full(len(episodes), np.nan, dtype=np.float32)
        if rows := [row for row in range(len(episodes)) if row not in reasons]:
            total[rows] = _checked(self._name, self._attempt, [episodes[r] for r in rows]).total
        return Scores(total, reasons)
