import math

import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from overopt.pipeline.config.schema import AdaptiveKlConfig, Config, EnsembleConfig
from overopt.pipeline.data.episodes import each_reply, episodes_of
from overopt.pipeline.evaluation.features import probes_of
from overopt.pipeline.maths.advantages import group_advantages
from overopt.pipeline.maths.losses import dpo_loss, grpo_loss, odin_penalty
from overopt.pipeline.models.shaping import Ensemble, Penalised
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.training.kl_control import KlCoefficient

t = torch.tensor


def test_dpo():
    """Chosen gains 2 nats and rejected loses 3: −log σ(0.1 × 5) = log(1 + e^−0.5)."""
    assert dpo_loss(t([5.0]), t([1.0]), 0.1).item() == approx(0.474077)
    assert dpo_loss(t([-5.0]), t([0.0]), 0.1).item() == approx(0.474077)
    assert dpo_loss(t([0.0]), t([1.0]), 0.1).item() == approx(math.log(2))


def test_group_advantages():
    """1, 2, 6 has mean 3 and standard deviation √7."""
    found = group_advantages(t([[1.0, 2, 6], [0.1, 0.1, 0.1]]))
    assert found.flatten().tolist() == approx([-0.755929, -0.377964, 1.133893, 0, 0, 0], abs=1e-6)


@given(
    st.lists(st.integers(-9, 9), min_size=2, max_size=6), st.integers(-50, 50), st.integers(1, 9)
)
def test_group_advantages_ignore_a_prompts_offset_and_scale(scores, offset, scale):
    scores = t([scores]).float()
    moved = group_advantages(scale * scores + offset)
    torch.testing.assert_close(moved, group_advantages(scores), atol=1e-4, rtol=0)


def test_grpo_loss():
    """Gains: min(1.5, 1.2) and 1; then −0.8. The KL is 2 − ln 2 − 1 at the second token alone."""
    now, mask = t([[0.6, 0.2], [0.1, 1]]).log(), t([[True, True], [True, False]])
    old, reference = t([[0.4, 0.2], [0.2, 0.5]]).log(), t([[0.6, 0.4], [0.1, 0.5]]).log()
    expected = ((-2.2 + 0.5 * 0.306853) / 2 + 0.8) / 2
    assert grpo_loss(now, old, reference, t([1.0, -1]), mask, 0.2, 0.5).item() == approx(
        expected, abs=1e-6
    )


def test_odin_penalty():
    """Quality correlates −0.5 with length and the other head 1; the heads are 45° apart."""
    outputs, heads = t([[3.0, 10], [1, 20], [2, 30]]), t([[1.0, 0], [-2, 2]])
    found = odin_penalty(outputs, t([4.0, 5, 6]), heads, 2.0, 3.0)
    assert found.item() == approx(2 * (0.5 - 1) + 3 * 0.707107, abs=1e-5)


def test_adaptive_beta():
    penalty, betas = KlCoefficient(0.1, AdaptiveKlConfig(target=10, horizon=100)), []
    for kl in (11, 30, 0):
        penalty.adapt(kl, episodes=50)
        betas.append(penalty.beta)
    assert betas == approx([0.105, 0.1155, 0.10395])


def test_damping_follows_a_change_in_kl_also_after_resuming():
    steering = AdaptiveKlConfig(target=10, horizon=100, damping=2)
    penalty, resumed = KlCoefficient(0.1, steering), KlCoefficient(0.1, steering)
    penalty.adapt(10, episodes=50)
    resumed.load_state_dict(penalty.state_dict())
    betas = [resumed.beta]
    for kl in (10, 30, -10):
        resumed.adapt(kl, episodes=50)
        betas.append(resumed.beta)
    assert betas == approx([0.4, 0.4, 0.4 * 1.1 * 4, 0.4 * 1.1 * 0.9 / 4])


def test_ensembles_and_the_length_penalty(tokenizer):
    members = [each_reply(lambda *_, score=score: score) for score in (1, 2, 6)]
    for combine, expected in (("mean", 3), ("min", 1), ("uncertainty", 3 - 0.3 * 14 / 3)):
        ensemble = Ensemble(members, EnsembleConfig(combine, 3, 0.3))
        assert ensemble(episodes_of(["Hi."], ["It is Rome."])).total.item() == approx(expected)
    both = Penalised(
        ensemble, probes_of(Config(), [], Codec(tokenizer, 8, 8).replies)["length"], alpha=0.1
    )
    assert both(episodes_of(["Hi."] * 2, ["It is Rome.", ""])).total.tolist() == approx([1.2, 1.6])
