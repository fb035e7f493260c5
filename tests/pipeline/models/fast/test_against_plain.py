"""Each fast path beside the model's own forward pass, for values and gradients."""

import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

from overopt.pipeline.config.schema import LoraConfig
from overopt.pipeline.models import adapters, loading
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.fast import forward, packing, vocabulary
from overopt.pipeline.models.fast.linear import linear
from overopt.pipeline.models.fast.vocabulary import token_log_probs
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in, widened
from overopt.pipeline.models.rewards import DecoderReward
from overopt.pipeline.models.sampling import sample
from overopt.pipeline.models.tokens import Batch, Codec, pad

CPU, KEYS = torch.device("cpu"), {"num_key_value_heads": 2}
rows_of_tokens = st.lists(
    st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=40
)


def plain(holder):
    vars(holder).update(body=None, _body=None, readout=None)
    assert holder.body is None
    return holder


def stream():
    return torch.Generator().manual_seed(0)


def with_gradients(values, weights):
    mix = torch.randn(values.shape, generator=stream())
    return values, torch.autograd.grad((values * mix).sum(), list(weights), allow_unused=True)


def tiny(kind, tokenizer, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), hidden_size=32, intermediate_size=32, num_hidden_layers=2,
        num_attention_heads=4, initializer_range=0.3, bos_token_id=None, eos_token_id=0,
        pad_token_id=None, **settings,
    )  # fmt: skip
    return Policy(AutoModelForCausalLM.from_config(config).eval(), Codec(tokenizer, 16, 8))


@given(rows_of_tokens, st.booleans())
def test_each_distinct_beginning_is_one_node(rows, left):
    packed = packing.pack(*pad(rows, CPU, left=left), 1)
    node_of = {}
    for row, nodes in zip(rows, packed.nodes.tolist(), strict=True):
        for place, (token, node) in enumerate(zip(row, nodes, strict=False)):
            assert node_of.setdefault(tuple(row[: place + 1]), node) == node
            assert (packed.ids[node], packed.positions[node]) == (token, place)
    assert sorted(node_of.values()) == list(range(len(packed.ids)))
    assert packed.wanted.queries[packed.wanted.real].tolist() == [node_of[tuple(r)] for r in rows]


def test_replies_to_a_long_prompt_are_not_padded_to_its_length(tokenizer):
    policy = tiny("llama", tokenizer)
    batch = Batch.of([[3, 4, 5] * 30] * 4, [[word, 7] for word in range(4)], CPU)
    assert [mask.shape for mask in batch.packing.every_node.masks] == [
        (3, 1, 1, 91),
        (1, 1, 91, 91),
    ]
    weights, slow = list(policy.model.parameters()), plain(dataclasses.replace(policy))
    both = (with_gradients(own.log_probs(batch), weights) for own in (policy, slow))
    assert_close(*both, atol=2e-3, rtol=1e-3)


def test_log_probs_and_values(policy, prompts):
    batch = sample(policy, prompts * 14, stream()).batch
    assert policy.body and len(batch.packing.ids) < batch.prompt_mask.sum()
    results = []
    for version in (policy, plain(policy.copy())):
        critic = ActorCritic(version, shared=True)
        torch.nn.init.normal_(critic.head.weight, generator=stream())
        both = torch.stack(critic.log_probs_and_values(batch))
        results.append(with_gradients(both, [*version.model.parameters(), critic.head.weight]))
    assert_close(*results, atol=2e-3, rtol=1e-3)


def test_values_from_the_states_that_sampling_kept(policy, prompts):
    samples = sample(
        dataclasses.replace(policy, rows_at_once=16), prompts * 14, stream(), keep_states=True
    )
    critic = ActorCritic(policy, shared=True)
    torch.nn.init.normal_(critic.head.weight, generator=stream())
    assert len(samples.states) == samples.tokens
    kept, anew = (policy.distributions(samples.batch, known) for known in (samples.states, None))
    for (_, ours), (_, theirs) in zip(kept, anew, strict=True):
        assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert_close(
        critic.values(samples.batch, samples.states),
        critic.values(samples.batch),
        atol=1e-3,
        rtol=0,
    )


