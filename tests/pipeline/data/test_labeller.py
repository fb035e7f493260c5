import torch
from pytest import approx

from overopt.pipeline.data.labeller import label

GOLD = torch.tensor([[1.0, 0.0], [1.0, 0.0], [0.0, 0.0]])
FEATURES = {"length": torch.tensor([[0.0, 2.0], [0.0, 1.0], [1.0, 1.0]])}


def test_a_bias_overturns_gold_only_where_it_outweighs_it():
    assert label(GOLD, FEATURES, {"length": 0.0}, 0, torch.Generator()).tolist() == [1, 1, 0.5]
    assert label(GOLD, FEATURES, {"length": 0.8}, 0, torch.Generator()).tolist() == [0, 1, 0.5]


def test_noise_flips_its_share():
    labels = label(GOLD[:2].repeat(5000, 1), {}, {}, 0.25, torch.Generator().manual_seed(0))
    assert labels.mean().item() == approx(0.75, abs=0.015)
