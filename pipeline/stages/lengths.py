"""Fits a study's rows to its models. A row that does not fit is left out whole, and counted."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from overopt.pipeline.config.schema import Config
from overopt.pipeline.data.tables import Comparison, Example, StudyData
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import assembly, loading
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.progress import track
from overopt.pipeline.store.keys import FOR_A_REPLY, USUAL_REPLY_LIMIT, reply_room

_TEXTS_AT_ONCE = 4096
_MOST_TEMPLATE_TOKENS = 256


def fit_to_policy(
    data: StudyData, assets: Mapping[str, Asset], config: Config
) -> tuple[StudyData, dict[str, Any]]:
    """Also gives the limit for sampled replies, and how many rows of each table are left out."""
    codec, context = _reader(asset := assets["policy"], config, "policy")
    tables = vars(data)
    texts = {name: list(map(_texts_of, rows)) for name, rows in tables.items()}
    prompts = _lengths(codec.prompts, (p for rows in texts.values() for p, _ in rows))
    replies: dict[str, int] = {}
    if not (limit := config.policy.max_reply_tokens):
        every = (reply for rows in texts.values() for _, some in rows for reply in some)
        replies = _lengths(codec.replies, every)
        # The end token and whatever a template adds, and one for a first word that splits anew.
        frame = len(codec.passages([data.prompts[0]], [""])[0][1]) + 1
        replies = {reply: length + frame for reply, length in replies.items()}
        limit = _reply_limit(config, assets, context, max(prompts.values()), replies.values())

    def fits(prompt: str, some: Sequence[str]) -> bool:
        """A prompt that is to be asked must leave room for the longest reply."""
        reply = max((replies.get(text, limit) for text in some), default=limit)
        return prompts[prompt] + reply <= context

    kept = {
        name: [row for row, parts in zip(rows, texts[name], strict=True) if fits(*parts)]
        for name, rows in tables.items()
    }
    for name in ("prompts", "held_out_prompts"):
        _check_enough(kept[name], tables[name], "policy", asset, context, limit)
    left_out = {name: len(rows) - len(kept[name]) for name, rows in tables.items()}
    report = {
        "reply_limit": limit,
        "longest_prompt": max(prompts[prompt] for prompt in kept["prompts"]),
        "over_context": {name: count for name, count in left_out.items() if count},
    }
    return dataclasses.replace(data, **kept), report


def _reply_limit(
    config: Config, assets: Mapping[str, Asset], context: int, prompt: int, replies: Iterable[int]
) -> int:
    """`prompt` is the length of the longest, and `replies` are those of the data's."""
    wanted = max(USUAL_REPLY_LIMIT, max(replies, default=0))
    if (room := reply_room(config, assets)) < USUAL_REPLY_LIMIT:
        of_reward = int(room / FOR_A_REPLY)
        wanted = min(room, max(of_reward - prompt, of_reward // 2))
    return min(wanted, max(context - prompt, context // 4))


def readable(
    prompts: Sequence[str], asset: Asset, config: Config, role: str, reply_limit: int
) -> list[str]:
    """Those that leave a reward model room for a reply."""
    codec, context = _reader(asset, config, role)
    for_reply = min(reply_limit, int(FOR_A_REPLY * context))
    room = context - for_reply
    # No token is shorter than a byte.
    doubtful = (p for p in prompts if len(p.encode()) + _MOST_TEMPLATE_TOKENS > room)
    lengths = _lengths(codec.prompts, doubtful)
    kept = [prompt for prompt in prompts if lengths.get(prompt, 0) <= room]
    _check_enough(kept, prompts, role, asset, context, for_reply)
    return kept


def _reader(asset: Asset, config: Config, role: str) -> tuple[Codec, int]:
    tokenizer = loading.load_tokenizer(asset)
    context = loading.context_of(loading.load_config(asset), tokenizer)
    return assembly.codec(tokenizer, config, role), context


def _texts_of(row: str | Example | Comparison) -> tuple[str, Sequence[str]]:
    if isinstance(row, str):
        return row, ()
    return row.prompt, [row.reply] if isinstance(row, Example) else row.replies


def _lengths(
    encode: Callable[[Sequence[str]], list[list[int]]], texts: Iterable[str]
) -> dict[str, int]:
    distinct, lengths = list(dict.fromkeys(texts)), dict[str, int]()
    for start in track(range(0, len(distinct), _TEXTS_AT_ONCE), "counting tokens"):
        block = distinct[start : start + _TEXTS_AT_ONCE]
        lengths.update(zip(block, map(len, encode(block)), strict=True))
    return lengths


def _check_enough(
    kept: Sequence[str], given: Sequence[str], role: str, asset: Asset, context: int, reply: int
) -> None:
    if len(kept) < min(len(given), 2):
        raise UserError(
            f"The {role} model, {asset.name}, reads at most {context:,} tokens, and "
            f"{len(given) - len(kept)} of {len(given)} prompts leave no room there for a reply of "
            f"{reply}. Set {role}.name to a model that reads more, lower policy.max_reply_tokens, "
            f"or have prompts cut from the left with {role}.max_prompt_tokens."
        )
