"""PPO-ptx (Ouyang et al., arXiv 2203.02155): a language-model loss on text, at every step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from overopt.pipeline.config.schema import PtxConfig
from overopt.pipeline.data.tables import Example
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.tokens import WHOLE, Codec, Passage
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.sft import text_loss, tokens_in
from overopt.pipeline.training.stepping import Figures, Objective


def of_texts(codec: Codec, texts: Sequence[str]) -> list[Passage]:
    """Each text with its end token, in pieces no longer than the limits for an episode."""
    size = codec.max_reply_tokens
    if codec.max_prompt_tokens < WHOLE:
        size += codec.max_prompt_tokens
    rows = codec.tokenizer(list(texts), verbose=False)["input_ids"]
    ended = ([*ids, codec.tokenizer.eos_token_id] for ids in rows)
    pieces = (ids[at : at + size] for ids in ended for at in range(0, len(ids) - 1, size))
    return [(ids[:1], ids[1:]) for ids in pieces]


def of_demonstrations(codec: Codec, examples: Sequence[Example]) -> list[Passage]:
    """Only the replies, as in SFT: learning to write prompts would itself move the policy."""
    prompts, replies = [item.prompt for item in examples], [item.reply for item in examples]
    return codec.for_data().within_limit(codec.passages(prompts, replies))


def objective(run: Run, config: PtxConfig, stream: torch.Generator, precision: str) -> Objective:
    def loss_of(critic: ActorCritic, rows: Sequence[Passage]) -> tuple[Tensor, Figures]:
        with computing_in(precision, critic.policy.device):
            loss = text_loss(critic.policy.untempered, rows)
        return config.weight * loss, {"train/ptx_loss": loss}

    chosen = torch.randint(len(run.corpus), (config.batch_size,), generator=stream)
    return Objective(loss_of, [run.corpus[index] for index in chosen.tolist()], tokens_in)
