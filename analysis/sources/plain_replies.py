"""Reads a table of prompts and replies, for the check of a reward."""

from pathlib import Path

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import Choices, listed
from overopt.analysis.sources.replies import episode_of
from overopt.pipeline.config.schema import DataConfig
from overopt.pipeline.data.answer_keys import with_fields
from overopt.pipeline.data.cells import BrokenRow
from overopt.pipeline.data.episodes import Episode
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.numbers import readings
from overopt.pipeline.io.rows import column_name, read_rows

_PROMPTS, _TEXTS = (
    (ours, *sorted(map(column_name, Choices().names_of(ours)))) for ours in ("prompt", "text")
)
_FEWEST_PROMPTS, _MOST_REPLIES = 5, 1_000_000


def read(file: Path, data: DataConfig) -> tuple[list[Episode], np.ndarray | None]:
    """With the scores of its column `gold`, unless that holds each prompt's answer."""
    if not file.exists():
        raise UserError(f"check.replies={file} does not exist (looked for {file.absolute()}).")
    episodes, golds = list[Episode](), []
    asset = Asset(str(file), "", on_hub=False, encoding=data.encoding)
    for place, row in read_rows(asset, (*_PROMPTS, *_TEXTS).__contains__):
        prompt, text = (
            next((name for name in names if name in row), None) for names in (_PROMPTS, _TEXTS)
        )
        if not prompt or not text or row[prompt] in (None, ""):
            raise UserError(
                f"{place} lacks a {'text' if not text else 'prompt'}. check.replies needs the "
                f"columns prompt and text, and this row has {listed(list(row))}."
            )
        if len(episodes) == _MOST_REPLIES:
            raise UserError(f"{file} has over {_MOST_REPLIES:,} replies. A few thousand will do.")
        if row[text] is not None:
            episode = episode_of(row[prompt], row[text], is_whole=False)
            try:
                asked = with_fields(episode.prompt, row, (prompt, text), data.columns)
            except BrokenRow as error:
                raise UserError(f"{place}: {error}.") from None
            episodes.append(Episode(asked, episode.reply, episode.turns, episode.as_messages))
            golds.append(_score(row.get("gold")))
    prompts = [str(episode.prompt) for episode in episodes]
    if len(set(prompts)) < _FEWEST_PROMPTS:
        raise UserError(
            f"{file} has replies to {len(set(prompts))} prompts, and a check needs "
            f"{_FEWEST_PROMPTS}."
        )
    is_score = pd.Series(golds).groupby(prompts).nunique().max() > 1
    return episodes, np.array(golds) if is_score else None


def _score(cell: object) -> float:
    if str(cell).casefold() in ("true", "false"):
        return float(str(cell).casefold() == "true")
    return next(iter(readings(str(cell)).values()), np.nan)
