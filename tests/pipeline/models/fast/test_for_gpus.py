"""What a CPU can show of the path that a GPU takes."""

import datetime
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, Gemma2Config, Qwen3Config

from overopt.pipeline import parallel, progress
from overopt.pipeline.config.schema import RlooConfig
from overopt.pipeline.models import sampling
from overopt.pipeline.models.fast import forward, guard, vocabulary
from overopt.pipeline.models.fast.packing import pack
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.training import groups

TINY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}
GIB = 2**30


@pytest.fixture
def qwen(tokenizer):
    torch.manual_seed(0)
    config = Qwen3Config(vocab_size=len(tokenizer), initializer_range=0.3, **TINY)
    return Policy(AutoModelForCausalLM.from_config(config).eval(), Codec(tokenizer, 16, 24))


def test_trials_run_without_tf32_and_leave_it_as_it_was(qwen):
    seen, matmul = [], torch.backends.cuda.matmul
    qwen.model.register_forward_hook(lambda *_: seen.append(matmul.allow_tf32))
    matmul.allow_tf32 = True
    try:
        assert guard.trusted_body(qwen.model, qwen.head) and seen == [False] and matmul.allow_tf32
    finally:
        matmul.allow_tf32 = False


def test_a_gpus_kernel_gets_whole_heads_and_no_cudnn(qwen, prompts, monkeypatch):
    batch = sampling.sample(qwen, prompts, torch.Generator().manual_seed(0)).batch
    shared, calls, attend = qwen.log_probs(batch), [], forward.scaled_dot_product_attention

    def watched(queries, keys, *rest, **options):
        calls.append(
            (keys.shape[1], options["enable_gqa"], torch.backends.cuda.cudnn_sdp_enabled())
        )
        return attend(queries, keys, *rest, **options)

    monkeypatch.setitem(forward._REPEATS_KEYS, "cpu", True)
    monkeypatch.setattr(forward, "scaled_dot_product_attention", watched)
    torch.testing.assert_close(qwen.log_probs(batch), shared)
    assert set(calls) == {(4, False, False)} and torch.backends.cuda.cudnn_sdp_enabled()


def test_decoding_runs_without_cudnn(qwen, prompts, monkeypatch):
    seen, draw = set(), sampling.inverse_cdf
    monkeypatch.setattr(
        sampling,
        "inverse_cdf",
        lambda *given: seen.add(torch.backends.cuda.cudnn_sdp_enabled()) or draw(*given),
    )
    sampling.sample(qwen, prompts, torch.Generator().manual_seed(0))
    assert seen == {False}


@pytest.mark.parametrize(("free", "fewest"), [(40 * GIB, 2), (GIB, 1)])
def test_the_cache_of_8b_at_4096_tokens_fits_what_is_free(monkeypatch, free, fewest):
    shape = Qwen3Config(
        hidden_size=4096, intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape)
    for name, value in (
        ("memory_reserved", 0),
        ("memory_allocated", 0),
        ("mem_get_info", (free, 0)),
    ):
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    policy = SimpleNamespace(model=model, head=model.lm_head, device=torch.device("cuda"))
    rows = sampling._rows_at_once(policy, 3072, 1024)
    cache = 2 * 36 * 8 * 128 * 4096 * 4  # keys and values of one row, in float32
    assert rows >= fewest and (rows == 1 or 2 * rows * cache <= free)


def test_a_tile_of_logits_at_4096_tokens_is_a_quarter_of_a_gibibyte(monkeypatch):
    monkeypatch.setitem(vocabulary._LOGITS_PER_TILE, "meta", vocabulary._LOGITS_PER_TILE["cuda"])
    states, weight = (torch.empty(rows, 4096, device="meta") for rows in (8 * 4096, 151_936))
    tiles = [logits for _, logits, _ in vocabulary._tiles(states, weight, torch.arange(8 * 4096))]
    assert sum(tile.shape[1] for tile in tiles) == 151_936
    assert max(4 * tile.numel() for tile in tiles) <= GIB / 4


def test_layers_share_one_mask():
    pattern = pack(torch.arange(8).view(2, 4), torch.ones(2, 4, dtype=torch.bool), 1).every_node
    assert pattern.masks_for(torch.bfloat16, 2)[0] is pattern.masks_for(torch.bfloat16, 2)[0]


@pytest.mark.parametrize("epochs", [1, 2])
def test_in_bfloat16_the_first_pass_has_a_ratio_of_1(qwen, prompts, epochs):
    config, ratios = RlooConfig(precision="bfloat16", epochs=epochs), []
    with torch.no_grad(), computing_in("bfloat16", qwen.device):
        samples = sampling.sample(qwen, prompts, torch.Generator().manual_seed(0))
        before = groups._before_learning(qwen, samples, config)

    def loss(now, old, *_):
        ratios.append((now - old).sum(-1).exp())
        return now.sum()

    wanted = groups.objective(samples, samples.log_probs, torch.ones(3), loss, "bfloat16", before)
    wanted.loss_of(qwen, wanted.rows)
    torch.testing.assert_close(ratios[0], torch.ones(3), atol=1e-3, rtol=0)


def test_only_messages_may_wait_for_days(monkeypatch):
    waits = {}
    monkeypatch.setattr(
        "torch.distributed.init_process_group",
        lambda backend, _, wait, *__: waits.update({backend: wait}),
    )
    monkeypatch.setattr(
        "torch.distributed.new_group", lambda backend, timeout: waits.update({backend: timeout})
    )
    monkeypatch.setattr("torch.distributed.destroy_process_group", lambda _: None)
    with parallel.joined("", 0, 1, torch.device("cuda")):
        assert waits["cpu:gloo,cuda:nccl"] < datetime.timedelta(hours=1) < waits["gloo"]


def test_a_path_that_is_turned_down_says_why_once(tokenizer, qwen, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_said", set())
    model = AutoModelForCausalLM.from_config(Gemma2Config(vocab_size=len(tokenizer), **TINY)).eval()
    assert [Policy(model, qwen.codec).path for _ in range(2)] == ["tiled"] * 2
    assert (
        qwen.path == "packed"
        and capsys.readouterr().err.count("not written for its architecture") == 1
    )
