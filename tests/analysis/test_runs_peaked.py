import json

import numpy as np

from analysis.report import write_report
from analysis.sources.load import load_study
from analysis.statistics.fits import RL
from analysis.statistics.peaks import find_peak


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


def test_seeds_that_part_after_the_top_do_not_hide_the_rise():
    gold = np.array(
        [
            [0, 0.2, 0.45, 0.7, 0.6, -1.6, -1.8],
            [0, 0.25, 0.4, 0.75, -1.2, -1.5, -1.6],
            [0, 0.15, 0.5, 0.65, 0.1, -1.7, -2.0],
        ]
    )
    assert find_peak(RL, np.tile(np.arange(7.0) ** 2, (3, 1)), gold).status == "peak"
