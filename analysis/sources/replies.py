"""Turns a table of scored replies into the record of a run, a batch of rows at a time."""

import io
import itertools
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from overopt.analysis.sources.columns import Choices
from overopt.analysis.sources.placing import put_in_place
from overopt.analysis.sources.reply_columns import Layout, layout_of
from overopt.analysis.sources.spreadsheet import BATCH, as_text, name_or_number, numbers, seeds
from overopt.analysis.statistics import candidates
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.runs import BEST_OF_N, BETA_KEY
from overopt.pipeline.config.schema import ColumnsConfig
from overopt.pipeline.data import cells as cell
from overopt.pipeline.data import conversations
from overopt.pipeline.data.answer_keys import with_fields
from overopt.pipeline.data.dialogue import Message, as_dialogue, prompt_of
from overopt.pipeline.data.episodes import Episode
from overopt.pipeline.data.prompt import row_of
from overopt.pipeline.data.words import words_in
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.files import naming_lack_of_room
from overopt.pipeline.io.numbers import is_missing
from overopt.pipeline.io.sheets import Sheet
from overopt.pipeline.maths.best_of_n import kl_bound
from overopt.pipeline.progress import doing
from overopt.pipeline.record import schema
from overopt.pipeline.record.writer import RunWriter

_OF_A_RUN = ("run", "beta", "seed")
_MEASURES = {"proxy": "proxy", "gold": "gold", "kl": "kl", "tokens": "length"}
_USUAL_COLUMNS = ColumnsConfig()


def import_replies(
    sheet: Sheet, source: str, choices: Choices, study: Path
) -> tuple[list[Path], list[str]]:
    """Returns the runs' folders. A table that is refused leaves the study as it was."""
    notes: list[str] = []
    batches = _without_failures(_batches(sheet), notes)
    if (first := next(batches, None)) is None:
        raise UserError("There are no rows below the header. Add one for each reply.")
    layout, runs = layout_of(first, choices, notes), study / schema.RUNS_FOLDER
    runs.mkdir(parents=True, exist_ok=True)
    with naming_lack_of_room(runs), tempfile.TemporaryDirectory(prefix=".", dir=runs) as scratch:
        typed = (_typed(cells, layout, choices) for cells in itertools.chain([first], batches))
        written = _write(typed, Path(scratch), notes)
        length = "tokens" if "tokens" in layout.found else "words"
        if length == "words" and layout.has_text:
            notes.append("The table gives no tokens, so length is counted in words.")
        kind: dict[str, Any] = {"kind": "replies", "length_in": length}
        kind |= {"lower_is_better": True} if choices.lower_is_better else {}
        for traits, folder in written.items():
            _describe(folder, source, dict(zip(_OF_A_RUN, traits, strict=True)), kind, notes)
        return [put_in_place(folder, study, notes) for folder in written.values()], notes


def _batches(sheet: Sheet) -> Iterator[pd.DataFrame]:
    rows, header, count = iter(sheet.rows), list(sheet.header), 0
    while batch := list(itertools.islice(rows, BATCH)):
        padded = ([*cells, *[None] * len(header)][: len(header)] for _, cells in batch)
        count += len(batch)
        with doing(f"row {count:,}"):
            yield pd.DataFrame(padded, [line for line, _ in batch], header, dtype=object)


def _without_failures(batches: Iterator[pd.DataFrame], notes: list[str]) -> Iterator[pd.DataFrame]:
    """verifiers scores a call that failed as 0, which says nothing of the policy."""
    failures = 0
    for cells in batches:
        if {"error", "is_completed"} <= set(cells):
            failed = ~cells["error"].map(as_text).map(is_missing).astype(bool)
            cells, failures = cells[~failed], failures + int(failed.sum())
        if len(cells):
            yield cells
    if failures:
        notes.append(f"{failures:,} calls ended in an error, so they are left out.")


