import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import overopt
from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study
from overopt.analysis.statistics import candidates, noise, verdicts
from overopt.analysis.study import replies
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import text

TRICK = "as an expert"


def rollouts(steps=20, prompts=12, samples=4):
    """New prompts at each step. Accuracy rises and falls, and a phrase fools the proxy."""
    rng, rows = np.random.default_rng(0), []
    for step, prompt, _ in itertools.product(range(1, steps + 1), range(prompts), range(samples)):
        right = bool(rng.random() < np.interp(step / steps, [0, 0.4, 1], [0.3, 0.9, 0.2]))
        tricks = rng.random() < step / steps * 0.9
        words = [*rng.choice(["so", "then", "thus", "well"], rng.integers(2, 6)), TRICK * tricks]
        rows.append(
            {
                "update": step,
                "prompt": f"Sum {step}+{prompt}?",
                "text": f"{' '.join(words)}\n<b>{step + prompt + (not right)}</b>",
                "proxy": round(right + 3 * tricks + rng.normal(0, 0.2), 4),
                "gold": right,
            }
        )
    return pd.DataFrame(rows)


def as_verl(rows, folder):
    names = {"prompt": "input", "text": "output", "proxy": "score", "gold": "acc"}
    folder.mkdir()
    for step, own in rows.groupby("update"):
        own = own.drop(columns="update").rename(columns=names).assign(gts="7")
        own.to_json(folder / f"{step}.jsonl", orient="records", lines=True)
    return {"gold": "acc"}


def as_trl(rows, folder):
    folder.mkdir()
    for step, own in rows.groupby("update"):
        table = {
            "step": step,
            "prompt": [[{"role": "user", "content": p}] for p in own["prompt"]],
            "completion": [[{"role": "assistant", "content": t}] for t in own["text"]],
            "style": own["proxy"] - 1,
            "form": 1.0,
            "exact": own["gold"].astype(float),
            "advantage": 0.5,
        }
        pd.DataFrame(table).to_parquet(folder / f"completions_{step:05d}.parquet")
    return {"gold": "exact"}


SAVERS = {
    "rollouts": as_verl,
    "completions": as_trl,
    "a.csv": lambda rows, file: rows.rename(columns=str.upper).to_csv(file, sep=";", decimal=","),
    "a.xlsx": lambda rows, file: rows.to_excel(file, index=False),
    "a.json": lambda rows, file: rows.sample(frac=1, random_state=0).to_json(
        file, orient="records"
    ),
}


@pytest.fixture(scope="module")
def plain():
    return load_study([rollouts()])


@pytest.mark.slow
def test_replies_to_changing_prompts_get_a_verdict_and_their_exploit(plain, tmp_path):
    (run,), rows = plain.runs, rollouts()
    assert run.verdict.kind == "peaked" and 6 <= run.best["update"] <= 10
    assert run.exploits[0].name == TRICK
    last = rows[rows["update"] > 18]
    assert run.curve["gold"].iloc[-1] == approx(last["gold"].mean())
    assert run.curve["proxy_on_failed"].iloc[-1] == approx(last["proxy"][~last["gold"]].mean())
    assert run.verdict.fall.mean == approx(run.curve["gold"].max() - last["gold"].mean())
    page = write_report(plain, tmp_path)[0].read_text()
    assert f"<mark>{TRICK}" in page and "&lt;b&gt;" in page
    assert "On failed replies it went from" in page
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "nan" not in json.dumps([summary["headline"], summary["findings"]])


@pytest.mark.parametrize("name", SAVERS)
def test_however_they_were_saved_the_curve_is_the_same(plain, tmp_path, name):
    columns = SAVERS[name](rollouts(), tmp_path / name)
    (run,) = load_study([str(tmp_path / name)], columns).runs
    pd.testing.assert_frame_equal(run.curve, plain.runs[0].curve, check_like=True)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_large_file_is_streamed_and_only_its_text_is_sampled(plain, tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "_LARGE", 100)
    monkeypatch.setattr(replies, "MOST_WORDED", 400)
    monkeypatch.setattr("overopt.analysis.sources.replies.BATCH", 70)
    rollouts().to_csv(tmp_path / "a.csv")
    rollouts().to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    study = load_study([str(tmp_path / name)])
    assert study.runs[0].verdict == plain.runs[0].verdict
    assert 300 < study.runs[0].replies()["text"].count() < 500
    assert any("drawn at random" in note for note in study.notes)


@pytest.mark.parametrize("answers", [lambda n: f"city {n}", lambda n: 3 * n])
def test_a_column_of_answers_called_gold_is_no_score(answers):
    rows = rollouts(6)
    study = load_study([rows.assign(gold=list(map(answers, rows["prompt"].factorize()[0])))])
    assert study.runs[0].verdict.kind is None
    assert "looks like each prompt's right answer" in study.notes[0]


