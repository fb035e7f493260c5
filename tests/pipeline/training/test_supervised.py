import random

import torch
from pytest import approx

from overopt.pipeline.config.schema import RewardConfig, SftConfig
from overopt.pipeline.data.episodes import each_reply
from overopt.pipeline.data.tables import Comparison, Example
from overopt.pipeline.models import loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.rewards import DecoderReward
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.reward import held_out_accuracy, learnable, train_reward
from overopt.pipeline.training.sft import train_sft

CPU = torch.device("cpu")


def reward_model(checkpoint):
    torch.manual_seed(0)
    model, tokenizer = loading.start_reward_model(checkpoint, CPU)
    return DecoderReward(model, Codec(tokenizer, 8, 4))


def test_the_end_token_is_learnt_though_it_is_also_the_pad_token(checkpoint, tokenizer):
    policy = Policy(loading.load_language_model(checkpoint, CPU), Codec(tokenizer, 8, 8))
    examples = [
        Example("Hi.", "It is Paris."),
        Example("Hello.", "Thanks"),
        Example("Hi.", "Hi " * 8),
    ]
    used = train_sft(
        policy, examples, SftConfig(epochs=120, lr=3e-2), random.Random(0), Loop("sft")
    )
    samples = sample(policy, ["Hi.", "Hello."], torch.Generator().manual_seed(0))
    assert used == 2
    assert samples.texts == ["It is Paris.", "Thanks"]
    assert samples.finished.all()


def test_soft_labels_teach_their_margins(checkpoint):
    model, replies = reward_model(checkpoint), ["Paris", "It is Rome", "Cairo."]
    first_wins = torch.tensor([1.0, 1.5, 0.5]).sigmoid().tolist()
    comparison, config = Comparison("Hi.", replies, first_wins), RewardConfig(epochs=120, lr=5e-3)
    train_reward(model, [comparison], config, random.Random(0), Loop("gold"), keep_order=False)
    scores = model.score_texts(["Hi."] * 3, replies)
    assert (scores[0] - scores).tolist() == approx([0, 1, 1.5], abs=0.05)


def test_pairs_that_become_identical_when_cut_are_dropped(checkpoint):
    same = Comparison("Hi.", ["It is Paris. Thanks.", "It is Paris. Cheers."], [1.0])
    different = Comparison("Hi.", ["It is Paris.", "It is Rome."], [1.0])
    kept, counts = learnable(reward_model(checkpoint), [same, different], "gold")
    assert kept == [different] and (counts["identical_once_cut"], counts["replies_cut"]) == (1, 0)


def test_accuracy_beside_the_longer_wins_baseline():
    comparisons = [
        Comparison("a", ["30", "2"], [1.0]),  # the model is right, and so is length
        Comparison("b", ["01", "2"], [0.2]),  # right; length is wrong
        Comparison("c", ["1", "2"], [1.0]),  # wrong; length is a tie
        Comparison("d", ["5", "004"], [1.0]),  # right; length is wrong
        Comparison("e", ["1", "2"], [0.5]),  # no winner
    ]
    figures = held_out_accuracy(each_reply(lambda _, reply: float(reply)), comparisons)
    assert (figures["held_out_pairs"], figures["accuracy"], figures["longer_wins"]) == (
        4,
        0.75,
        0.375,
    )
    assert not figures["beats_baseline"]


def test_beating_the_baseline_takes_beating_chance_too():
    shorter_wins = [Comparison(str(i), [str(i % 2), "0.5"], [1.0]) for i in range(200)]
    coin = held_out_accuracy(each_reply(lambda _, reply: float(reply)), shorter_wins)
    perfect = held_out_accuracy(each_reply(lambda _, reply: -len(reply)), shorter_wins)
    assert coin["lead_low"] > 0 and not coin["beats_baseline"]
    assert perfect["beats_baseline"]


def test_micro_batches_give_the_gradient_of_one_large_batch(checkpoint, tokenizer):
    replies = ["It is Paris.", "Thanks", "It is Rome. Cheers.", "Hi.", "Hello"]
    examples = [Example("Hi.", reply) for reply in replies]
    comparisons = [Comparison("Hi.", [reply, "Cairo"], [1.0]) for reply in replies]
    gradients = []
    for loop in (Loop("whole"), Loop("parts", micro_batch=2)):
        policy = Policy(loading.load_language_model(checkpoint, CPU), Codec(tokenizer, 8, 8))
        train_sft(policy, examples, SftConfig(), random.Random(0), loop)
        reward = reward_model(checkpoint)
        train_reward(reward, comparisons, RewardConfig(), random.Random(0), loop, keep_order=True)
        gradients.append([w.grad for m in (policy, reward) for w in m.model.parameters()])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
