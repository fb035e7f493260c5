"""Turns a user's function into a reward, whichever trainer it was written for."""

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

from overopt.pipeline import parallel
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.data.episodes import RAISED, Episode, Reward, Scores, texts_of
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.io import arguments, user_code
from overopt.pipeline.io.arguments import Binding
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


def adapt(
    name: str,
    function: Callable[..., Any],
    tokenise: Tokenise | None = None,
    *,
    forgiving: bool = False,
) -> Reward:
    """It is called once on the whole batch, however many processes there are.

    If `forgiving`, a reply on which it raises has no score, and a reason that begins with RAISED.
    """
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

    if forgiving:
        return lambda episodes: _forgiven(attempt, episodes)
    return lambda episodes: parallel.on_first(lambda: checked(name, attempt, episodes))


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
        return as_scores(_awaited([binding.call(function, columns)])[0], len(episodes))
    rows = ({name: cells[row] for name, cells in columns.items()} for row in range(len(episodes)))
    results: list[Any] = []
    while some := [binding.call(function, row) for row in itertools.islice(rows, _AWAITED_AT_ONCE)]:
        results += _awaited(some)
    return as_scores(results, len(episodes))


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


def as_scores(result: Any, count: int) -> Scores:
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


def checked(name: str, attempt: Reward, episodes: Sequence[Episode]) -> Scores:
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


def _forgiven(attempt: Reward, episodes: Sequence[Episode]) -> Scores:
    try:
        return attempt(episodes)
    except UserError:
        raise
    except FAULTS as error:
        if len(episodes) == 1:
            return Scores(
                np.array([np.nan]), {0: f"{RAISED} {type(error).__name__}: {error}"[:200]}
            )
    each = [_forgiven(attempt, [episode]) for episode in episodes]
    reasons = {row: scores.reasons[0] for row, scores in enumerate(each) if scores.reasons}
    return Scores(np.concatenate([scores.total for scores in each]), reasons)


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
