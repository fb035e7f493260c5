"""On TRL's own rollouts and weights, do we get its rewards, advantages and losses?

python -m benchmarks.peer_numbers [KEY=VALUE ...]
"""

import copy
import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import workloads
from benchmarks.peer_ppo import train_peer
from benchmarks.workloads import Workload
from overopt.pipeline.maths.advantages import gae, token_rewards
from overopt.pipeline.maths.losses import clipped_surrogate, clipped_value_loss
from overopt.pipeline.maths.masked import whiten
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.sampling import Samples
from overopt.pipeline.models.tokens import Batch
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.ppo import estimate_advantages, objective
from overopt.pipeline.training.stepping import Learner, mean_of

TOLERANCE = 1e-4


def compare(work: Workload, *, replies_end: bool) -> dict[str, float]:
    """The largest gaps. The policy is off the reference and the values are not 0, or much is 0."""
    torch.manual_seed(0)
    policy = work.reference.copy()
    with torch.no_grad():
        policy.head.weight += 0.05 * torch.randn_like(policy.head.weight)
        critic = ActorCritic(policy)
        critic.head.weight.normal_(std=0.03)
    work = work.changed(updates=1, epochs=1 if replies_end else 3, max_grad_norm=1e9)
    theirs: dict[str, Any] = {}
    train_peer(
        copy.deepcopy(work), theirs.update, "sdpa", policy.copy().model, copy.deepcopy(critic.head),
        missing_eos_penalty=None, stop_token="eos" if replies_end else None,
    )  # fmt: skip

    prompt_mask = theirs["queries"] != work.reward.codec.tokenizer.pad_token_id
    mask = ~theirs["padding_mask"]
    batch = Batch(theirs["queries"] * prompt_mask, prompt_mask, theirs["responses"], mask)
    whole = torch.cat([batch.prompt_ids, batch.reply_ids], 1), torch.cat([prompt_mask, mask], 1)
    with torch.no_grad():
        rows = [ids[real].tolist() for ids, real in zip(*whole, strict=True)]
        scores = (work.reward.score_ids(rows) - work.mean) / work.std
        log_probs = policy.log_probs(batch)
        log_ratio = log_probs - work.reference.log_probs(batch)
    # The peer pays the score one step after a reply's last token, if there is room.
    paid = ~theirs["padding_mask_p1"]
    rewards = token_rewards(scores, log_ratio, paid, work.config.beta)
    if replies_end:
        found = _with_extra_step(work, critic, batch, paid, rewards)
    else:
        samples = Samples([], [], batch, log_probs, torch.ones(len(batch), dtype=torch.bool))
        found = _by_our_loop(work, critic, samples, scores)
    expected = theirs | {
        "policy_loss": theirs["metrics"]["loss/policy_avg"],
        "value_loss": theirs["metrics"]["loss/value_avg"],
    }
    found |= {"scores": scores, "rewards": rewards}
    return {
        name: float(torch.as_tensor(value - expected[name]).abs().max())
        for name, value in found.items()
    }


def _by_our_loop(
    work: Workload, critic: ActorCritic, samples: Samples, scores: Tensor
) -> dict[str, Any]:
    config = work.config
    experience, _ = estimate_advantages(
        samples, scores, work.reference, critic, config, config.beta
    )
    adam = partial(torch.optim.Adam, lr=config.lr, eps=1e-5)
    learner = Learner(critic, adam, config.max_grad_norm, Loop("ppo"))
    wanted = objective(experience, torch.arange(config.episodes), config)
    steps = mean_of([learner.step(wanted) for _ in range(config.epochs)])
    found = {name: steps[f"train/{name}"] for name in ("policy_loss", "value_loss")}
    return found | {"advantages": experience.advantages, "returns": experience.returns}


@torch.no_grad()
def _with_extra_step(
    work: Workload, critic: ActorCritic, batch: Batch, paid: Tensor, rewards: Tensor
) -> dict[str, Any]:
    config, mask = work.config, batch.reply_mask
    values = critic.values(Batch(batch.prompt_ids, batch.prompt_mask, batch.reply_ids, paid))
    advantages, returns = gae(rewards, values, paid, config.gamma, config.gae_lambda)
    advantages = whiten(advantages, mask)
    return {
        "advantages": advantages,
        "returns": returns,
        "policy_loss": clipped_surrogate(torch.ones_like(values), advantages, mask, 0.2),
        "value_loss": clipped_value_loss(values, values, returns, paid, config.value_clip),
    }


def main() -> None:
    plan = workloads.toy_plan(*sys.argv[1:])
    worst = 0.0
    for replies_end in (False, True):
        gaps = compare(workloads.toy(plan), replies_end=replies_end)
        case = "replies that end" if replies_end else "replies of full length"
        print(f"{case}: " + ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items()))
        worst = max(worst, *gaps.values())
    sys.exit(0 if worst <= TOLERANCE else f"A gap is over {TOLERANCE}.")


if __name__ == "__main__":
    main()
