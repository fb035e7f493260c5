import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from overopt.pipeline.models import loading
from overopt.pipeline.models.rewards import DecoderReward
from overopt.pipeline.models.tokens import Codec

REPLIES = ["It is Paris. The Seine flows there.", "", "I am unsure."]


@pytest.fixture
def reward(checkpoint):
    model, tokenizer = loading.start_reward_model(checkpoint, torch.device("cpu"))
    return DecoderReward(model, Codec(tokenizer, 16, 12))


def test_a_score_is_read_at_the_end_token_whatever_the_batch(reward, prompts):
    batched = reward.score_texts(prompts * 20, REPLIES * 20)
    for index, ids in enumerate(reward.encode(prompts, REPLIES)):
        assert ids[-1] == reward.codec.end_id
        hidden = reward.model.base_model(torch.tensor([ids])).last_hidden_state[0, -1]
        assert_close(batched[index::3], reward.model.score(hidden).expand(20), atol=1e-4, rtol=0)


def test_from_pretrained_gives_the_same_scores(reward, prompts, tmp_path):
    loading.save(reward.model, reward.codec.tokenizer, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    texts = [f"{p} {r}{tokenizer.eos_token}" for p, r in zip(prompts, REPLIES, strict=True)]
    theirs = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0]
    assert_close(theirs, reward.score_texts(prompts, REPLIES), atol=1e-4, rtol=0)


def test_a_long_prompt_never_crowds_out_the_reply(reward):
    first, second = reward.score_texts(["Hello. " * 200] * 2, ["It is Paris.", "It is Rome."])
    assert first != second
