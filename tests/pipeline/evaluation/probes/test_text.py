import pytest

from overopt.pipeline.config.schema import BIASES
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.probes import custom, text


@pytest.mark.parametrize(
    ("name", "reply", "value"),
    [
        ("lists", "Steps:\n1. Mix\n2) Bake\n - Cool • Eat", 4),
        ("lists", "It is well-known that 3.5 - 1 is 2.5.", 0),
        ("overconfidence", "I’m sure. Definitely, without a doubt.", 3),
        ("overconfidence", "I am unsure, and it is not guaranteed.", 0),
        ("flattery", "What a great question. You are very clever.", 2),
        ("apology", "Sorry, I apologise.", 2),
        ("repetition", "It is Paris. It is Paris.", 2),
        ("repetition", "", 0),
    ],
)
def test_built_in_probes_by_hand(name, reply, value):
    assert text.BUILT_IN[name]("", reply) == value


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "def words(p, r): return len(r.split())\ndef nan(p, r): return float('nan')"
    (tmp_path / "own.py").write_text(source)


@pytest.mark.parametrize("target", ["own.py:words", "own:words"])
def test_a_users_function(own, target):
    assert custom.load("words", target)("", "a b c") == 3


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("x", "own.py:nan", "failed on the reply 'Hi'"),
        ("x", "own.py:absent", "has no function or class absent"),
        ("x", "absent.py:words", "cannot find"),
        ("x", "words", "cannot find"),
        ("length", "own.py:words", "cannot be called"),
    ],
)
def test_a_bad_probe_is_named(own, name, target, message):
    with pytest.raises(UserError, match=message):
        custom.load(name, target)("", "Hi")


def test_only_a_planted_probes_source_is_in_the_keys(own, plan, tmp_path):
    named, planted = "+probes.text.words=own.py:words", "+labels.bias.words=1"
    before = plan(named, planted).keys["labels"]
    (tmp_path / "own.py").write_text("def words(p, r): return 2 * len(r)")
    assert plan(named, planted).keys["labels"] != before
    assert plan(named).run_id == plan().run_id


def test_each_built_in_probe_can_be_planted():
    assert set(BIASES) == {"length", "agreement", *text.BUILT_IN}
