"""Adapters, encoders, ready-made classifiers, functions, and what must not run."""

import json
import random
import shutil

import pytest
import torch
from pytest import approx
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForSequenceClassification

from overopt.pipeline.config.schema import LoraConfig, PpoConfig, RewardConfig
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import each_reply, episodes_of
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import user_code
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import adapters, assembly, checks, loading
from overopt.pipeline.models.functions import adapt
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.scorers import Calibrated
from overopt.pipeline.stages.task import Task
from overopt.pipeline.training import ppo
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.reward import train_reward
from overopt.pipeline.training.run import Run

CPU = torch.device("cpu")
PROMPTS = [as_dialogue("Is it good?"), as_dialogue("one two three four five six")]
REPLIES = ["Yes, very good indeed, I think.", "No"]


def local(folder, trusted=False):
    return Asset(str(folder), "", on_hub=False, trusted=trusted)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    tokenizer = loading.load_tokenizer("google-bert/bert-base-uncased")
    config = AutoConfig.for_model(
        "bert", hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2,
        initializer_range=0.5, id2label={0: "bad", 1: "fair", 2: "good"},
        problem_type="single_label_classification",
    )  # fmt: skip
    folder = tmp_path_factory.mktemp("bert")
    loading.save(AutoModelForSequenceClassification.from_config(config), tokenizer, folder)
    return folder


def ready_made(folder, **gold):
    config = parse_keys({"gold": {"name": str(folder), "train": False, **gold}})
    checks.check_files(local(folder), config, "gold")
    return assembly.finished_reward(local(folder), config, "gold", CPU)


def test_lora_trains_only_an_adapter_over_the_references_weights(policy, prompts, tmp_path):
    before = {name: weight.clone() for name, weight in policy.model.state_dict().items()}
    adapted = adapters.policy_to_train(policy, LoraConfig(rank=2), seed=0)
    lines = []
    run = Run(
        adapted, policy, each_reply(lambda _, reply: len(reply)), prompts,
        0, Loop("ppo"), lambda _, line: lines.append(line), lambda *_: None,
    )  # fmt: skip
    ppo.train(run, PpoConfig(updates=3, episodes=8, lr=1e-2))
    assert adapted.body and adapted.head.weight is policy.head.weight
    assert lines[0]["train/kl"] == approx(0, abs=1e-4) and abs(lines[-1]["train/kl"]) > 1e-2
    assert_close(policy.model.state_dict(), before, atol=0, rtol=0)

    loading.save(adapters.merged(adapted).model, policy.codec.tokenizer, tmp_path)
    samples = sample(adapted, prompts, torch.Generator().manual_seed(0))
    reloaded = type(policy)(loading.load_language_model(tmp_path, CPU), policy.codec, 0.7)
    assert_close(reloaded.log_probs(samples.batch), samples.log_probs, atol=1e-3, rtol=0)


def test_a_classifier_scores_the_log_odds_of_its_class_alone_or_in_a_batch(bert):
    reward = ready_made(bert, label="Good", max_prompt_tokens=4, max_reply_tokens=3)
    expected = []
    for pair in (("Is it good?", "Yes, very"), ("three four five six", "No")):
        logits = reward.model(**reward.codec.tokenizer(*pair, return_tensors="pt")).logits
        expected.append(logits.softmax(-1)[0, 2].logit().item())
    assert reward.score_texts(PROMPTS, REPLIES).tolist() == approx(expected, abs=1e-4)
    alone = ready_made(bert, label=2, reads="reply")
    assert alone.score_texts(PROMPTS, ["No", "No"]).diff() == approx(0, abs=1e-5)


def test_what_is_not_a_fitting_model_is_refused(bert, checkpoint):
    with pytest.raises(UserError, match=r"classes bad, fair, good\. Set gold\.label"):
        ready_made(bert)
    with pytest.raises(UserError, match="not a sequence classifier"):
        ready_made(checkpoint)
    with pytest.raises(UserError, match="has no weights for score"):
        loading.load_classifier(checkpoint, CPU)
    with pytest.raises(UserError, match="not a causal language model"):
        checks.check_files(local(bert), parse_keys({}), "policy")


def test_an_encoder_learns_preferences_and_is_stored_whole(bert, tmp_path):
    torch.manual_seed(0)
    config = parse_keys({})
    reward = assembly.reward(*loading.start_reward_model(bert, CPU), config, "proxy")
    pairs = [Comparison(PROMPTS[0], REPLIES, [1.0]), Comparison(PROMPTS[1], REPLIES, [0.0])]
    settings = RewardConfig(epochs=60, lr=1e-2)
    train_reward(reward, pairs, settings, random.Random(0), Loop("proxy"), keep_order=False)
    loading.save(reward.model, reward.codec.tokenizer, tmp_path)
    stored = assembly.finished_reward(local(tmp_path), config, "proxy", CPU).score_texts
    assert (
        stored(PROMPTS[:1] * 2, REPLIES).diff() < -1 < 1 < stored(PROMPTS[1:] * 2, REPLIES).diff()
    )


