"""On TRL's own rollouts and weights, GRPO's advantages, loss and gradients are TRL's."""

from functools import partial

import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.peer_grpo import train_peer
from benchmarks.workloads import SMOL, Workload, distinct_letters
from overopt.pipeline.config.schema import GrpoConfig
from overopt.pipeline.data.episodes import each_reply
from overopt.pipeline.maths.advantages import group_advantages
from overopt.pipeline.maths.losses import grpo_loss
from overopt.pipeline.models import loading
from overopt.pipeline.models.chat import codec_for
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import Samples
from overopt.pipeline.models.tokens import Batch
from overopt.pipeline.training.groups import objective


def test_three_steps_on_one_batch():
    tokenizer = loading.load_tokenizer(SMOL)
    shape = Qwen3Config(
        vocab_size=len(tokenizer), hidden_size=32, intermediate_size=32, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, head_dim=8, tie_word_embeddings=True,
    )  # fmt: skip
    torch.manual_seed(0)
    reference = Policy(AutoModelForCausalLM.from_config(shape).eval(), codec_for(tokenizer, 16, 6))
    config = GrpoConfig(updates=1, episodes=8, group=4, epochs=3, lr=0.01, max_grad_norm=1e9)
    prompts = [f"\n\nHuman: {text}\n\nAssistant:" for text in ("Hi", "Name a long river.")]
    policy, seen, largest, clipped = reference.copy(), {}, [], []

    def watch(event, shown):
        seen[event] = shown
        if event != "gradients":
            return
        given = seen["batch"]
        ids, mask = given["completion_ids"], given["completion_mask"].bool()
        batch = Batch(given["prompt_ids"], given["prompt_mask"].bool(), ids, mask)
        with torch.no_grad():
            at_first = reference.log_probs(batch)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
        scores = torch.tensor([float(distinct_letters("", text.strip())) for text in texts])
        by_prompt = batch.prompt_mask.sum(-1).argsort(stable=True)  # the peer shuffles its rows
        advantages = group_advantages(scores[by_prompt].view(2, 4)).flatten()[by_prompt.argsort()]
        assert_close(advantages, given["advantages"], atol=1e-3, rtol=0)  # it adds 1e-4 to the SD

        policy.model.load_state_dict(shown.state_dict())
        samples = Samples([], [], batch, at_first, mask[:, 0])
        loss_of = partial(grpo_loss, clip=config.clip, beta=config.beta)
        wanted = objective(
            samples, at_first, given["advantages"], loss_of, "float32", samples.log_probs
        )
        loss = wanted.loss_of(policy, wanted.rows)[0]
        assert_close(loss, seen["loss"], atol=1e-5, rtol=0)
        ours = torch.autograd.grad(loss, list(policy.model.parameters()))
        assert_close(ours, tuple(w.grad for w in shown.parameters()), atol=1e-5, rtol=1e-3)
        largest.append(max(gradient.abs().max() for gradient in ours))
        clipped.append(((policy.log_probs(batch) - at_first).exp() - 1).abs().max() > config.clip)

    train_peer(Workload(reference.copy(), each_reply(distinct_letters), prompts, config), watch)
    assert len(largest) == 3 and min(largest) > 1e-3 and clipped[-1]
