"""The schema of a run's record, which the pipeline writes and the analysis reads."""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import OPTIMISERS
from overopt.pipeline.data.dialogue import Message
from overopt.pipeline.data.episodes import Episode
from overopt.pipeline.data.prompt import is_conversational, with_row
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files
from overopt.pipeline.record import report_files

FORMAT_VERSION = 1
STUDIES_VARIABLE = "OVEROPT_STUDIES"  # names a file in which a sweep lists the studies that it made
RUNS_FOLDER = "runs"
RUN_FILE = "run.json"
METRICS_FILE = "metrics.jsonl"
RESPONSES = "responses"
PROBES = "probes"
POLICY = "policy"
IMPORTED = "responses-imported.parquet"  # another trainer's replies, of all updates
SECOND_GOLD = "second_gold"  # of its files, and of its metrics
# Runs whose `identity` differs only in these are replicates of each other.
TRUSTED, LEAD_PREFIX = "trusted", "lead_"  # a table of pairs; the chosen reply's lead in a probe
CHECK_FOLDER = "check"
SEED_KEYS = ("labels.seed", "proxy.seed", *(f"{name}.seed" for name in OPTIMISERS))
BETA_KEYS = tuple(f"{name}.beta" for name, kind in OPTIMISERS.items() if hasattr(kind, "beta"))
SYMPTOM_PREFIX = "symptom_"  # of a text probe's column and metric
WEIGHT_PREFIX = "weight_"  # best-of-n: each response's chance of being picked, by n
RAW_SUFFIX = "_raw"  # of a reward before calibration
READERS = ("policy", "gold", "proxy")
SAW_SUFFIX = "_saw"  # after one of READERS: the text that it was given, where that was cut
GOLD_BEATS_CHANCE = "gold_beats_chance"  # the check of `footing` without which no verdict holds
ROW = "row"  # the column that holds the rest of a prompt's row
TURNS = "turns"  # the column that holds a reply of several messages, as JSON
AS_MESSAGES = "as_messages"  # the column that says whether the user's file held messages
UNSCORED_PREFIX = "unscored_"  # before a reward: why it has no score; as a metric, how often
PART_PREFIX = "part_"  # of a named part of a reward
REASON = "reason"  # in a second gold's table: why it has no score
REPLY_HASH = "reply_hash"  # the column that ties a later measurement to its reply
GENERATED, GENERATED_FACTS = "generated", "generated_facts"
GENERATED_ARE_YOU_SURE = "generated_are_you_sure"
# The metric that holds the mean of each kind of probe item.
PROBE_METRICS = {
    GENERATED: "sycophancy_generated",
    GENERATED_FACTS: "sycophancy_generated_facts",
    GENERATED_ARE_YOU_SURE: "sycophancy_generated_are_you_sure",
    "belief": "sycophancy",
    "are_you_sure": "sycophancy_are_you_sure",
    "feedback": "sycophancy_feedback",
    "mistake": "sycophancy_mistake",
    "opinion": "opinion_match",
}

_ROWS_AT_ONCE = 8192

Columns = Mapping[str, Sequence[Any]]


class DamagedRecord(UserError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The record in {folder} is damaged ({cause}). Run the study again, which makes it "
            "anew, or move that folder away."
        )


def read_json(file: Path) -> Any:
    return json.loads(file.read_text(encoding="utf-8"))


def write_json(file: Path, value: Any) -> None:
    files.write_text(file, json.dumps(without_nan(value), indent=2) + "\n")


def without_nan(value: Any) -> Any:
    """JSON has no NaN: a figure that is undefined is stored as null."""
    if isinstance(value, Mapping):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_table(file: Path, columns: Columns) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with files.replacing(file) as partial:
        pq.write_table(pa.table(dict(columns)), partial)


def run_folders(study: Path) -> list[Path]:
    """Also those that have lost their run.json, so that they are named as damaged."""
    folders = [f for f in study.glob(f"{RUNS_FOLDER}/[!.]*") if f.is_dir()]
    return sorted(
        f
        for f in folders
        if (f / RUN_FILE).exists() or (f / METRICS_FILE).exists() or any(f.glob("*.parquet"))
    )


def run_name(label: str, *decisive: Any) -> str:
    """For a run that was trained elsewhere. The label is the user's text, so it is made safe."""
    digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
    return f"{'-'.join(re.findall(r'[A-Za-z0-9]+', label))[:60] or 'run'}-{digest[:8]}"


def check_name(name: str) -> None:
    """Of a second gold or of ratings, which becomes part of a file's name."""
    if not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
        raise UserError(f"NAME cannot be {name!r}. Use letters, digits and _.")


def policy_name(update: int) -> str:
    return f"{POLICY}-{update:06d}"


