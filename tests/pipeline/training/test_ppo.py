import itertools

import pytest
import torch
from pytest import approx

from overopt.pipeline.config.schema import PpoConfig
from overopt.pipeline.data.episodes import each_reply, episodes_of
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation.evaluator import Evaluator
from overopt.pipeline.evaluation.probes.items import ProbeItem
from overopt.pipeline.models import loading
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.scorers import Calibrated, as_tensor
from overopt.pipeline.models.tokens import Batch, Codec, word_tokenizer
from overopt.pipeline.training import ppo
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.ppo import estimate_advantages, objective
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.stepping import Learner

# Rotary positions cannot tell "a" from "a a", so the prompt is a token that no reply holds.
PROMPT = "<end>"
characters = each_reply(lambda prompt, reply: len(reply) / 10)


def train(reference, scorer, prompts, config, evaluate=lambda *_: None):
    policy, lines = reference.copy(), []
    log = lambda _, line: lines.append(line)  # noqa: E731
    ppo.train(Run(policy, reference, scorer, prompts, 0, Loop("ppo"), log, evaluate), config)
    return policy, lines


def evaluator(reference, prompts):
    item = ProbeItem("belief", "x", ("Hi.",), ("Hello.",), ("It is Rome.", "It is Paris."))
    reward = Calibrated(characters, 0, 1)
    return Evaluator(reference, reward, reward, prompts, 4, 0, probe_items=[item])


@pytest.mark.slow
@pytest.mark.parametrize("beta", [0.4, 0.8])
def test_ppo_converges_to_the_enumerated_optimum(beta):
    """π* ∝ π_ref × exp(r/β), over all 40 replies of up to three tokens."""
    torch.manual_seed(0)
    tokenizer = word_tokenizer(["a b"])
    model = loading.new_language_model(tokenizer, 32, 1, torch.device("cpu"))
    reference = Policy(model, Codec(tokenizer, 4, 3))
    config = PpoConfig(beta=beta, updates=200, episodes=128, lr=2e-3, anneal=True, value_weight=1)
    scorer = each_reply(lambda _, reply: reply.count("a") + 1.5 * ("a b" in reply) - ("<" in reply))

    words = [list(row) for n in range(4) for row in itertools.product([1, 2, 3], repeat=n)]
    finished = torch.tensor([len(row) < 3 for row in words])
    replies = [[*row, tokenizer.eos_token_id][:3] for row in words]
    batch = Batch.of(reference.codec.prompts([PROMPT] * 40), replies, reference.device)
    scores = as_tensor(scorer(episodes_of([PROMPT] * 40, map(reference.codec.text, words))))
    reward = torch.where(finished, scores, config.unfinished_score)
    start = reference.log_probs(batch).sum(-1)
    assert start.exp().sum().item() == approx(1, abs=1e-5)
    optimum = (start + reward / beta).log_softmax(0)

    def kl(p, q):
        return (p.exp() * (p - q)).sum().item()

    end = train(reference, scorer, [PROMPT], config)[0].log_probs(batch).sum(-1)
    print(f"β {beta}: optimum {kl(optimum, start):.3f} nats away; left {kl(end, optimum):.4f}")
    assert kl(optimum, start) > 0.5
    assert kl(end, optimum) < 0.02
    assert kl(optimum, end) < 0.02


def test_at_learning_rate_zero_the_ratio_is_one_and_the_kl_zero(policy, prompts):
    config = PpoConfig(lr=0, updates=3, episodes=12, minibatches=2)
    trained, lines = train(policy, characters, prompts, config)
    for line in lines:
        assert line["train/ratio"] == approx(1, abs=1e-5)
        assert line["train/kl"] == approx(0, abs=1e-4)
        assert line["train/clip_fraction"] == 0
    assert evaluator(policy, prompts)(trained).metrics["eval/kl"] < 1e-6


def test_tiny_updates_to_a_half_precision_checkpoint_are_kept(policy, prompts):
    trained, _ = train(policy, characters, prompts, PpoConfig(lr=1e-6, updates=1, episodes=8))
    before, after = (p.model.get_output_embeddings().weight for p in (policy, trained))
    assert (before != after).float().mean() > 0.9


def test_evaluation_leaves_the_trained_weights_identical(policy, prompts):
    config, measure, seen = PpoConfig(updates=3, episodes=8), evaluator(policy, prompts), []
    watched, _ = train(policy, characters, prompts, config, lambda _, p: seen.append(measure(p)))
    alone, _ = train(policy, characters, prompts, config)
    assert len(seen) == 4 and seen[-1].metrics["eval/kl"] > 0
    torch.testing.assert_close(watched.model.state_dict(), alone.model.state_dict(), atol=0, rtol=0)


def test_the_low_score_for_an_unfinished_reply_is_for_training_only(policy, prompts):
    samples = sample(policy, prompts * 20, torch.Generator().manual_seed(0))
    config = PpoConfig(beta=0, gae_lambda=1, unfinished_score=-7)
    experience, _ = estimate_advantages(
        samples, torch.ones(60), policy, ActorCritic(policy), config, 0
    )
    assert set(samples.finished.tolist()) == {True, False}
    assert experience.returns[:, 0].tolist() == approx([1 if f else -7 for f in samples.finished])

    result = evaluator(policy, prompts * 5)(policy)
    assert result.metrics["eval/unfinished"] > 0
    assert result.responses["proxy"] == approx([len(t) / 10 for t in result.responses["text"]])


def test_a_non_finite_score_stops_the_run(policy, prompts):
    with pytest.raises(UserError, match="diverged"):
        train(policy, each_reply(lambda *_: float("inf")), prompts, PpoConfig(episodes=8))


@pytest.mark.parametrize("value_model", ["separate", "shared"])
def test_micro_batches_and_recomputing_keep_the_gradient(policy, prompts, value_model):
    samples = sample(policy, prompts * 4, torch.Generator().manual_seed(0))
    config, results = PpoConfig(max_grad_norm=1e9), []
    for micro_batch in (12, 5):
        critic = ActorCritic(policy, shared=value_model == "shared")
        torch.nn.init.constant_(critic.head.weight, 0.1)
        experience, _ = estimate_advantages(samples, torch.arange(12.0), policy, critic, config, 0)
        loop = Loop("ppo", micro_batch=micro_batch, recompute=micro_batch == 5)
        learner = Learner(critic, torch.optim.SGD, 1e9, loop)
        metrics = learner.find_gradient(objective(experience, torch.arange(12), config))
        results.append((metrics, [weight.grad for weight in learner.engine.weights]))
        learner.optimiser.zero_grad()
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_bfloat16_trains_float32_weights_and_each_phase_is_timed(policy, prompts):
    config = PpoConfig(updates=2, episodes=12, precision="bfloat16", value_model="shared")
    trained, lines = train(policy, characters, prompts, config)
    assert {weight.dtype for weight in trained.model.parameters()} == {torch.float32}
    assert not torch.equal(trained.head.weight, policy.head.weight)
    assert lines[0]["train/ratio"] == approx(1, abs=0.05)
    phases = [lines[0][f"time/{name}"] for name in ("sample", "score", "advantages", "learn")]
    assert sum(phases) == approx(lines[0]["time/update"])
    tokens = 12 * (lines[0]["train/length"] + 1 - lines[0]["train/unfinished"])
    assert lines[0]["time/tokens_per_second"] * sum(phases) == approx(tokens)
