import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch import tensor

from overopt.pipeline.maths import losses, scores
from overopt.pipeline.maths.advantages import gae, token_rewards
from overopt.pipeline.maths.kl import exact_kl
from overopt.pipeline.maths.masked import explained_variance, whiten
from overopt.pipeline.maths.scores import share_interval

seeds = st.integers(0, 10_000)


def test_kl_is_exact_summed_per_response_and_ignores_padding():
    policy = tensor([0.9, 0.05, 0.05]).log().expand(4, 3)
    reference = tensor([0.1, 0.45, 0.45]).log().expand(4, 3)
    mask = tensor([[True, False, False], [True, True, True]])
    assert exact_kl(policy, reference, mask).tolist() == approx([1.75778, 3 * 1.75778], abs=1e-4)


def test_kl_with_an_impossible_token():
    policy, reference = tensor([[1.0, 0.0]]).log(), tensor([[0.5, 0.5]]).log()
    assert exact_kl(policy, reference, tensor([[True]])).item() == approx(math.log(2))


@given(seeds, st.sampled_from([0.0, 1e-6, 1.0, 30.0]))
def test_kl_is_never_negative(seed, distance):
    logits, shift = torch.randn(2, 20, 50, generator=torch.Generator().manual_seed(seed))
    other = (logits + distance * shift).log_softmax(-1)
    assert (exact_kl(logits.log_softmax(-1), other, torch.ones(4, 5, dtype=bool)) >= 0).all()


def test_the_score_lands_on_the_last_real_token():
    mask = tensor([[True, True, False], [True, True, True]])
    log_ratio = tensor([[1.0, 2.0, 9.0], [0.0, -1.0, 1.0]])
    rewards = token_rewards(tensor([5.0, -1.0]), log_ratio, mask, beta=0.1)
    assert rewards.flatten().tolist() == approx([-0.1, 4.8, 0.0, 0.0, 0.1, -1.1])


def test_gae_by_hand():
    # δ = (0 + 0.9 × 0.2 − 0.5, 1 − 0.2) = (−0.32, 0.8); A₀ = −0.32 + 0.45 × 0.8 = 0.04
    mask = tensor([[True, True, False]])
    advantages, returns = gae(tensor([[0.0, 1.0, 7.0]]), tensor([[0.5, 0.2, 7.0]]), mask, 0.9, 0.5)
    assert advantages[0].tolist() == approx([0.04, 0.8, 0.0], abs=1e-6)
    assert returns[0].tolist() == approx([0.54, 1.0, 0.0], abs=1e-6)


@given(seeds, st.integers(1, 6))
def test_undiscounted_returns_are_the_rewards_to_go(seed, length):
    rewards, values = torch.randn(2, 1, 6, generator=torch.Generator().manual_seed(seed))
    _, returns = gae(rewards, values, torch.arange(6)[None] < length, 1.0, 1.0)
    to_go = [rewards[0, t:length].sum().item() for t in range(6)]
    assert returns[0].tolist() == approx(to_go, abs=1e-5)


def test_whitening_and_explained_variance_ignore_padding():
    mask = tensor([[True, True, True, False]])
    values = tensor([[1.0, 2.0, 3.0, 99.0]])
    assert whiten(values, mask)[0].tolist() == approx([-1, 0, 1, 0])
    assert explained_variance(values / 2, values, mask).item() == approx(0.75)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.5, 2, -2.4, 0), (1.5, -2, 3, 2), (0.5, 2, -1, -2), (0.5, -2, 1.6, 0), (1.1, 1, -1.1, -1)],
)
def test_clipped_surrogate(ratio, advantage, loss, gradient):
    ratios = tensor([[ratio, 50.0]], requires_grad=True)
    value = losses.clipped_surrogate(
        ratios, tensor([[advantage, 1.0]]), tensor([[True, False]]), 0.2
    )
    value.backward()
    assert (value.item(), *ratios.grad[0].tolist()) == approx((loss, gradient, 0))


def test_value_loss_takes_the_worse_of_clipped_and_plain():
    # Errors: max(0², 0.8²) and max(2², 1.2²)
    values, old, returns = tensor([[1.0, -1.0]]), torch.zeros(1, 2), torch.ones(1, 2)
    loss = losses.clipped_value_loss(values, old, returns, torch.ones(1, 2, dtype=bool), 0.2)
    assert loss.item() == approx(0.5 * (0.64 + 4) / 2)


@pytest.mark.parametrize(("first_wins", "loss"), [(1, 0.313262), (0, 1.313262), (0.75, 0.563262)])
def test_bradley_terry_hard_and_soft(first_wins, loss):
    value = losses.bradley_terry(tensor([1.0]), tensor([float(first_wins)]))
    assert value.item() == approx(loss, abs=1e-6)


def test_within_prompt_statistics_ignore_each_prompts_offset():
    first = tensor([[0.0, 1.0, 2.0], [100.0, 101.0, 102.0]])
    second = tensor([[2.0, 1.0, 0.0], [102.0, 101.0, 100.0]])
    assert scores.within_prompt_std(first) == approx(1)
    assert scores.within_prompt_correlation(first, second) == approx(-1)
    assert scores.correlation(first, second) > 0.99
    assert math.isnan(scores.within_prompt_correlation(first, torch.ones(2, 3)))


def test_repeating_a_prompts_pairs_does_not_narrow_the_interval():
    values, clusters = tensor([1.0, 0.0, 1.0, 1.0]), torch.arange(4)
    expected = (0.75, 0.75 - 3.182446 * 0.25, 0.75 + 3.182446 * 0.25)
    assert scores.clustered_interval(values, clusters) == approx(expected, abs=1e-5)
    assert scores.clustered_interval(values.repeat(9), clusters.repeat(9)) == approx(
        expected, abs=1e-5
    )


def test_a_shares_interval_holds_for_small_samples():
    each = torch.arange(10)
    # Wilson's for 10 of 10 begins at 10 / (10 + 1.96²).
    assert share_interval(torch.ones(10), each) == pytest.approx((1, 0.7225, 1), abs=1e-4)
    assert share_interval(torch.zeros(10), each) == pytest.approx((0, 0, 0.2775), abs=1e-4)
    assert share_interval(torch.ones(10), each // 5)[1] == pytest.approx(0.3424, abs=1e-4)
    stream = torch.Generator().manual_seed(0)
    for truth in (0.5, 0.75, 0.9):
        draws = (torch.rand(300, 10, generator=stream) < truth).float()
        found = [share_interval(row, each) for row in draws]
        assert sum(low <= truth <= high for _, low, high in found) >= 0.92 * len(found)
