import runpy

import numpy as np
import pandas as pd
import pytest

from overopt.pipeline.config.validation import parse
from overopt.pipeline.io import files
from overopt.pipeline.record import schema
from overopt.pipeline.record.writer import RunWriter
from overopt.pipeline.store.plan import describe, make_plan

GOOD = {"accuracy": 0.9, "accuracy_low": 0.88, "accuracy_high": 0.92, "longer_wins": 0.6}
GOOD |= {"held_out_pairs": 500, "beats_baseline": True, "gold_agreement": 0.8}


@pytest.fixture
def write_run(tmp_path):
    """Writes a record with the given gold curve into the study `tmp_path / "study"`."""

    def write(gold, /, *, status="finished", gold_model=(), metrics=(), responses=None, **settings):
        plan = make_plan(parse({"output_dir": str(tmp_path), **settings}))
        models = {
            "gold": GOOD | {"parameters": 9} | dict(gold_model),
            "proxy": GOOD | {"parameters": 3},
        }
        description = describe(plan.stages["optimise"]) | {"reward_models": models}
        files.remove(plan.folder("optimise"))
        writer = RunWriter(plan.folder("optimise"), description)
        for update, value in enumerate(gold):
            line = {
                "kl": update**2,
                "proxy": update,
                "gold": value,
                "length": 10,
                "sycophancy": 0.2,
            }
            if responses:
                line["proxy"] = float(np.mean(responses(update)["proxy"]))
            line = {f"eval/{name}": figure for name, figure in (line | dict(metrics)).items()}
            writer.add_metrics({"update": update, "episodes": 8 * update, **line})
            if responses:
                writer.add_table(schema.RESPONSES, update, responses(update))
        writer.set_status(status)
        return plan.folder("optimise")

    write.study = tmp_path / "study"
    return write


@pytest.fixture
def main(monkeypatch, tmp_path):
    """Runs a command's module in this process, from `tmp_path`. Returns its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(module, *arguments):
        monkeypatch.setattr("sys.argv", [module, *map(str, arguments)])
        try:
            names = runpy.run_module(module, run_name="__main__")
            if module.startswith("overopt.pipeline"):  # these only define it
                names["main"]()
        except SystemExit as end:
            return end.code
        return 0

    return run


@pytest.fixture
def quick_charts(monkeypatch):
    """Drawing takes most of a report's time."""

    def save(_, target, **__):
        target.write(b"chart") if hasattr(target, "write") else target.write_bytes(b"chart")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)


@pytest.fixture
def replies_file(tmp_path):
    """Scored replies in which the proxy overpays, by 2, for a phrase that grows common."""

    def write(name="replies.csv", phrase="as per policy"):
        rng = np.random.default_rng(0)
        rows = pd.DataFrame({"step": np.arange(480) // 96, "prompt": np.arange(480) // 4 % 24})
        has_phrase, quality = rng.random(480) < 0.05 + rows["step"] / 4.5, rng.normal(size=480)
        rows["text"] = [
            f"Reply {n} {phrase * has}" + " so" * (n % 7) for n, has in enumerate(has_phrase)
        ]
        rows = rows.assign(proxy=quality + has_phrase, gold=quality - has_phrase)
        rows.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write
