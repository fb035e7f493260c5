"""Reads a run's stored tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from overopt.pipeline.errors import UserError
from overopt.pipeline.record import schema

MOST_WORDED = 50_000  # imported replies whose text is read
_KEY = ["update", "prompt_id", "sample_id"]
_WORDS = ["prompt", "text", schema.ROW, schema.TURNS]


def read_files(files: Sequence[Path], columns: Sequence[str] | None = None) -> pd.DataFrame:
    try:
        parts = [pq.ParquetFile(file).read(columns, use_threads=False) for file in files]
        # Permissive, as a file that pandas has saved again holds another type of string.
        return pa.concat_tables(parts, promote_options="permissive").to_pandas(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"A table in {files[0].parent} is damaged: {error}") from None


def read_table(
    folder: Path, table: str, updates: Sequence[int] | None, kept: int | None = None
) -> pd.DataFrame | None:
    if not (files := schema.table_files(folder, table)):
        return None
    rows = read_files(files)
    if updates is None:
        return rows
    return rows[rows["update"].isin(updates)] if kept is None else held_from(rows, kept, updates)


def held_from(rows: pd.DataFrame, kept: int, updates: Sequence[int]) -> pd.DataFrame:
    """After an early stop, the kept checkpoint stands for every later evaluation."""
    parts = [rows[rows["update"] == min(update, kept)].assign(update=update) for update in updates]
    return pd.concat(parts, ignore_index=True)


def own_replies(folder: Path, updates: Sequence[int], kept: int | None) -> pd.DataFrame | None:
    """With any second golds. None where some are missing."""
    rows = read_table(folder, schema.RESPONSES, updates, kept)
    if rows is None or (rows["update"].nunique() < len(updates) and not weights_in(rows)):
        return None
    for name, scores in _second_golds(folder).items():
        scores = scores if kept is None else held_from(scores, kept, updates)
        rows = _with_second_gold(rows, name, scores)
    return rows.assign(step=rows["update"])


def _with_second_gold(rows: pd.DataFrame, name: str, scores: pd.DataFrame) -> pd.DataFrame:
    names = {"score": name, schema.REASON: schema.UNSCORED_PREFIX + name}
    return rows.join(scores.set_index(_KEY).filter(names).rename(columns=names), on=_KEY)


def weights_in(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith(schema.WEIGHT_PREFIX)]


def imported_replies(
    folder: Path, windows: Mapping[int, int] | None, ratings: pd.DataFrame | None, gold_sign: int
) -> pd.DataFrame | None:
    """Every reply's scores, and the text of a sample. `update` is the window's, `step` its own.

    Any `ratings` serve as gold.
    """
    if not (file := folder / schema.IMPORTED).exists():
        return None
    rows = read_files([file], [*_KEY, "proxy", "gold", "tokens"])
    for name, scores in _second_golds(folder).items():
        rows = _with_second_gold(rows, name, scores)
    if added := stand_in_gold(folder):
        why = schema.UNSCORED_PREFIX
        rows = rows.rename(columns={added: "gold", why + added: f"{why}gold"})
    rows = rows.reindex(columns=rows.columns.union(["proxy", "gold", "tokens"], sort=False))
    if "text" in pq.read_schema(file).names:
        rows = rows.join(_some_words(file, rows))
    if ratings is not None:
        key = ["update", "prompt", "text"]
        rows["gold"] = rows.join(ratings.groupby(key)["rating"].mean(), on=key)["rating"]
    rows["gold"] *= gold_sign
    rows = rows.assign(step=rows["update"], gold_raw=rows["gold"], proxy_raw=rows["proxy"])
    if windows is None:
        return rows
    rows = rows[rows["step"].isin(windows.keys())]
    return rows.assign(update=rows["step"].map(windows))


def stand_in_gold(folder: Path) -> str | None:
    """Replies that came with no gold take the first that was added to them."""
    file = folder / schema.IMPORTED
    lacking = file.exists() and "gold" not in pq.read_schema(file).names
    names = map(_column, schema.table_files(folder, schema.SECOND_GOLD))
    return next(names, None) if lacking else None


def _some_words(file: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Replies to one prompt at one update are taken or left together."""
    groups = rows.groupby(["update", "prompt_id"]).ngroup().to_numpy()
    chosen = np.random.default_rng(0).random(groups.max() + 1)[groups] < MOST_WORDED / len(rows)
    parts, start = [], 0
    for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(4096, columns=_WORDS):
        parts.append(batch.filter(chosen[start : start + len(batch)]))
        start += len(batch)
    return pa.Table.from_batches(parts).to_pandas().set_axis(np.flatnonzero(chosen))


def _column(second_gold: Path) -> str:
    return second_gold.stem.replace("-", "_")


def _second_golds(folder: Path) -> dict[str, pd.DataFrame]:
    """By the places that the scored replies have now."""
    if not (files := schema.table_files(folder, schema.SECOND_GOLD)):
        return {}
    replies = pd.concat(
        rows[_KEY].assign(**{schema.REPLY_HASH: schema.reply_hashes(rows)})
        for rows in schema.response_batches(folder)
    )
    golds = {}
    for file in files:
        stored = read_files([file])
        key = [schema.REPLY_HASH] if schema.REPLY_HASH in stored else _KEY  # earlier releases'
        scores = stored.groupby(key)[["score"]].mean()
        if schema.REASON in stored:
            scores = scores.join(stored.groupby(key)[schema.REASON].first())
        rows = replies.merge(scores, how="left", on=key, indicator="match")
        # The few replies that a new checkpoint shares with an old one are no fair sample of it.
        is_whole = (rows["match"] == "both").groupby(rows["update"]).transform("all")
        golds[_column(file)] = rows.assign(score=rows["score"].where(is_whole))
    return golds