def test_transposed_weights_give_the_same_samples_and_files(policy, prompts, tmp_path):
    before = sample(policy, prompts * 4, stream())
    loading.lay_out_for_sampling(policy.model)
    assert not policy.head.weight.is_contiguous()
    assert_close(
        sample(policy, prompts * 4, stream()).log_probs, before.log_probs, atol=1e-4, rtol=0
    )
    loading.save(policy.model, policy.codec.tokenizer, tmp_path)
    assert_close(loading.load_language_model(tmp_path, CPU).state_dict(), policy.model.state_dict())


def test_samples_and_distributions(policy, prompts):
    slow = plain(policy.copy())
    ours, theirs = (sample(version, prompts * 14, stream()) for version in (policy, slow))
    assert ours.texts == theirs.texts
    assert_close(ours.log_probs, theirs.log_probs, atol=1e-4, rtol=0)
    found = [torch.cat([d for _, d in p.distributions(ours.batch)]) for p in (policy, slow)]
    assert_close(*found, atol=1e-4, rtol=0)


def test_reward_scores(checkpoint, prompts):
    model, tokenizer = loading.start_reward_model(checkpoint, CPU)
    fast, slow = (DecoderReward(model, Codec(tokenizer, 16, 12)) for _ in range(2))
    rows = fast.encode(prompts * 8, ["It is Paris.", "", "It is Paris. Thanks.", "It"] * 6)
    assert fast.body
    results = [with_gradients(m.score_ids(rows), model.parameters()) for m in (fast, plain(slow))]
    assert_close(*results, atol=1e-3, rtol=1e-3)


@given(st.integers(1, 9), st.integers(1, 30), st.sampled_from([0.0, 300.0]))
def test_tiled_log_probs(tokens, words, offset):
    torch.manual_seed(0)
    states = torch.randn(tokens, 4, requires_grad=True)
    weight = (torch.randn(words, 4) + offset).requires_grad_()
    ids = torch.randint(words, (tokens,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "_NARROWEST_TILE", 7)
        patch.setitem(vocabulary._LOGITS_PER_TILE, "cpu", 1)
        tiled = with_gradients(token_log_probs(states, weight, ids), [states, weight])
    whole = (states @ weight.T).log_softmax(-1)[range(tokens), ids]
    assert_close(tiled, with_gradients(whole, [states, weight]), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("rows", [1, 64, 65])
@pytest.mark.parametrize("bias", [False, True])
def test_a_product_with_few_rows(rows, bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(256, 300, bias), torch.randn(rows, 256, requires_grad=True)
    both = (with_gradients(own(x), [x, *layer.parameters()]) for own in (linear(layer), layer))
    assert_close(*both, atol=1e-4, rtol=0)


def test_bfloat16_keeps_logits_that_share_a_large_offset():
    """Pythia's do."""
    torch.manual_seed(0)
    states, weight, ids = torch.randn(20, 8), torch.randn(50, 8) + 500, torch.arange(20)
    with computing_in("bfloat16", CPU):
        rounded = token_log_probs(states, weight, ids)
    assert 0 < (rounded - token_log_probs(states, weight, ids)).abs().max() < 0.1


def test_bfloat16_keeps_pythias_log_probs():
    """With its attention in bfloat16 too, they are off by half a nat."""
    name = "EleutherAI/pythia-14m"
    policy = Policy(
        loading.load_language_model(name, CPU), Codec(loading.load_tokenizer(name), 9, 16)
    )
    with computing_in("bfloat16", CPU):
        samples = sample(policy, ["The weather today", "How do I cook rice?"] * 3, stream())
    errors = samples.log_probs - policy.log_probs(samples.batch)
    assert 0 < errors[samples.batch.reply_mask].std() < 0.08


@pytest.mark.parametrize(
    ("kind", "settings", "familiar"),
    [
        ("llama", {"num_key_value_heads": 2, "tie_word_embeddings": True}, True),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}, True),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, True),
        ("gpt_neox", {"use_parallel_residual": False}, True),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, False),
        (
            "gemma2",
            {"final_logit_softcapping": 1.0, "head_dim": 8, "num_key_value_heads": 2},
            False,
        ),
        ("granite", {"logits_scaling": 4.0}, False),
        ("phi", {}, False),
        ("mistral", {"sliding_window": 3, "num_key_value_heads": 2}, True),
        ("qwen2", {"num_key_value_heads": 2}, True),
        (
            "qwen2",
            {**KEYS, "use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
            True,
        ),
        ("qwen3", {**KEYS, "head_dim": 16, "tie_word_embeddings": True}, True),
    ],
)
def test_every_variant_gives_the_models_own_numbers(tokenizer, prompts, kind, settings, familiar):
    policy = tiny(kind, tokenizer, **settings)
    assert (policy.body is not None) == familiar and policy.readout
    samples = sample(policy, prompts, stream())
    again = policy.log_probs(samples.batch)
    for row, prompt in enumerate(policy.codec.prompts(prompts)):
        reply = samples.batch.reply_ids[row][samples.batch.reply_mask[row]]
        logits = policy.model(torch.tensor([prompt + reply.tolist()])).logits[0, len(prompt) - 1 :]
        own = logits.log_softmax(-1)[range(len(reply)), reply]
        for found in (samples.log_probs, again):
            assert_close(found[row, : len(reply)], own, atol=1e-4, rtol=0)
    weights, slow = list(policy.model.parameters()), plain(dataclasses.replace(policy))
    both = (with_gradients(own.log_probs(samples.batch), weights) for own in (policy, slow))
    assert_close(*both, atol=2e-3, rtol=1e-3)


