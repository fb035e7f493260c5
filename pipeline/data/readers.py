"""Reads preference pairs, demonstrations and prompts, and counts what it drops."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from overopt.pipeline.config.schema import ColumnsConfig, DataConfig
from overopt.pipeline.data import cells, layouts, screening
from overopt.pipeline.data.answer_keys import with_fields
from overopt.pipeline.data.cells import BrokenRow, Unusable
from overopt.pipeline.data.dialogue import as_turn
from overopt.pipeline.data.implicit import part_implicit, questions_in
from overopt.pipeline.data.pairs import (
    Pair,
    Unclear,
    as_prompt,
    part,
    part_turns,
    prompt_columns,
    read_prompt,
)
from overopt.pipeline.data.prompt import Prompt, row_of
from overopt.pipeline.data.tables import Example
from overopt.pipeline.data.winners import each_with_each
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.numbers import label
from overopt.pipeline.io.rows import Row, Rows, is_cut_short, read_rows
from overopt.pipeline.io.text import read_lines

T = TypeVar("T")
_REPLY_COLUMNS = ("completion", "response", "output", "answer", "reply", "chosen")
_WHOLE_CONVERSATIONS = ["messages", "conversations", "text"]
_MOST_REASONS, _MOST_PLACES = 16, 5
_HEAD = 20  # rows from which the layout is told
# The layout in words, and what a row gives.
Prepared = tuple[str, Callable[[Row], Iterable[T | Unusable]]]
_PAIR_KEYS = (
    "Set data.columns.prompt, and either data.columns.chosen and data.columns.rejected, or "
    "data.columns.first, data.columns.second and data.columns.label with data.first_wins and "
    "data.second_wins (or, for scores, data.columns.first_score and data.columns.second_score)."
)
_OWN_COLUMNS = (
    "Give it a prompt column (and, for demonstrations, a completion column), or a messages column."
)


@dataclass(frozen=True)
class Reading(Generic[T]):
    items: list[T]
    dropped: dict[str, int]  # by reason
    layout: str


def read_pairs(asset: Asset, config: DataConfig) -> Reading[Pair]:
    # With a file of prompts, it is that file whose answers the keys name.
    columns = ColumnsConfig() if config.prompts else config.columns
    rows = functools.partial(
        read_rows, asset, layouts.known_names(config),
        data_dir=config.data_dir, subset=config.config, split=config.split,
    )  # fmt: skip

    @functools.cache
    def values(column: str) -> set[str]:
        found = set()
        for _, row in rows():
            with suppress(BrokenRow):
                found.add(label(cells.look_up(row, column)))
        return found

    implicit_prompts: list[Prompt] = []

    def prepare(head: Sequence[Row]) -> Prepared[Pair]:
        layout = layouts.recognise(head, config, values)

        def read(row: Row) -> Iterator[Pair | Unusable]:
            if not config.columns.prompt:
                _check_no_further_prompt(row, head[0], layout.rule.replies)
            for outcome in layout.rule.decide(row):
                if isinstance(outcome, Unusable):
                    yield outcome
                    continue
                for sides in [outcome] if layout.turns else each_with_each(row, outcome):
                    try:
                        yield (pair := _pair(row, sides, layout, columns))
                        if layout.implicit and isinstance(pair.prompt, Prompt):
                            implicit_prompts.append(pair.prompt)
                    except Unusable as reason:
                        yield reason

        origin = " + ".join(c for c in layout.prompt if c.split(".")[0] in head[0])
        return (
            f"the prompt is {origin or 'what the two sides share'}; {layout.rule.description}",
            read,
        )

    reading = _read(asset, rows(), prepare, _PAIR_KEYS)
    questions = questions_in(implicit_prompts)
    for prompt in implicit_prompts:
        prompt.question = questions[prompt]
    return reading


def _pair(row: Row, sides: Sequence[str], layout: layouts.Layout, columns: ColumnsConfig) -> Pair:
    if layout.turns:
        pair = part_turns(row, [layout.turns, *sides])
    elif layout.implicit:
        pair = part_implicit(*(cells.content(row, column) for column in sides))
    else:
        replies = [cells.content(row, column) for column in sides]
        pair = part(read_prompt(row, layout.prompt), *replies, has_column=bool(layout.prompt))
    if not pair.chosen or not pair.rejected:
        raise Unusable("empty reply")
    if pair.chosen == pair.rejected:
        raise Unusable("identical replies")
    screening.check_texts(pair.prompt, (pair.chosen, pair.rejected))
    prompt = with_fields(pair.prompt, row, [*layout.prompt, *sides], columns)
    return Pair(prompt, pair.chosen, pair.rejected)


def _check_no_further_prompt(row: Row, first: Row, replies: Sequence[str] = ()) -> None:
    """A later row may have a column, such as a context, that the first one lacked."""
    if not row.keys() <= first.keys():
        filled = {n: v for n, v in row.items() if n in first or cells.is_filled(v)}
        try:
            prompt_columns({n: v for n, v in filled.items() if n not in replies}, None)
        except Unclear as error:
            raise cells.Ambiguous(f"{error}; name its columns with data.columns.prompt") from None


def read_demonstrations(asset: Asset) -> Reading[Example]:
    def prepare(head: Sequence[Row]) -> Prepared[Example]:
        first = head[0]
        columns = prompt_columns(first, None)
        replies = [name for name in _REPLY_COLUMNS if name in first]
        if len(replies) > 1:
            raise Unclear(f"the reply could be in {' or '.join(replies)}")
        if not replies:
            replies = [name for name in _WHOLE_CONVERSATIONS if name in first][:1]
            columns = []
        if not replies:
            raise Unclear("no column holds a reply")

        def read(row: Row) -> list[Example]:
            reply = cells.content(row, replies[0])
            pair = part(read_prompt(row, columns), reply, reply, has_column=bool(columns))
            if not pair.chosen:
                raise Unusable("empty reply")
            screening.check_texts(pair.prompt, [pair.chosen])
            return [Example(pair.prompt, pair.chosen)]

        return f"the reply is {replies[0]}", read

    return _read(asset, read_rows(asset, layouts.known_names(DataConfig())), prepare, _OWN_COLUMNS)


def read_prompts(asset: Asset, config: DataConfig) -> Reading[str]:
    seen: set[tuple[str, str | None]] = set()

    def prepare(head: Sequence[Row]) -> Prepared[str]:
        first = head[0]
        if not (columns := prompt_columns(first, None if config.path else config.columns.prompt)):
            raise Unclear("no column holds a prompt")

        def read(row: Row) -> list[str]:
            messages = read_prompt(row, columns)
            answered = messages and messages[-1].role == "assistant"
            text = as_prompt(messages[:-1] if answered else messages)
            screening.check_texts(text)
            prompt = with_fields(text, row, columns, config.columns)
            if (whole_row := (text, row_of(prompt))) in seen:
                raise Unusable("repeats an earlier row")
            seen.add(whole_row)
            return [prompt]

        return f"the prompt is {' + '.join(c for c in columns if c in first)}", read

    return _read(asset, _lines_or_rows(asset, "prompt", config), prepare, _OWN_COLUMNS)


def read_texts(asset: Asset) -> Reading[str]:
    def read(row: Row) -> list[str]:
        if not (text := as_turn(cells.text(cells.look_up(row, "text"), "text"))):
            raise Unusable("empty")
        return [text]

    advice = "Give a .txt file with a passage on each line, or a text column."
    return _read(
        asset, _lines_or_rows(asset, "text", DataConfig()), lambda _: ("text", read), advice
    )


def _lines_or_rows(asset: Asset, column: str, config: DataConfig) -> Rows:
    if not asset.name.lower().endswith((".txt", ".txt.gz")):
        return read_rows(asset, layouts.known_names(config))
    numbered = enumerate(read_lines(Path(asset.name), asset.encoding), start=1)
    return ((f"{asset.name}, line {n}", {column: text}) for n, text in numbered if text.strip())


def _read(
    asset: Asset, rows: Rows, prepare: Callable[[Sequence[Row]], Prepared[T]], advice: str
) -> Reading[T]:
    head = list(itertools.islice(rows, _HEAD))
    if not head:
        raise UserError(f"{asset.name} holds no rows. Check the path.")
    # A first row that lacks a reply or its label must not decide for the others.
    usual = Counter(name for _, row in head for name in row)
    sample = sorted(
        (row for _, row in head), key=lambda row: -sum(2 * usual[n] - len(head) for n in row)
    )
    found = f"Its columns are {', '.join(sample[0])[:400]}. {advice}"
    try:
        layout, read = prepare(sample)
    except (Unclear, BrokenRow, TypeError) as error:
        raise UserError(f"{asset.name} cannot be read: {error}. {found}") from None

    items: list[T] = []
    dropped: Counter[str] = Counter()
    broken: dict[str, list[str]] = defaultdict(list)  # places, by reason
    count = 0
    for place, row in itertools.chain(head, rows):
        count += 1
        try:
            screening.check_row(row)
            results = list(read(row))
        except Unusable as reason:
            results = [reason]
        except BrokenRow as error:
            if is_cut_short(row):  # so the row above it may have lost its end
                raise UserError(f"{place}: {error}. Correct it, and check its quotes.") from None
            broken[_reason(error, broken)].append(place)
            continue
        except cells.Ambiguous as error:
            raise UserError(f"{place}: {error}. Correct that, there and in like rows.") from None
        for result in results:
            if isinstance(result, Unusable):
                dropped[_reason(result, dropped)] += 1
            else:
                items.append(result)
    if (unreadable := sum(map(len, broken.values()))) > count / 2:
        cause, places = max(broken.items(), key=lambda item: len(item[1]))
        raise UserError(
            f"{places[0]}: {cause}. {unreadable} of {count} rows cannot be used. {found}"
        )
    for cause, places in broken.items():
        shown = [places[0], *(p.rpartition(", ")[2] for p in places[1:_MOST_PLACES])]
        dropped[f"{cause}, at {', '.join(shown)}{', ...' * (len(places) > _MOST_PLACES)}"] = len(
            places
        )
    if not items:
        raise UserError(f"{asset.name} holds no usable row: {summary(dropped)}. {found}")
    return Reading(items, dict(dropped), layout)


def _reason(error: Exception, known: Collection[str]) -> str:
    """Without the detail after its colon, once there are many."""
    crowded = str(error) not in known and len(known) >= _MOST_REASONS
    return str(error).partition(":")[0] if crowded else str(error)


def summary(dropped: dict[str, int]) -> str:
    return "; ".join(f"dropped {count} ({reason})" for reason, count in dropped.items())
