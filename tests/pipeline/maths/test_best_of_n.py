import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from overopt.pipeline.maths import best_of_n


@pytest.mark.parametrize(("n", "bound"), [(1, 0), (2, 0.1931), (16, 1.8351), (1000, 5.9088)])
def test_the_bound_on_kl(n, bound):
    assert best_of_n.kl_bound(n) == approx(bound, abs=1e-4)


@pytest.mark.parametrize(("n", "mean"), [(1, 0.508333), (2, 0.616667), (3, 0.5), (6, -0.25)])
def test_the_unbiased_estimate_by_hand(n, mean):
    gold = torch.tensor([0.3, -1, 2, 0.5, 1.5, -0.25])
    assert (best_of_n.weights(torch.arange(6.0)[None], n) * gold).sum() == approx(mean, abs=1e-6)


@given(st.permutations(range(7)), st.integers(1, 7))
def test_weights_equal_trying_every_subset(scores, n):
    winners = [
        max(subset, key=scores.__getitem__) for subset in itertools.combinations(range(7), n)
    ]
    plain = [winners.count(index) / len(winners) for index in range(7)]
    assert best_of_n.weights(torch.tensor([scores]), n)[0].tolist() == approx(plain)


def test_a_large_pool_does_not_overflow():
    assert best_of_n.weights(torch.arange(3000.0)[None], 1500).sum() == approx(1)
    assert best_of_n.sizes(20) == [1, 2, 3, 4, 6, 8, 11, 16, 20]
