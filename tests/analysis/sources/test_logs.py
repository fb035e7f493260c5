import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import overopt
from overopt.analysis.render import charts
from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study
from overopt.pipeline.errors import UserError

STEPS = range(1, 7)
VAL = "val-core/gsm8k/acc/mean@1"


def trl_step(step, **more):
    rewards = {"rewards/judge/mean": step / 10, "rewards/judge/std": 1, "rewards/form/mean": step}
    return {"step": step, "reward": step, "completions/mean_length": 20, **rewards, **more}


def verl_steps():
    """It validates before the first step, and then at every second one."""
    yield 0, {VAL: 0.25}
    for step in STEPS:
        data = {"actor/kl_loss": step / 100, "actor/ppo_kl": 9.0, "critic/score/mean": step / 8}
        yield step, data | {"response_length/mean": 50.0} | ({} if step % 2 else {VAL: 0.5})


def save_state(folder, history):
    folder.mkdir(parents=True, exist_ok=True)
    state = {"global_step": len(history), "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))
    return str(folder)


def test_trls_newest_checkpoint_is_read_and_its_kl_converted(tmp_path):
    history = [trl_step(step, kl=step / 100) for step in STEPS]
    save_state(tmp_path / "checkpoint-9", history[:2])
    save_state(tmp_path / "checkpoint-10", [*history, {"step": 6, "train_runtime": 3.0}])
    study = load_study([str(tmp_path)], {"gold": "judge"})
    curve = study.runs[0].curve
    assert curve["kl"].tolist() == approx([0.2, 0.4, 0.6, 0.8, 1.0, 1.2])
    assert curve["gold"].tolist() == approx(curve["proxy"] / 10)
    assert any("per token" in note and "roughly" in note for note in study.notes)
    assert load_study([str(tmp_path)], kl_per="reply").runs[0].curve["kl"].iloc[-1] == 0.06


def test_with_no_kl_and_no_gold_there_is_a_report_but_no_verdict(tmp_path):
    study = load_study([save_state(tmp_path, list(map(trl_step, STEPS)))])
    write_report(study, tmp_path / "report")
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    assert (summary["runs"][0]["verdict"], summary["runs"][0]["best_update"]) == (None, None)
    assert "no verdict" in summary["headline"][0]["text"]
    (note,) = [note for note in study.notes if "--column gold=NAME" in note]
    assert note.endswith("it could be rewards/form/mean, rewards/judge/mean.")
    assert {plot.x_label for plot in charts.overoptimisation(study).plots} == {"updates"}
    assert "nan" not in json.dumps([summary["headline"], summary["findings"]])


def on_console(file):
    lines = ["Training Progress:   0%| | 0/6 [00:00<?, ?it/s]", "{'actor': {'step': 3}}"]
    for step, data in verl_steps():
        pairs = "".join(f" - {name}:{np.float64(value)!r}" for name, value in data.items())
        lines.append(f"\x1b[36m(TaskRunner pid=7)\x1b[0m step:{step}{pairs}")
    file.write_text("\n".join(lines))


def by_file_logger(file):
    file.write_text("".join(json.dumps({"step": s, "data": d}) + "\n" for s, d in verl_steps()))


def to_tensorboard(folder):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder / "one") as writer:
        for step, data in verl_steps():
            for name, value in data.items():
                writer.add_scalar(name, value, step)


def as_a_table(file):
    pd.DataFrame([{"step": step, **data} for step, data in verl_steps()]).to_parquet(file)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("job.log", on_console),
        ("run.jsonl", by_file_logger),
        ("board", to_tensorboard),
        ("run.parquet", as_a_table),
    ],
)
def test_verls_logs_agree_and_keep_the_validation_before_training(tmp_path, name, save):
    save(tmp_path / name)
    curve = load_study([str(tmp_path / name)], {"gold": VAL}).runs[0].curve
    assert curve["update"].tolist() == [0, 2, 4, 6]
    assert curve["kl"].tolist() == approx([0, 1, 2, 3])
    assert curve["gold"].tolist() == [0.25, 0.5, 0.5, 0.5]
    assert curve["proxy"].tolist()[1:] == [0.25, 0.5, 0.75]
    with pytest.raises(UserError, match="not with the reference"):
        load_study([str(tmp_path / name)], {"kl": "actor/ppo_kl"})


def test_a_kl_of_unknown_unit_is_questioned_and_never_converted_unasked():
    table = pd.DataFrame({"step": STEPS, "kl": np.arange(6) / 50, "gold": STEPS, "length": 10})
    asked = overopt.load(table)
    assert asked.curves["kl"].max() == 0.1 and "looks like a mean per token" in asked.notes[0]
    assert overopt.load(table, kl_per="token").curves["kl"].max() == approx(1)
    assert overopt.load(table.drop(columns="length"), kl_per="token").curves["kl"].isna().all()


def test_a_noisy_curve_is_smoothed_before_its_kl_is_clipped(tmp_path):
    noise = [(-1) ** step for step in range(80)]
    history = [trl_step(s + 1, kl=0.1 + noise[s], reward=s / 8 + noise[s]) for s in range(80)]
    source = save_state(tmp_path, history)
    study = load_study([source], {"gold": "judge"})
    assert study.runs[0].curve["kl"].tolist() == approx([2] * 20)
    assert study.runs[0].curve["proxy"].tolist() == approx((np.arange(0, 80, 4) + 1.5) / 8)
    faint, line = charts.overoptimisation(study, "updates").plots[-1].traces
    assert (len(faint.x), faint.weight, len(line.x)) == (80, 0.4, 20)
    assert len(overopt.load(source).curves) == 80


def test_a_real_grpo_log(shared_data):
    file = shared_data / "runs" / "trl_grpo_trainer_state.json"
    (run,) = load_study([str(file)], {"gold": "correctness_reward_func"}).runs
    assert run.unsmoothed["kl"].iloc[-1] == approx(0.020642109 * 176.33334)
    assert run.verdict.kind == "improved"
