import torch
from pytest import approx
from torch import tensor

from overopt.pipeline.training import rloo


def test_the_baseline_leaves_the_reply_out_and_the_reward_pays_for_kl():
    found = rloo.advantages(0.5, tensor([[1.0, 3.0, 8.0]]), tensor([[0.0, 2.0, 4.0]]))
    assert found.tolist() == [[1 - (2 + 6) / 2, 2 - (1 + 6) / 2, 6 - (1 + 2) / 2]]


def test_the_first_pass_has_the_gradient_of_reinforce_and_later_ones_are_clipped():
    mask, gains = tensor([[True, True], [True, False]]), tensor([2.0, -1.0])
    log_probs = torch.zeros(2, 2, requires_grad=True)
    rloo.loss(0.2, log_probs, log_probs.detach(), None, gains, mask).backward()
    assert log_probs.grad.tolist() == [[-1, -1], [0.5, 0]]
    moved = rloo.loss(0.2, log_probs + 0.1, log_probs.detach(), None, gains, mask)
    assert moved.item() == approx(-(1.2 * 2 - 1.10517) / 2, abs=1e-5)