def _typed(cells: pd.DataFrame, layout: Layout, choices: Choices) -> pd.DataFrame:
    found = layout.found
    numeric = {o: found[o] for o in ("update", "beta", *_MEASURES) if o in found}
    texts = cells[list({*numeric.values(), *layout.proxy_parts})].map(as_text).astype(object)
    values = numbers(texts, ",", [found.get("update", ""), found.get("tokens", "")])
    rows = pd.DataFrame({ours: values[theirs] for ours, theirs in numeric.items()}, cells.index)
    if layout.proxy_parts:  # as in TRL, a reward that does not apply adds nothing
        rows["proxy"] = (
            values[list(layout.proxy_parts)].mul(layout.proxy_parts).sum(axis=1, min_count=1)
        )
    rows["run"] = cells[found["run"]].map(as_text) if "run" in found else ""
    rows["seed"] = seeds(cells, found) if "seed" in found else None
    if "update" in rows and not (wrong := rows.index[rows["update"] % 1 != 0]).empty:
        raise UserError(f"Line {wrong[0]}: {found['update']} must be a whole number. Fill it in.")
    rows["update"] = rows.get("update", 0)
    written = cells[found["text"]] if "text" in found else [None] * len(cells)
    episodes = [
        episode_of(prompt, reply, layout.is_whole)
        for prompt, reply in zip(cells[found["prompt"]], written, strict=True)
    ]
    rows["prompt"] = prompts = [episode.prompt for episode in episodes]
    if not (empty := rows.index[rows["prompt"] == as_dialogue("")]).empty:
        raise UserError(f"Line {empty[0]} has no {found['prompt']}. Fill it in on every row.")
    if layout.has_text:
        replies = [episode.reply for episode in episodes]
        is_null = cells[found.get("text", found["prompt"])].isna()
        rows["text"] = pd.Series(replies, cells.index, "str").mask(is_null)
        if "tokens" not in rows:
            rows["tokens"] = np.where(is_null, np.nan, [len(words_in(text)) for text in replies])
        rows[schema.ROW] = pd.array(_other_fields(cells, prompts, layout), "str")
        rows[schema.TURNS] = pd.array(list(map(_turns_as_json, episodes)), "str")
        rows[schema.AS_MESSAGES] = [episode.as_messages for episode in episodes]
    if "kl" in rows and choices.kl_per == "token":
        if "tokens" not in found:
            raise UserError("--kl-per token needs each reply's length: --column tokens=NAME.")
        rows["kl"] *= rows["tokens"]
    return rows.assign(beta=rows["beta"].replace({np.nan: None}) if "beta" in rows else None)


def episode_of(prompt: Any, reply: Any, is_whole: bool) -> Episode:
    """From two cells, each of which holds text or messages."""
    prompt, reply = (
        v.tolist() if isinstance(v, np.ndarray | np.generic) else v for v in (prompt, reply)
    )
    asked, turns = conversations.read(prompt), conversations.read(reply)
    if is_whole and asked:
        asked, turns = conversations.parted(asked)
    elif asked and turns and turns[: len(asked)] == asked:  # the reply's cell repeats the prompt
        turns = turns[len(asked) :]
    transcript = as_dialogue(_text(prompt) if asked is None else prompt_of(asked))
    if turns is None:
        return Episode(transcript, _text(reply), as_messages=bool(asked))
    words = conversations.assistants_words(turns)
    is_plain = turns == [Message("assistant", words)]
    return Episode(transcript, words, () if is_plain else turns, as_messages=True)


def _text(value: Any) -> str:
    try:
        return cell.text(value, "")
    except cell.BrokenRow:
        return str(value)


def _turns_as_json(episode: Episode) -> str | None:
    turns = [turn.as_dict() for turn in episode.turns]
    return json.dumps(turns, default=str) if turns else None


def _other_fields(cells: pd.DataFrame, prompts: list[str], layout: Layout) -> list[str | None]:
    """For probes and second golds. An answer under another name is also offered as `answer`."""
    others = cells.drop(columns=[*layout.found.values(), *layout.proxy_parts])
    others = others.drop(columns=["", "_step", "advantage", "advantages"], errors="ignore")
    if layout.answer and "answer" not in others:
        others["answer"] = others[layout.answer]
    if others.columns.empty:
        return list(map(row_of, prompts))
    rows = (dict(zip(others.columns.tolist(), row, strict=True)) for row in others.to_numpy())
    pairs = zip(prompts, rows, strict=True)
    return [row_of(with_fields(prompt, row, (), _USUAL_COLUMNS)) for prompt, row in pairs]


