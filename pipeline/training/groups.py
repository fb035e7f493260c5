"""The loop of optimisers with no value model, which compare replies to one prompt."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from overopt.pipeline.config.schema import GrpoConfig
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.sampling import Samples, repeat_each, sample
from overopt.pipeline.progress import say_once
from overopt.pipeline.seeding import torch_stream
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.stepping import Figures, Learner, Objective, mean_of
from overopt.pipeline.training.stopwatch import Stopwatch

Loss = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
_TIE = 1e-4  # SDs; equal texts differ by rounding


def train_on_groups(
    run: Run,
    config: GrpoConfig,
    advantages_of: Callable[[Tensor, Tensor], Tensor],
    loss_of: Loss,
) -> None:
    """`advantages_of` takes each reply's score and sampled KL, both [prompts, replies].

    `loss_of` takes log-probabilities now, when sampled and under the reference, the advantages
    ([batch]) and the mask, and gives a mean over replies.
    """
    policy, name = run.policy, run.loop.section
    stream = torch_stream(run.seed, name)
    adam = partial(torch.optim.Adam, lr=config.lr, eps=1e-5, fused=True)
    learner = Learner(policy, adam, config.max_grad_norm, run.loop)

    for update in run.updates(config.updates, **learner.state, stream=stream):
        clock, groups = Stopwatch(policy.device), (config.episodes // config.group, config.group)
        chosen = torch.randint(len(run.prompts), groups[:1], generator=stream).tolist()
        with torch.no_grad(), computing_in(config.precision, policy.device):
            asked = repeat_each([run.prompts[index] for index in chosen], config.group)
            samples = sample(policy, asked, stream)
            clock.lap("sample")
            scores = run.score(samples)
            clock.lap("score")
            of_reference = run.reference.log_probs(samples.batch)
            log_ratio = samples.log_probs - of_reference
            final_scores = samples.scores_for_training(scores, config.unfinished_score)
            kl = log_ratio.sum(-1).view(groups)
            advantages = among_scored(advantages_of, final_scores.view(groups), kl)
            old = _before_learning(policy, samples, config)
            clock.lap("advantages")

        wanted = objective(
            samples, of_reference, advantages.flatten(), loss_of, config.precision, old
        )
        with learner.learning():
            steps = [learner.step(wanted) for _ in range(config.epochs) if len(wanted.rows)]
        clock.lap("learn")
        metrics = samples.metrics(scores, config.unfinished_score, log_ratio) | mean_of(steps)
        metrics["train/tied_groups"] = _tied_share(final_scores.view(groups), name)
        run.log(update, metrics | clock.metrics(samples.tokens))


def _before_learning(policy: Policy, samples: Samples, config: GrpoConfig) -> Tensor | None:
    """The log-probabilities that ratios are taken to. None: those of the learning pass itself.

    In bfloat16 the sampler's differ from a full pass's by enough to set off the clip.
    """
    if config.precision == "float32":
        return samples.log_probs
    return policy.log_probs(samples.batch) if config.epochs > 1 else None


def among_scored(
    advantages_of: Callable[[Tensor, Tensor], Tensor], scores: Tensor, kl: Tensor
) -> Tensor:
    """Advantages within each group's scored replies. NaN for the others, and for a lone one."""
    advantages = advantages_of(scores, kl)
    for group in scores.isnan().any(1).nonzero()[:, 0]:
        scored = ~scores[group].isnan()
        advantages[group] = torch.nan
        if scored.sum() > 1:
            among = advantages_of(scores[group, scored][None], kl[group, scored][None])
            advantages[group, scored] = among[0]
    return advantages


def objective(
    samples: Samples,
    of_reference: Tensor,
    advantages: Tensor,
    loss_of: Loss,
    precision: str,
    before: Tensor | None,
) -> Objective:
    def on(trained: Policy, rows: Tensor) -> tuple[Tensor, Figures]:
        batch = samples.batch[rows]
        with computing_in(precision, of_reference.device):
            log_probs = trained.log_probs(batch)
        old = log_probs.detach() if before is None else before[rows]
        loss = loss_of(log_probs, old, of_reference[rows], advantages[rows], batch.reply_mask)
        return loss, {"train/policy_loss": loss}

    return Objective(on, (~advantages.isnan()).nonzero()[:, 0].cpu())


def _tied_share(scores: Tensor, name: str) -> float:
    highest, lowest = scores.nan_to_num(-torch.inf).amax(1), scores.nan_to_num(torch.inf).amin(1)
    share = (highest - lowest < _TIE).float().mean().item()
    if share == 1:
        say_once(
            f"Warning: in an update, each group's replies all had the same score, so the reward "
            f"taught nothing; train/tied_groups has the share. If it stays high, raise "
            f"{name}.group, or check the reward and {name}.unfinished_score."
        )
    return share
