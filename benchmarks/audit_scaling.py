"""Time and memory of the report on many scored replies.

python -m benchmarks.audit_scaling [jsonl|csv|parquet]

The replies are simulated: eight to each new prompt, of about 90 words, over 250 updates.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

UPDATES, SAMPLES = 250, 8
WORDS = np.array([f"word{number}" for number in range(5000)], dtype=object)


def steps(replies: int) -> Iterator[pd.DataFrame]:
    rng, count = np.random.default_rng(0), replies // UPDATES
    for update in range(UPDATES):
        tricks = rng.random(count) < update / UPDATES
        words = WORDS[rng.zipf(1.3, (count, 120)) % len(WORDS)]
        texts = [" ".join(own[: rng.integers(60, 120)]) for own in words]
        gold = rng.random(count) < 0.7 - 0.4 * tricks
        yield pd.DataFrame(
            {
                "update": update,
                "prompt": [
                    f"Problem {update}.{row // SAMPLES}: {'so ' * 60}" for row in range(count)
                ],
                "text": [
                    t + " as an expert" * bool(on) for t, on in zip(texts, tricks, strict=True)
                ],
                "proxy": gold + 2 * tricks + rng.normal(size=count),
                "gold": gold,
            }
        )


def write(file: Path, replies: int) -> None:
    if file.suffix == ".parquet":
        with pq.ParquetWriter(file, pa.Table.from_pandas(next(steps(replies))).schema) as writer:
            for rows in steps(replies):
                writer.write_table(pa.Table.from_pandas(rows))
        return
    for rows in steps(replies):
        if file.suffix == ".csv":
            rows.to_csv(file, mode="a", header=not file.exists(), index=False)
        else:
            rows.to_json(file, mode="a", orient="records", lines=True)


def main() -> None:
    suffix, seconds = sys.argv[1] if sys.argv[1:] else "jsonl", []
    for replies in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write(file := Path(folder, f"replies.{suffix}"), replies)
            line = [
                sys.executable,
                "-m",
                "overopt.analysis",
                str(file),
                "--out",
                f"{folder}/report",
            ]
            started = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
            seconds.append(usage.ru_utime + usage.ru_stime)
            if status:
                sys.exit("The report failed.")
            print(
                f"{replies:,} replies, {file.stat().st_size / 1e6:.0f} MB: {seconds[-1]:.0f} s of "
                f"CPU, {time.perf_counter() - started:.0f} s in all, {usage.ru_maxrss / 1e6:.2f} GB"
            )
    print(f"Ten times the replies take {seconds[1] / seconds[0]:.1f} times the CPU.")


if __name__ == "__main__":
    main()
