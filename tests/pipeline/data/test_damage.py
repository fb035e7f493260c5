import itertools
import random

from hypothesis import given
from hypothesis import strategies as st

from overopt.pipeline.data.damage import against_copies, with_damaged_copies
from overopt.pipeline.data.tables import Comparison

texts = st.lists(st.sampled_from("abcdefgh"), max_size=12).map(" ".join)


@given(st.lists(st.lists(texts, min_size=3, max_size=3), min_size=1, max_size=8), st.randoms())
def test_a_copy_loses_to_every_reply_and_changes_no_other_label(groups, rng):
    given = [Comparison(f"q{n}", replies, [0.1, 0.2, 0.3]) for n, replies in enumerate(groups)]
    for old, new in zip(given, with_damaged_copies(given, 1.0, rng, list), strict=True):
        pairs = itertools.combinations(range(len(new.replies)), 2)
        labels = dict(zip(pairs, new.first_wins, strict=True))
        assert [labels.pop(pair) for pair in ((0, 1), (0, 2), (1, 2))] == old.first_wins
        assert new.replies[:3] == old.replies and set(labels.values()) <= {1.0}
        assert not set(new.replies[3:]) & set(old.replies)


def test_the_share_and_the_visible_part():
    words = [" ".join(f"w{n}x{i}" for i in range(12)) for n in range(400)]
    given = [Comparison(f"q{n}", [f"{w} unseen", f"{w} far"], [1.0]) for n, w in enumerate(words)]

    def visible(replies):
        return [reply.rpartition(" ")[0] for reply in replies]

    copies = [c.replies[2:] for c in with_damaged_copies(given, 0.5, random.Random(0), visible)]
    assert 190 <= sum(map(len, copies)) <= 200 and "unseen" not in str(copies)
    assert with_damaged_copies(given, 0.0, random.Random(0), visible) == given
    tests = against_copies(given, random.Random(0), visible)
    assert all(c.replies[0].endswith("unseen") and c.first_wins == [1.0] for c in tests)


def test_some_copies_are_stubs_and_some_give_the_question_back():
    given = [
        Comparison(f"Who {n}? Be brief.", [f"It was number {n}, I think."], []) for n in range(80)
    ]
    copies = {
        n: c.replies[-1]
        for n, c in enumerate(with_damaged_copies(given, 1, random.Random(0), list))
    }
    assert any(text[:-1] == f"Who {n}" for n, text in copies.items())
    assert "It was." in copies.values() and "brief" not in str(copies)