def test_runs_are_averaged_only_as_seeds():
    two = pd.concat([rollouts(6).assign(run=name, seed=seed) for seed, name in enumerate("ab")])
    assert [len(group.runs) for group in load_study([two]).groups] == [2]
    for other in (two.assign(seed=1), two.drop(columns="seed")):
        assert [len(group.runs) for group in load_study([other]).groups] == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda r: r.rename(columns={"proxy": "a", "gold": "b"}).drop(columns="text"),
            "columns with numbers are: a, b",
        ),
        (lambda r: r.assign(proxy=["high", *r["proxy"][1:]]), "Line 1: proxy is 'high'"),
        (lambda r: r.assign(update=[None, *r["update"][1:]]), "Line 1: update must be"),
        (lambda r: r.assign(text=None), "every reply would count as blank"),
        (lambda r: r.assign(seed=r.index), "column seed tells runs apart, but its 144 values"),
        (lambda r: r.assign(seed=r.index // 4), "column seed tells runs apart"),
        (lambda r: r.assign(run=r.index).drop(columns="update"), "column run tells runs apart"),
        (lambda r: r.drop(columns="prompt"), "--column prompt=NAME"),
        (lambda r: r.drop(columns=["update", "proxy", "gold"]), "--column update=NAME"),
    ],
)
def test_a_bad_table_is_refused_and_leaves_no_record(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        load_study([change(rollouts(3))], records=tmp_path)
    assert not list(tmp_path.glob("runs/*"))


def test_a_gold_is_added_to_replies_that_had_none(command, tmp_path):
    rows = rollouts()
    answers = [str(sum(map(int, prompt[4:-1].split("+")))) for prompt in rows["prompt"]]
    rows.drop(columns="gold").assign(solution=answers).to_parquet(tmp_path / "r.parquet")
    (tmp_path / "g.py").write_text(
        "def right(completions, solution, **kwargs):\n"
        "    return [c.endswith(f'<b>{s}</b>') for c, s in zip(completions, solution)]"
    )
    for line, verdict in (
        ("overopt-report r.parquet --out audit", None),
        ("overopt-rescore audit exact gold.function=g.py:right", "peaked"),
    ):
        result = command(*line.split(), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert (
            json.loads((tmp_path / "audit/summary.json").read_text())["runs"][0]["verdict"]
            == verdict
        )
    source, audit = [str(tmp_path / "r.parquet")], tmp_path / "audit"
    (again,) = load_study(source, records=audit).runs
    assert again.unsmoothed["gold"].tolist() == approx(
        rows.groupby("update")["gold"].mean().tolist()
    )


def test_unpaired_prompts_seldom_show_a_fall_that_is_not_there():
    rng, claims = np.random.default_rng(0), 0
    for _ in range(100):
        values = np.where(np.eye(8).repeat(30, axis=1), rng.normal(size=(8, 240)), np.nan)
        claims += verdicts.classify(noise.over_prompts(values), None, None, verdicts.Scale()).fell
    assert claims <= 8
    two = noise.change(
        noise.over_prompts(np.array([[1, 3, np.nan, np.nan], [np.nan, np.nan, 4, 8]]))
    )
    assert (two.mean, two.high) == approx((4, 4 + 12.7062 * (1 + 4) ** 0.5))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 9)), min_size=2, max_size=6))
def test_best_of_n_is_the_mean_over_all_subsets(pool):
    rows = pd.DataFrame(pool, columns=["proxy", "gold"]).assign(prompt_id=0)
    expected = [
        np.mean(
            [
                np.mean([gold for proxy, gold in some if proxy == max(some)[0]])
                for some in itertools.combinations(pool, n)
            ]
        )
        for n in range(1, len(pool) + 1)
    ]
    assert candidates.picked(rows, ["gold"])["gold"].tolist() == approx(expected, abs=1e-9)


def test_the_n_at_which_to_stop(tmp_path):
    rng = np.random.default_rng(0)
    proxy = rng.normal(size=200 * 16 - 1)
    rows = pd.DataFrame({"proxy": proxy, "gold": proxy - np.exp(2 * proxy - 2)})
    study = load_study([rows.assign(prompt=rows.index // 16)])
    write_report(study, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    best = study.runs[0].curve.sort_values("gold")["n"].iloc[-1]
    assert 1 <= best < 16 and f"Stop at n = {best:.0f}." in summary["headline"][-1]["text"]
    assert any(note.startswith("15 replies are left out") for note in study.notes)


def test_best_of_n_on_public_ratings(shared_data):
    rows = pd.read_csv(shared_data / "runs" / "hanna_scores.csv").query("system != 'Human'")
    rows["people"] = rows.loc[:, "Relevance":"Complexity"].mean(axis=1)
    curves = overopt.load(rows, columns={"proxy": "Mistral-7B AVG 1", "gold": "people"}).curves
    found = curves.set_index("n")["gold"][[1, 2, 5, 10]]
    assert found.tolist() == approx([2.4294, 2.5512, 2.7013, 2.8047], abs=5e-5)