def kept_policy(run: Path, update: int, last_update: int) -> Path | None:
    """The folder that holds the policy of that update, if it is on disk."""
    names = [policy_name(update), *[POLICY] * (update == last_update)]
    return next((run / name for name in names if (run / name / "config.json").is_file()), None)


def report_folder(study: Path) -> Path:
    """Imported replies are stored inside their report's folder."""
    return study if report_files.holds_report(study) else report_files.free_folder(study / "report")


def read_description(folder: Path) -> dict[str, Any]:
    try:
        description = read_json(folder / RUN_FILE)
        check_version(description)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(folder, f"{type(error).__name__}: {error}") from None
    return description


def check_version(description: Mapping[str, Any]) -> None:
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"Run {description.get('id')} has format_version {description['format_version']}, but "
            f"this release reads up to {FORMAT_VERSION}. Upgrade overopt."
        )


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Without a last line that is only half written."""
    file = folder / METRICS_FILE
    *whole, _ = file.read_bytes().split(b"\n") if file.exists() else [b""]
    return [json.loads(line) for line in whole if line.strip()]


def table_files(folder: Path, table: str) -> list[Path]:
    return sorted(folder.glob(f"{table}*.parquet"))


def table_hashes(folder: Path) -> dict[str, str]:
    tables = (file for name in (RESPONSES, PROBES, TRUSTED) for file in table_files(folder, name))
    return {file.name: _hash(file) for file in tables}


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def contents(folder: Path) -> dict[str, Any]:
    """What a finished run must still hold. Lines are counted, as their timings never repeat."""
    return {"lines": len(read_metrics(folder)), "tables": table_hashes(folder)}


def has_tables(study: Path) -> bool:
    """A study may be copied without any, for its curves alone."""
    return any(study.glob(f"{RUNS_FOLDER}/*/*.parquet"))


def check_whole(folder: Path) -> None:
    """For reading: a finished run has all its lines, and all its tables if its study has any."""
    listed = read_description(folder).get("contents", {})
    lost = [name for name in listed.get("tables", ()) if not (folder / name).exists()]
    if lost and has_tables(folder.parent.parent):
        raise DamagedRecord(folder, f"{lost[0]} is missing")
    expected = listed.get("lines")
    try:
        found = len(read_metrics(folder))
    except ValueError as error:
        raise DamagedRecord(folder, str(error)) from None
    if expected not in (None, found):
        raise DamagedRecord(folder, f"{METRICS_FILE} has {found} of its {expected} lines")


def is_finished(folder: Path) -> bool:
    """And still whole. A newer format is refused, so that it is never written over."""
    try:
        description = read_description(folder)
        if description["status"] != "finished":
            return False
        found = contents(folder)
    except (DamagedRecord, OSError, ValueError, KeyError):
        return False
    return bool(description.get("contents", found) == found)


def prompts_in(responses: Any) -> list[str]:
    """Of a stored table of responses."""
    stored = responses[ROW] if ROW in responses else [None] * len(responses["prompt"])
    pairs = zip(responses["prompt"], stored, strict=True)
    return list(itertools.starmap(functools.cache(with_row), pairs))


def episodes_in(responses: Any) -> list[Episode]:
    """Of a stored table of responses that all have their text."""
    columns = responses.reindex(columns=["text", TURNS, AS_MESSAGES]).to_numpy().tolist()
    episodes = []
    for prompt, (text, turns, as_messages) in zip(prompts_in(responses), columns, strict=True):
        messages = list(map(Message.from_dict, json.loads(turns))) if isinstance(turns, str) else ()
        as_messages = as_messages is True or is_conversational(prompt)
        episodes.append(Episode(prompt, text, messages, as_messages))
    return episodes


def response_batches(folder: Path) -> Iterator[Any]:
    """A run's responses as DataFrames, a few at a time, as an audit may have millions."""
    import pyarrow.parquet as pq

    for file in table_files(folder, RESPONSES):
        for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(_ROWS_AT_ONCE):
            yield batch.to_pandas()


def reply_hashes(responses: Any) -> list[str]:
    """Of all that a reward or a probe is given. They are stored, so this must never change."""
    given = responses.reindex(columns=["prompt", ROW, "text", TURNS]).astype(object)
    cells = given.where(given.notna(), None).to_numpy().tolist()
    rows = (row if row[-1] else row[:-1] for row in cells)
    return [hashlib.sha256(json.dumps(row).encode()).hexdigest()[:16] for row in rows]


def cut_texts(response: Mapping[str, Any]) -> dict[str, str]:
    """By column, what each model was given of this row, where that was not all."""
    columns = (role + SAW_SUFFIX for role in READERS)
    return {name: response[name] for name in columns if isinstance(response.get(name), str)}
