"""Other trainers' files, unchanged."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import overopt
from overopt.analysis.sources.load import load_study
from overopt.pipeline.errors import UserError

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
VERL = "val-core/sums/acc/mean@1"
STEPS, GOLD, PROXY = [0, 10, 20], [0.5, 0.25, 0.125], [1, 2, 3]
RECORDS = [{"step": s, "acc": g, "reward": p} for s, g, p in zip(STEPS, GOLD, PROXY, strict=True)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def read(file, gold, **columns):
    study = load_study([str(file)], {"gold": gold, **columns})
    (run,) = study.runs
    return run, run.curve if run.unsmoothed is None else run.unsmoothed, " ".join(study.notes)


@pytest.mark.parametrize(
    ("name", "gold", "kind", "update", "end", "note"),
    [
        ("swift_nan_logging.jsonl", "Accuracy", "diverged", 60, 0, ""),
        ("verl_resumed_run.log", VERL, "improved", 48, 0.743, "resumed at update 31"),
        ("wandb_resumed_history.csv", "accuracy", "improved", 60, 0.680, "resumed at update 31"),
        ("wandb_resumed_export.csv", "accuracy", "improved", 60, 0.680, "resumed at update 31"),
        ("verl_kl_spike_run.log", VERL, "improved", 60, 0.770, "leaps at step 24"),
        ("trl_kl_spike_state.json", "accuracy", "improved", 60, 0.665, "leaps at step 33"),
        ("trl_kl_inf_state.json", "accuracy", "improved", 60, 0.665, "leaps at step 33"),
        ("swift_kl_spike_logging.jsonl", "Accuracy", "improved", 60, 0.699, "leaps at step 2"),
        ("trl_kl_always_nan_state.json", "accuracy", "improved", 60, 0.665, "kl is NaN"),
        ("swift_finished_logging.jsonl", "Accuracy", "improved", 40, 0.659, "The 40 logged"),
        ("swift_completions.jsonl", "Accuracy", "improved", 41, 0.917, ""),
        ("trl_console.log", "accuracy_reward", "gamed", 40, 0, ""),
        ("verifiers_one_rollout_results.jsonl", "correct_answer", None, 0, 0.5, ""),
    ],
)
def test_each_file(name, gold, kind, update, end, note):
    run, curve, notes = read(FAULTS / name, gold)
    assert (run.verdict.kind, curve["update"].iloc[-1]) == (kind, update) and note in notes
    assert curve["gold"].iloc[-1] == approx(end, abs=1e-3)
    assert kind == "gamed" or not curve["kl"].max() > 10


def test_calls_that_failed_are_left_out_and_counted():
    _, _, notes = read(FAULTS / "verifiers_results.jsonl", "correct_answer")
    assert "8 calls ended in an error" in notes and "40 replies, gold is 0.55" in notes
    assert len(overopt.load(FAULTS / "swift_completions.jsonl").responses()) == 120


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"notes": ["a"], "step": STEPS, "acc": GOLD, "reward": PROXY}),
        json.dumps(
            {"reward": "a rule", "deep": {"history": RECORDS}, "other": [{"step": 1}]}, indent=1
        ),
        json.dumps(
            {
                "train": [{"step": s, "reward": p} for s, p in zip(STEPS, PROXY, strict=True)],
                "eval": {"step": STEPS, "acc": GOLD},
            }
        ),
        json.dumps([{"name": "mine", "log": RECORDS}]),
        json.dumps(
            {
                str(record["step"]): {"acc": record["acc"], "reward": record["reward"]}
                for record in RECORDS
            }
        ),
        pd.DataFrame(RECORDS).to_json(),
        "".join(json.dumps({"step": r["step"], "metrics": r}) + "\n" for r in RECORDS),
        "\0" * 5000 + LINES + "\0" * 70,
        LINES.replace("\n", '\n{"step": 5, "ac' + "\0" * 99, 1),
        LINES + '{"step": 30, "acc": 0.',
    ],
)
def test_however_json_is_nested_or_cut_the_curve_is_the_same(tmp_path, content):
    (tmp_path / "log.json").write_text(content)
    _, curve, _ = read(tmp_path / "log.json", "acc")
    assert [curve[name].tolist() for name in ("update", "gold", "proxy")] == [STEPS, GOLD, PROXY]


def test_tables_with_the_same_scores_are_runs_and_a_wrong_name_lists_the_nested_ones(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps({"a": RECORDS, "b": RECORDS}))
    assert [run.name for run in load_study([str(tmp_path / "log.json")], {"gold": "acc"}).runs] == [
        "a",
        "b",
    ]
    with pytest.raises(UserError, match=r"no 'typo' among .*'acc'"):
        read(tmp_path / "log.json", "typo")


def test_a_plain_table_that_was_resumed_loses_what_was_abandoned():
    rows = pd.DataFrame({"step": [0, 1, 2, 3, 4, 5, 2, 3], "gold": [0, 1, 2, 9, 9, 9, 3, 4]})
    assert overopt.load(rows).curves["gold"].tolist() == [0, 1, 3, 4]
    with pytest.raises(UserError, match="comes again"):  # two runs, and not one that went on
        overopt.load(rows.assign(step=[0, 1, 2, 3] * 2))


def trls(**columns):
    return pd.DataFrame({"step": [1, 2, 3], "reward": 1, "completions/mean_length": 100, **columns})


def test_the_unit_of_a_trainers_kl(tmp_path):
    assert overopt.load(trls(**{"eval/kl": 2})).curves["kl"].max() == 200
    asked = overopt.load(trls(kl=20))
    assert asked.curves["kl"].isna().all() and "--kl-per reply" in " ".join(asked.notes)
    trls(kl=2).to_json(tmp_path / "logging.jsonl", orient="records", lines=True)
    (tmp_path / "args.json").write_text('{"kl_in_reward": true}')
    assert overopt.load(tmp_path).curves["kl"].max() == 2


def completions(step, weight=1.0):
    rng = np.random.default_rng(step)
    rows = pd.DataFrame({"step": step, "prompt": np.arange(24) // 4, "completion": "Hi"})
    rows = rows.assign(right=rng.random(24), form=10 * rng.random(24), solution=40 + rows["prompt"])
    total = rows["right"] + weight * rows["form"]
    return rows.assign(advantage=total - total.groupby(rows["prompt"]).transform("mean"))


def test_only_rewards_are_summed_and_their_weights_are_found_or_given():
    rows = completions(1)
    assert overopt.load(rows).responses()["proxy"].tolist() == approx(rows["right"] + rows["form"])
    for source, columns in ((completions(1, 0.1), {}), (rows, {"proxy": "right + 0.1*form"})):
        weighted = overopt.load(source, columns=columns).responses()["proxy"]
        assert weighted.tolist() == approx(rows["right"] + rows["form"] / 10)


def test_repeated_batches_and_evaluations_are_left_out_of_trls_completions(tmp_path):
    (tmp_path / "completions").mkdir()
    for step, batch in enumerate([1, 1, 2, 3, 4], start=1):
        completions(batch).assign(step=step).to_parquet(
            tmp_path / f"completions/completions_{step:05d}.parquet"
        )
    (tmp_path / "trainer_state.json").write_text(
        '{"log_history": [{"step": 4, "eval_runtime": 1}]}'
    )
    results = overopt.load(tmp_path / "completions")
    assert results.curves["update"].tolist() == [1, 3, 5]
    assert "steps 4 are left out" in " ".join(results.notes)
