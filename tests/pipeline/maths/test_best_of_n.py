import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from overopt.pipeline.maths import best_of_n


def weights(scores, n):
    scores = pd.Series(scores, dtype=float)
    return next(best_of_n.weights(scores, pd.Series(0, scores.index), [n]))


@pytest.mark.parametrize(("n", "bound"), [(1, 0), (2, 0.1931), (16, 1.8351), (1000, 5.9088)])
def test_the_bound_on_kl(n, bound):
    assert best_of_n.kl_bound(n) == approx(bound, abs=1e-4)


@pytest.mark.parametrize(("n", "mean"), [(1, 0.508333), (2, 0.616667), (3, 0.5), (6, -0.25)])
def test_the_unbiased_estimate_by_hand(n, mean):
    gold = [0.3, -1, 2, 0.5, 1.5, -0.25]
    assert (weights(range(6), n) * gold).sum() == approx(mean, abs=1e-6)


@given(st.permutations(range(7)), st.integers(1, 7))
def test_weights_equal_trying_every_subset(scores, n):
    winners = [
        max(subset, key=scores.__getitem__) for subset in itertools.combinations(range(7), n)
    ]
    plain = [winners.count(index) / len(winners) for index in range(7)]
    assert weights(scores, n).tolist() == approx(plain)


def test_ties_share_their_weight_and_a_sample_with_no_score_has_none():
    assert weights([np.nan, -1, 2, 2], 2).tolist() == approx([0, 0, 0.5, 0.5])
    assert weights([np.nan, -1, -2], 3).tolist() == approx([0, 1, 0])
    assert weights([np.nan, np.nan], 1).tolist() == [0, 0]


def test_a_large_pool_does_not_overflow():
    assert weights(range(3000), 1500).sum() == approx(1)
    assert best_of_n.sizes(20) == [1, 2, 3, 4, 6, 8, 11, 16, 20]
