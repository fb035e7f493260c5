import json
import shutil

import pandas as pd
import pytest
import torch

from overopt.analysis.questions import rounds
from overopt.analysis.sources.load import load_study
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.data.labeller import standardise
from overopt.pipeline.errors import UserError
from overopt.pipeline.launch import job
from overopt.pipeline.record import schema
from overopt.pipeline.stages import labels
from overopt.pipeline.stages.results import opened

CPU = torch.device("cpu")


@pytest.fixture
def planned(smoke, plan, tmp_path):
    shutil.copytree(smoke.study.parent / "store", tmp_path / "store")
    return lambda *keys: plan(f"output_dir={tmp_path}", "tracking.mode=disabled", *keys)


def gold_of(run):
    return pd.DataFrame(schema.read_metrics(run.folder))["eval/gold"].dropna().tolist()


def test_rounds_add_labels_on_the_last_policy_and_resume(planned, monkeypatch):
    keys, sampled = ("defence=relabel", "defence.relabel.pairs=64"), []
    draw = labels._draw_pairs

    def watched(task, prompts, policy, *rest):
        sampled.append(policy.stage.key)
        return draw(task, prompts, policy, *rest)

    monkeypatch.setattr(labels, "_draw_pairs", watched)
    job.run(planned(*keys, "defence.relabel.rounds=2"))
    job.run(three := planned(*keys))
    runs = [stage for stage in three.work if stage.kind == "optimise"]
    assert sampled == [run.key for run in runs[:2]] and three.is_done()

    pairs = [opened(run.inputs["labels"], CPU).comparisons() for run in runs]
    assert pairs[0] == pairs[2][: len(pairs[0])] and pairs[1] == pairs[2][: len(pairs[1])]
    assert len(pairs[0]) + 32 < len(pairs[1]) < len(pairs[2]) - 32
    data = opened(three.stages["data"], CPU)
    assert {pair.prompt for pair in pairs[2]} <= set(data.prompts())
    assert len({gold_of(run)[0] for run in runs}) == 1 < len({gold_of(run)[-1] for run in runs})
    job.run(plain := planned())
    assert gold_of(plain.last) == gold_of(runs[0])

    job.run(planned("labels.pairs=256"))
    found = rounds.answer(load_study([str(plain.config.study_dir)]))
    assert "minus one round of 256 labels" in found.findings[0][1] and found.charts
    assert [(r["round"], r["labels"]) for r in found.tables[0].rows] == [
        (1, 128), (2, 192), (3, 256), (1, 256),
    ]  # fmt: skip


def test_the_labeller_keeps_the_references_scale():
    later, usual = torch.tensor([30.0, 32.0]), torch.tensor([8.0, 10.0, 12.0])
    assert standardise(later, usual).tolist() == [10, 11]
    assert standardise(later, torch.ones(3)).tolist() == [0, 0]


def test_extra_pairs_reach_the_proxy_alone_and_never_from_held_out_prompts(planned, tmp_path):
    plain, file = planned("stage=labels"), tmp_path / "extra.jsonl"
    data = opened(plain.stages["data"], CPU)
    asked = [*data.prompts()[:2], data.prompts(held_out=True)[0]]
    rows = [{"prompt": as_written(p), "chosen": "It is Paris.", "rejected": "It"} for p in asked]
    file.write_text("\n".join(map(json.dumps, rows)))
    job.run(more := planned("stage=labels", f"labels.extra={file}"))
    assert next(kind for kind, key in plain.keys.items() if more.keys[kind] != key) == "labels"
    before, after = (opened(own.last, CPU) for own in (plain, more))
    assert after.comparisons()[:-2] == before.comparisons()
    assert [pair.prompt for pair in after.comparisons()[-2:]] == asked[:2]
    assert after.report["extra_dropped"] == {"prompt is held out": 1}
    file.write_text('{"a": 1}')
    with pytest.raises(UserError, match=r"labels\.extra"):
        job.run(planned(f"labels.extra={file}"))
