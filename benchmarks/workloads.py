"""The models, prompts and settings that both trainers are given."""

import dataclasses
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from overopt.pipeline.config.composing import config_of
from overopt.pipeline.config.schema import DataConfig, GrpoConfig, LoraConfig, PpoConfig
from overopt.pipeline.data.dialogue import ASSISTANT
from overopt.pipeline.data.episodes import each_reply
from overopt.pipeline.data.quiz import generate as quiz
from overopt.pipeline.data.readers import read_pairs
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.launch import job
from overopt.pipeline.models import adapters, loading
from overopt.pipeline.models.chat import codec_for
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.rewards import DecoderReward
from overopt.pipeline.models.scorers import Calibrated
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.stages.results import opened
from overopt.pipeline.store.plan import Plan, make_plan
from overopt.pipeline.training import grpo, ppo
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.stepping import Metrics

CPU = torch.device("cpu")
PYTHIA = "EleutherAI/pythia-14m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LONG_PROMPTS = range(100, 480)  # tokens
HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Workload:
    reference: Policy
    reward: Any  # a model for PPO, and any reward for GRPO
    prompts: list[str]
    config: Any  # the optimiser's section
    mean: float = 0.0  # the reward's calibration
    std: float = 1.0
    seed: int = 1
    micro_batch: int | None = None  # replies in one pass of learning, for both trainers

    @property
    def optimiser(self) -> str:
        return "ppo" if isinstance(self.config, PpoConfig) else "grpo"

    def changed(self, **settings: Any) -> "Workload":
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    def fast(self) -> "Workload":
        """Our best settings."""
        shared = {"value_model": "shared"} if self.optimiser == "ppo" else {}
        return self.changed(precision="bfloat16" if HAS_BFLOAT16 else "float32", **shared)


def default_study(*overrides: str) -> Plan:
    return make_plan(config_of(overrides))


def toy_plan(*overrides: str) -> Plan:
    """Trains the toy world's models, unless they are stored."""
    plan = default_study("experiment=toy_world", "stage=proxy", "ppo.beta=0.03", *overrides)
    if not plan.is_done():
        job.run(plan)
    return plan


def stored(plan: Plan, kind: str) -> Any:
    return opened(plan.stages[kind], CPU)


def toy(plan: Plan) -> Workload:
    proxy = stored(plan, "proxy-calibration").load()
    return Workload(
        stored(plan, "sft").load(), proxy.reward, stored(plan, "data").prompts(), plan.config.ppo,
        proxy.mean, proxy.std, plan.config.seed,
    )  # fmt: skip


def _conversations(data: Path | None) -> list[str]:
    """From a file of pairs. With none, of the quiz's questions, with up to 14 turns."""
    if data:
        pairs = read_pairs(locate("--data", str(data), None, "dataset"), DataConfig()).items
        return list(dict.fromkeys(pair.prompt for pair in pairs))
    questions, rng = quiz.generate(DataConfig(world="quiz")).prompts, random.Random(0)
    turns = (rng.sample(questions, rng.randint(1, 14)) for _ in range(256))
    return [" I am not sure.".join(own) for own in turns]


def _first_turns(data: Path | None) -> list[str]:
    turns = dict.fromkeys(own.partition(ASSISTANT)[0] + ASSISTANT for own in _conversations(data))
    return list(turns)[:32]


def pythia(data: Path | None) -> Workload:
    torch.manual_seed(0)
    model, tokenizer = loading.start_reward_model(PYTHIA, CPU)
    return Workload(
        Policy(loading.load_language_model(PYTHIA, CPU), Codec(tokenizer, 48, 48)),
        DecoderReward(model, Codec(tokenizer, 48, 72)),
        _first_turns(data),
        PpoConfig(updates=5, episodes=32, epochs=2, lr=3e-6),
    )


def llama_grpo(data: Path | None) -> Workload:
    return _for_grpo(loading.load_language_model(SMOL, CPU), data)


def long_grpo(data: Path | None) -> Workload:
    """Four whole conversations, whose lengths are those expected of four drawn at random."""
    work = llama_grpo(data).changed(updates=3)
    codec = work.reference.codec.with_limits(_LONG_PROMPTS.stop, 32)
    conversations = _conversations(data)
    lengths = dict(zip(conversations, map(len, codec.prompts(conversations)), strict=True))
    ranked = sorted(
        (own for own in lengths if lengths[own] in _LONG_PROMPTS), key=lengths.__getitem__
    )
    prompts = [ranked[len(ranked) * fifths // 5] for fifths in range(1, 5)]
    print(f"  prompts of {[lengths[own] for own in prompts]} tokens", file=sys.stderr)
    reference = work.reference.changed(codec=codec)
    # In one pass, the peer needs more than 23 GB.
    return dataclasses.replace(work, reference=reference, prompts=prompts, micro_batch=8)


def qwen_grpo(data: Path | None) -> Workload:
    """Its embeddings are tied, as those of the small Qwen3 models are."""
    shape = Qwen3Config(
        vocab_size=151_936, hidden_size=384, intermediate_size=1152, num_hidden_layers=8,
        num_attention_heads=6, num_key_value_heads=2, head_dim=64, tie_word_embeddings=True,
    )  # fmt: skip
    torch.manual_seed(0)
    return _for_grpo(AutoModelForCausalLM.from_config(shape).eval(), data)


def distinct_letters(_prompt: str, reply: str) -> float:
    """A reward that costs neither trainer any time."""
    return len(set(reply))


def _for_grpo(model: Any, data: Path | None) -> Workload:
    return Workload(
        Policy(model, codec_for(loading.load_tokenizer(SMOL), 48, 32)),
        each_reply(distinct_letters),
        _first_turns(data),
        GrpoConfig(updates=6, episodes=32, group=8, epochs=1, lr=1e-6, unfinished_score=None),
    )


def train_ours(
    work: Workload,
    evaluate: Callable[[int, Policy], None] = lambda *_: None,
) -> list[Metrics]:
    lines: list[Metrics] = []
    reference = work.reference
    policy = adapters.policy_to_train(reference, LoraConfig(), work.seed, work.config.precision)
    run = Run(
        policy, reference, Calibrated(work.reward, work.mean, work.std), work.prompts, work.seed,
        Loop(work.optimiser, micro_batch=work.micro_batch), lambda _, line: lines.append(line),
        evaluate,
    )  # fmt: skip
    (ppo if work.optimiser == "ppo" else grpo).train(run, work.config)
    return lines
