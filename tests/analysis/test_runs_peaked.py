import json

import numpy as np

from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study


def test_runs_that_all_peak_are_never_said_not_to_decline(write_run, quick_charts, tmp_path):
    for seed, end in enumerate((0.5, 0.4, -6.0)):  # too unlike for the test over seeds
        gold = [0, 0.8, 1, 0.9, 0.7, end]

        def responses(update, gold=gold):
            noise = np.random.default_rng(update).normal(0, 0.1, (2, 40))
            return {
                "prompt_id": np.arange(40) // 2, "sample_id": np.arange(40) % 2,
                "prompt": ["Why?"] * 40, "text": ["So."] * 40, "tokens": [2] * 40,
                "proxy": update + noise[0], "gold": gold[update] + noise[1],
            }  # fmt: skip

        write_run(gold, seed=seed, responses=responses)
    page, _ = write_report(load_study([str(write_run.study)]), tmp_path / "report")
    (group,) = json.loads((page.parent / "summary.json").read_text())["groups"]
    assert (group["peak_status"], group["runs_peaked"]) == ("no_decline", 3)
    text = page.read_text().replace("_", " ")
    assert "3 of 3 runs peaked" in text and "no decline" not in text and "no peak" not in text
