import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors
from torch.testing import assert_close

from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.loading import load_tokenizer
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import inverse_cdf, sample
from overopt.pipeline.models.tokens import Batch, Codec, word_tokenizer


def stream(seed=0):
    return torch.Generator().manual_seed(seed)


def plain_log_probs(policy, prompt, reply):
    """One unpadded sequence, with no cache."""
    logits = policy.model(torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 : -1]
    return (logits / policy.temperature).log_softmax(-1)[range(len(reply)), reply]


def replies_of(samples):
    batch = samples.batch
    return [ids[mask].tolist() for ids, mask in zip(batch.reply_ids, batch.reply_mask, strict=True)]


def test_cached_padded_sampling_gives_the_plain_log_probs(policy, prompts):
    samples = sample(policy, prompts * 6, stream())
    assert len(set(samples.lengths.tolist())) > 3
    batched = policy.log_probs(samples.batch)
    for row, reply in enumerate(replies_of(samples)):
        plain = plain_log_probs(policy, policy.codec.prompts(samples.prompts)[row], reply)
        plain = torch.nn.functional.pad(plain, (0, batched.shape[1] - len(reply)))
        assert_close(samples.log_probs[row], plain, atol=1e-4, rtol=0)
        assert_close(batched[row], plain, atol=1e-4, rtol=0)


def test_batched_log_probs_have_the_plain_gradients(policy, prompts):
    ids, replies = policy.codec.prompts(prompts), [[5, 0], [7, 8, 9, 0], [0]]
    weights = list(policy.model.parameters())
    fast = policy.log_probs(Batch.of(ids, replies, policy.device)).sum()
    plain = sum(plain_log_probs(policy, *row).sum() for row in zip(ids, replies, strict=True))
    assert_close(
        *(torch.autograd.grad(loss, weights) for loss in (fast, plain)), atol=1e-3, rtol=1e-3
    )


def test_samples_follow_the_tempered_distribution_not_the_generation_config(policy):
    one_token = Policy(policy.model, Codec(policy.codec.tokenizer, 16, 1), policy.temperature)
    drawn = sample(one_token, ["Hi."] * 6000, stream()).batch.reply_ids[:, 0]
    logits = policy.model(torch.tensor(policy.codec.prompts(["Hi."]))).logits[0, -1]
    shares = drawn.bincount(minlength=len(logits)) / len(drawn)
    assert (shares - (logits / 0.7).softmax(-1)).abs().sum() / 2 < 0.06
    assert (shares - logits.softmax(-1)).abs().sum() / 2 > 0.12


def test_batching_does_not_change_the_samples(policy, prompts):
    together = sample(policy, prompts * 2, stream()).texts
    assert (
        sample(dataclasses.replace(policy, rows_at_once=1), prompts * 2, stream()).texts == together
    )


def test_a_reply_ends_at_any_end_token_and_only_the_reply_is_checked(policy, prompts):
    assert policy.codec.end_id in policy.codec.prompts(prompts)[2]
    samples = sample(policy, [prompts[2]] * 100, stream())
    assert 0 < samples.finished.sum() < 100
    for row, reply in enumerate(replies_of(samples)):
        assert not policy.end_ids & set(reply[:-1])
        assert samples.finished[row] == (reply[-1] in policy.end_ids)
        text_ids = reply[:-1] if samples.finished[row] else reply
        assert samples.finished[row] or len(reply) == 10
        assert samples.lengths[row] == len(text_ids)
        assert policy.codec.replies([samples.texts[row]]) == [text_ids]


def test_a_half_precision_checkpoint_loads_in_float32(policy):
    assert {weight.dtype for weight in policy.model.parameters()} == {torch.float32}


def test_values_do_not_depend_on_padding_or_on_the_token_to_come(policy, prompts):
    critic = ActorCritic(policy)
    torch.nn.init.normal_(critic.head.weight)
    model = critic.values
    ids = policy.codec.prompts(prompts)
    batched = model(Batch.of(ids, [[5, 6], [7, 8, 9, 0], [0]], policy.device))
    assert_close(
        batched[0, :2], model(Batch.of(ids[:1], [[5, 9]], policy.device))[0], atol=1e-4, rtol=0
    )


@given(st.floats(0, 1, exclude_max=True, width=32))
def test_inverse_cdf_never_picks_an_impossible_token(draw):
    probs = torch.tensor([[0, 0.25, 0, 0.75, 0]])
    assert inverse_cdf(probs, torch.tensor([draw])).item() == (1 if draw < 0.25 else 3)


@pytest.mark.parametrize("prompt", ["a b c d", "<s> a b c d"])
def test_a_long_prompt_is_cut_from_the_left_behind_one_start_token(prompt):
    tokenizer = word_tokenizer(["a b c d"])
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    for limit, expected in ((3, "<s> c d"), (9, "<s> a b c d")):
        assert tokenizer.decode(Codec(tokenizer, limit, 5).prompts([prompt])[0]) == expected


def test_a_pretrained_tokenizer_reads_a_reply_as_it_does_in_a_transcript():
    tokenizer = load_tokenizer("EleutherAI/pythia-14m")
    codec = Codec(tokenizer, 40, 40)
    prompt, reply = "\n\nHuman: Hi\n\nAssistant:", "Hello , it’s me."
    (prompt_ids,), (reply_ids,) = codec.prompts([prompt]), codec.replies([reply])
    assert prompt_ids + reply_ids == tokenizer(f"{prompt} {reply}")["input_ids"]
    assert codec.text(reply_ids) == reply