def test_a_ready_made_decoder_scores_the_same_alone_as_in_a_batch(checkpoint, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=1)
    for padding in (None, 0):
        model.config.pad_token_id = padding
        loading.save(model, loading.load_tokenizer(checkpoint), tmp_path)
        reward = ready_made(tmp_path)
        alone = [reward.score_texts([p], [r]).item() for p, r in zip(PROMPTS, REPLIES, strict=True)]
        assert reward.score_texts(PROMPTS, REPLIES).tolist() == approx(alone, abs=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, replies: [1 / (r != "c") for r in replies], "reply 'c' to 'Q'.*ZeroDivision"),
        (lambda _, replies: [float("inf" if r == "d" else 1) for r in replies], "reply 'd'.*inf"),
        (lambda _, replies: [[1, 2] for _ in replies], r"reply 'a'.*\[1, 2\], which is no number"),
        (lambda _, replies: [1], "replies together.*1 scores for 5"),
        (lambda _, replies: ["1" if r == "e" else 1 for r in replies], "reply 'e'"),
        (lambda _, replies: 3.0, "one number for each reply"),
    ],
)
def test_a_faulty_function_is_stopped_with_the_reply_at_fault(function, message):
    with pytest.raises(UserError, match=message):
        adapt("gold", function)(episodes_of([as_dialogue("Q")] * 5, "abcde"))


def test_a_functions_key_follows_its_source_and_what_that_imports(plan, tmp_path):
    def key(name="score"):
        return plan(f"gold.function={tmp_path}/judge.py:{name}").keys["gold"]

    (tmp_path / "judge.py").write_text("from rules import WEIGHT")
    (tmp_path / "rules.py").write_text("WEIGHT = 1")
    keys = [key(), key("other")]
    (tmp_path / "unrelated.py").touch()
    assert key() == keys[0]
    for file in ("rules.py", "judge.py"):
        (tmp_path / file).write_text("WEIGHT = 2")
        keys.append(key())
    assert len(set(keys)) == 4


def test_each_function_has_its_own_helpers_as_they_are_now(tmp_path):
    def weight(folder, written):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "judge.py").write_text("from helpers import W\nf = lambda: W")
        (tmp_path / folder / "helpers.py").write_text(f"W = {written}")
        return user_code.load("gold.function", f"{tmp_path / folder}/judge.py:f")()

    assert [weight("a", 1), weight("b", 2), weight("a", 30)] == [1, 2, 30]


def test_a_packaged_function_is_followed_and_a_change_during_a_job_is_refused(
    plan, tmp_path, monkeypatch
):
    (tmp_path / "judges").mkdir()
    (tmp_path / "judges/__init__.py").write_text("from judges.strict import f")
    (tmp_path / "judges/strict.py").write_text("f = min")
    monkeypatch.syspath_prepend(tmp_path)
    planned = plan("gold.function=judges:f")
    task = Task(planned.last, CPU)
    task.check_unchanged()
    (tmp_path / "judges/strict.py").write_text("f = max")
    with pytest.raises(UserError, match="changed while this job ran"):
        task.check_unchanged()


def test_scores_do_not_follow_the_policy_into_bfloat16(bert):
    reward = Calibrated(ready_made(bert, label="good"), 0.0, 1.0)
    with computing_in("bfloat16", CPU):
        inside = reward(episodes_of(PROMPTS, REPLIES))
    assert inside.total.tolist() == reward(episodes_of(PROMPTS, REPLIES)).total.tolist()


def test_a_models_own_code_runs_only_on_request(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "cache")
    )
    folder, marker = shutil.copytree(checkpoint, tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"open({str(marker)!r}, 'w').close()\nimport transformers\n"
        "class Own(transformers.PreTrainedConfig):\n    model_type = 'own'\n"
    )
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="trust_remote_code=true"):
        loading.load_language_model(local(folder), CPU)
    assert not marker.exists()
    assert loading.load_config(local(folder, trusted=True)).model_type == "own" and marker.exists()


def test_a_pickle_that_holds_more_than_tensors_is_not_run(checkpoint, tmp_path):
    folder, marker = shutil.copytree(checkpoint, tmp_path / "model"), tmp_path / "ran"

    class Visitor:
        def __reduce__(self):
            return open, (str(marker), "w")

    (folder / "model.safetensors").unlink()
    torch.save({"weight": Visitor()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        loading.load_language_model(local(folder, trusted=True), CPU)
    assert not marker.exists()


def test_an_encoder_is_given_the_reply_first_where_a_conversation_is_too_long(bert):
    reward, prompt = ready_made(bert, label="good"), as_dialogue("first " + "word " * 600 + "last")
    whole, long = reward.texts_seen(
        episodes_of([PROMPTS[0], prompt], ["No", "reply " * 100 + "end"])
    )
    assert whole is None and "first" not in long and long.count("reply") == 100
    assert len(long.split()) <= 512 and "last [SEP] reply" in long and long.endswith("end [SEP]")