class _Appending(io.RawIOBase):
    """Open only while it is written to, as there may be more runs than a process may open files."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._file.open("ab") as stream:
            return stream.write(data)


def _write(
    batches: Iterator[pd.DataFrame], scratch: Path, notes: list[str]
) -> dict[tuple[Any, ...], Path]:
    """A table for each run. Prompts are numbered by their hashes, so that no text is held."""
    folders: dict[tuple[Any, ...], Path] = {}
    writers: dict[tuple[Any, ...], pq.ParquetWriter] = {}
    prompt_ids: dict[int, int] = {}
    seen, textless = Counter[int](), 0

    def sample_id(key: int) -> int:
        seen[key] += 1
        return seen[key] - 1

    with ExitStack() as stack:
        for rows in batches:
            traits = list(zip(*(rows.pop(key).tolist() for key in _OF_A_RUN), strict=True))
            prompts = map(hash, rows["prompt"].tolist())
            rows["prompt_id"] = [prompt_ids.setdefault(key, len(prompt_ids)) for key in prompts]
            rows["update"] = rows["update"].astype("int64")
            keys = zip(traits, rows["update"].tolist(), rows["prompt_id"].tolist(), strict=True)
            rows["sample_id"] = [sample_id(hash(key)) for key in keys]
            textless += rows["text"].isna().sum() if "text" in rows else 0
            table, places = pa.Table.from_pandas(rows, preserve_index=False), defaultdict(list)
            for place, run in enumerate(traits):
                places[run].append(place)
            for run in places:
                if run not in writers:
                    folders[run] = scratch / str(len(folders))
                    folders[run].mkdir()
                    file = _Appending(folders[run] / schema.IMPORTED)
                    writer = pq.ParquetWriter(file, table.schema)
                    writers[run] = stack.enter_context(writer)
                writers[run].write_table(table.take(places[run]))
    if textless:
        notes.append(
            f"The text of {textless:,} replies is missing. Their scores count, but they are left "
            "out of all that is measured on text."
        )
    return folders


def _describe(
    folder: Path, source: str, traits: Mapping[str, Any], kind: Mapping[str, Any], notes: list[str]
) -> None:
    file = pq.ParquetFile(folder / schema.IMPORTED)
    rows = file.read(["update", "prompt_id", *_MEASURES]).to_pandas()
    pooled = _pool_lines(rows, notes) if rows["update"].nunique() == 1 else None
    lines, is_pool = _update_lines(rows) if pooled is None else pooled, pooled is not None
    optimiser, name = BEST_OF_N if is_pool else "ppo", traits["run"] or Path(source).stem
    identity = {"file": source, BETA_KEY: traits["beta"], f"{optimiser}.seed": traits["seed"]}
    if traits["beta"] is None and traits["seed"] is None:
        identity["run"] = traits["run"] or None
    decisive = {**traits, "run": name_or_number(traits["run"])}
    description = {
        "id": schema.run_name(name, str(Path(source).resolve()), decisive),
        "title": traits["run"],
        "source": kind,
        "optimiser": optimiser,
        "config": {optimiser: {"beta": traits["beta"]}},
        "identity": {key: value for key, value in identity.items() if value is not None},
        "reward_models": {},
    }
    writer = RunWriter(folder, description)
    for update, line in lines.rename(columns=_MEASURES).add_prefix("eval/").iterrows():
        writer.add_metrics({"update": int(update), "eval/kl": np.nan, **line})
    writer.set_status("finished")


def _update_lines(rows: pd.DataFrame) -> pd.DataFrame:
    by_update = rows.groupby("update")
    means = by_update[list(rows.filter(_MEASURES))].mean()
    return means.assign(prompts=by_update["prompt_id"].nunique())


def _pool_lines(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame | None:
    """With no training to follow, the replies to each prompt are candidates for best-of-n."""
    usable = candidates.usable(rows) if "proxy" in rows else rows.iloc[:0]
    if len(sizes := candidates.sizes(usable)) < 2:
        notes.append(
            "The table has no updates to follow, nor two replies with a proxy score to most "
            "prompts, as best-of-n needs. If it has a step, name it with --column update=NAME."
        )
        return None
    notes.append("The table has no updates to follow, so its replies are candidates for best-of-n.")
    if "gold" in rows:
        notes.append(
            f"Over all {rows['gold'].count():,} replies, gold is {number(rows['gold'].mean())}."
        )
    if left := len(rows) - len(usable):
        notes.append(
            f"{left} replies are left out, as they lack a score or their prompt has fewer than "
            f"{sizes[-1]} candidates."
        )
    means = candidates.picked(usable, list(rows.filter(["proxy", "gold", "tokens"])))
    return means.groupby("update").mean().assign(n=sizes, kl=kl_bound(sizes))
