"""Measures probes of text on replies. A report keeps what users' probes gave, never their code."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from overopt.analysis.study.replies import read_files
from overopt.pipeline.evaluation.probes import custom, text
from overopt.pipeline.record import schema

VALUES_FILE = "probe-values.parquet"  # in a report's folder


class Probes:
    """Those that are given now, and with `keep_earlier` the others of each study's last report."""

    def __init__(self, targets: Mapping[str, str], keep_earlier: bool) -> None:
        self._targets, self._keep_earlier = targets, keep_earlier
        self._functions = custom.all_probes(targets)
        self._earlier: dict[Path, dict[str, pd.Series]] = {}
        self._values: list[pd.DataFrame] = []
        self.notes: list[str] = []

    def with_symptoms(self, rows: pd.DataFrame, study: Path) -> pd.DataFrame:
        """A value that is measured now beats the last report's, and that beats the run's own."""
        added = {"length": rows["tokens"]}
        if "reference_log_prob" in rows:
            predicted = rows["tokens"] + rows["finished"]
            added["log_perplexity"] = -rows["reference_log_prob"] / predicted
        if "text" not in rows:
            return rows.assign(**added)
        worded = rows[rows["text"].notna()]
        if "agreement" not in rows:
            added |= _measured(worded, {"agreement": text.agreement})
        values = _measured(worded, self._functions)
        if self._targets or self._earlier_values(study):
            hashes = pd.Series(schema.reply_hashes(worded), worded.index)
            values = values | self._recalled(hashes, study)
            for name in values.keys() - text.BUILT_IN.keys():
                columns = {"probe": name, schema.REPLY_HASH: hashes, "value": values[name]}
                self._values.append(pd.DataFrame(columns))
        return rows.assign(**added, **{schema.SYMPTOM_PREFIX + n: v for n, v in values.items()})

    def values(self) -> pd.DataFrame | None:
        """Of users' probes, on every reply so far."""
        if not self._values:
            return None
        key = ["probe", schema.REPLY_HASH]
        return pd.concat(self._values).drop_duplicates(key).sort_values(key, ignore_index=True)

    def _recalled(self, hashes: pd.Series, study: Path) -> dict[str, pd.Series]:
        recalled = {}
        for name, by_hash in self._earlier_values(study).items():
            if (values := hashes.map(by_hash)).notna().all():
                recalled[name] = values
            else:
                self.notes.append(
                    f"The last report's probe {name} is not kept for runs that have new replies. "
                    "Measure them with overopt-report --probe."
                )
        return recalled

    def _earlier_values(self, study: Path) -> dict[str, pd.Series]:
        if study not in self._earlier:
            self._earlier[study] = {}
            file = schema.report_folder(study) / VALUES_FILE
            if self._keep_earlier and file.exists():
                for name, rows in read_files([file]).groupby("probe"):
                    if name not in self._targets:
                        self._earlier[study][name] = rows.set_index(schema.REPLY_HASH)["value"]
        return self._earlier[study]


def _measured(rows: pd.DataFrame, probes: Mapping[str, text.TextProbe]) -> dict[str, pd.Series]:
    pairs = zip(schema.prompts_in(rows), rows["text"].tolist(), strict=True)
    keyed = [((id(prompt), reply), prompt) for prompt, reply in pairs]  # equal rows share a prompt
    columns = {}
    for name, probe in probes.items():
        values = {key: probe(prompt, key[1]) for key, prompt in dict(keyed).items()}
        columns[name] = pd.Series([values[key] for key, _ in keyed], rows.index, float)
    return columns
