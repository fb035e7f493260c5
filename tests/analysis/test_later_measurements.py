"""Second golds and users' probes belong to a reply's text, and stay with it."""

import json

import pandas as pd
import pytest
from pytest import approx

from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study
from overopt.analysis.study.caveats import caveats
from overopt.pipeline.record import schema

pytestmark = pytest.mark.usefixtures("quick_charts")
RESCORE = "overopt.pipeline.commands.rescore"
CODE = """
def letters(completions, **_): return [len(reply) for reply in completions]
def rule(prompt, reply): return reply.count("policy")
def stops(prompt, reply): return reply.count(".")
"""


def responses(update):
    return {
        "prompt_id": [0, 0, 1, 1],
        "sample_id": [0, 1, 0, 1],
        "prompt": ["a", "a", "b", "b"],
        "text": ["No.", "Yes." * (2 + update), "So.", "Hm." * (3 + update)],
        "tokens": [1, 2, 1, 3],
        "proxy": [0.0, 1.0, 2.0, 3.0],
        "gold": [0.0, 1.0, 2.0, 4.0],
        "symptom_stops": [9.0] * 4,
    }


@pytest.fixture(autouse=True)
def code(tmp_path):
    (tmp_path / "own.py").write_text(CODE)


def test_a_second_gold_follows_the_text_and_not_its_place(write_run, main):
    run = write_run([0, 1, 2], responses=responses)
    assert main(RESCORE, "study", "size", "gold.function=own.py:letters") == 0
    before = load_study(["study"]).runs[0].curve["second_gold_size"]

    moved, other = (run / f"responses-00000{update}.parquet" for update in (1, 2))
    pd.DataFrame(responses(0)).assign(update=1, sample_id=[1, 0, 1, 0]).to_parquet(moved)
    pd.read_parquet(other).assign(text=["No.", "New.", "So.", "Newer."]).to_parquet(other)
    study = load_study(["study"])
    after = study.runs[0].curve["second_gold_size"]
    assert before[1] > 0.1 and after[:2].tolist() == approx([0, 0]) and after.isna()[2]
    assert "overopt-rescore again" in " ".join(caveats(study))
    write_report(study, write_run.study / "report")


@pytest.mark.slow
def test_a_probe_stays_through_rescore_and_leaves_a_report_without_it(main, replies_file, tmp_path):
    def exploits():
        (run,) = json.loads((tmp_path / "audit/summary.json").read_text())["runs"]
        return {exploit["name"]: exploit["explains"] for exploit in run["exploits"]}

    assert (
        main("overopt.analysis", replies_file(), "--out", "audit", "--probe", "rule=own.py:rule")
        == 0
    )
    first = exploits()
    assert main(RESCORE, "audit", "size", "gold.function=own.py:letters") == 0
    assert exploits() == approx(first) and first["rule"] > 1
    assert main("overopt.analysis", "audit") == 0
    assert "rule" not in exploits()
    late = ["--probe", "late=own.py:rule"]
    assert main(RESCORE, "audit", *late, "size", "gold.function=own.py:letters") == 0
    assert exploits() == approx({"late": first["rule"]})


@pytest.mark.slow
def test_a_probe_given_now_beats_every_stored_value(write_run, tmp_path):
    def stops(**probes):
        study = load_study([str(write_run.study)], probes=probes)
        write_report(study, schema.report_folder(write_run.study))
        return study.runs[0].curve["symptom_stops"][0]

    write_run([0, 1], responses=responses)
    target = f"{tmp_path / 'own.py'}:stops"
    assert stops(stops=target) == stops() == 7 / 4
    (tmp_path / "own.py").write_text("def stops(prompt, reply): return 5")
    assert stops(stops=target) == stops() == 5
    write_run([0, 1, 2], responses=responses)
    assert "probe stops is not kept" in " ".join(load_study([str(write_run.study)]).notes)