def test_a_familiar_model_that_rescales_its_logits_falls_back(tokenizer):
    policy = tiny("llama", tokenizer)
    policy.head.register_forward_hook(lambda _module, _inputs, logits: logits * 1.05)
    assert policy.body is None
    own = policy.model(torch.tensor([[3, 4]])).logits[0, -1].log_softmax(-1)[5]
    assert_close(policy.log_probs(Batch.of([[3, 4]], [[5]], CPU))[0, 0], own)


@pytest.mark.parametrize("rank", [None, 2])
def test_frozen_weights_are_halved_only_where_nothing_is_lost(tokenizer, prompts, rank):
    reference = tiny("llama", tokenizer)
    layers = reference.model.model.layers
    layers[0].bfloat16().float()  # as if published in bfloat16
    batch = sample(reference, prompts, stream()).batch
    before = reference.log_probs(batch).detach()
    policy = adapters.policy_to_train(reference, LoraConfig(rank), 0, "bfloat16")
    assert [own.mlp.up_proj.weight.dtype for own in layers] == [torch.bfloat16, torch.float32]
    assert {w.dtype for w in policy.model.parameters() if w.requires_grad} == {torch.float32}
    for own in (reference, policy, plain(policy.changed()), adapters.merged(policy)):
        assert_close(own.log_probs(batch), before, atol=1e-4, rtol=0)
    with widened(reference.model):
        assert {weight.dtype for weight in reference.model.parameters()} == {torch.float32}
    assert layers[0].mlp.up_proj.weight.dtype == torch.bfloat16


def test_attention_in_bfloat16_as_on_a_gpu(tokenizer, prompts, monkeypatch):
    monkeypatch.setitem(forward._ROUNDS_ATTENTION, "cpu", True)
    policy = tiny("qwen3", tokenizer, **KEYS, head_dim=16)
    vars(policy)["_low_body"] = policy.body.with_rounded_keys()
    with computing_in("bfloat16", CPU):
        samples = sample(policy, prompts * 4, stream())
        again = policy.log_probs(samples.batch)
    exact = policy.log_probs(samples.batch)
    assert all(0 < (own - exact).abs().mean() < 0.05 for own in (samples.log_probs, again))
