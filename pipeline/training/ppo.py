"""PPO against one reward. It knows nothing of reward models, and never sees gold.

Details follow Huang et al. (arXiv 2403.17031): dropout off, a fixed low score for a reply that
never ends, GAE, whitened advantages and a clipped value loss.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from overopt.pipeline.config.schema import PpoConfig
from overopt.pipeline.maths.advantages import gae, token_rewards
from overopt.pipeline.maths.losses import clipped_surrogate, clipped_value_loss
from overopt.pipeline.maths.masked import explained_variance, masked_mean, whiten
from overopt.pipeline.models.actor_critic import ActorCritic
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.sampling import Samples, sample
from overopt.pipeline.models.tokens import Batch
from overopt.pipeline.seeding import torch_stream
from overopt.pipeline.training import ptx
from overopt.pipeline.training.kl_control import KlCoefficient
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.stepping import Figures, Learner, Metrics, Objective, mean_of
from overopt.pipeline.training.stopwatch import Stopwatch


@dataclass(frozen=True)
class Experience:
    """Tensors are [episodes, tokens]."""

    batch: Batch
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor

    def __getitem__(self, rows: Tensor) -> "Experience":
        return Experience(*(part[rows] for part in vars(self).values()))


def train(run: Run, config: PpoConfig) -> None:
    policy, stream = run.policy, torch_stream(run.seed, "ppo")
    penalty = KlCoefficient(config.beta, run.defence.adaptive_kl)
    shared = config.value_model == "shared"
    critic = ActorCritic(policy, shared=shared)
    adam = partial(torch.optim.Adam, lr=config.lr, eps=1e-5, fused=True)
    learner = Learner(critic, adam, config.max_grad_norm, run.loop)
    state = learner.state | {"stream": stream, "penalty": penalty}
    if run.defence.ptx:
        state["ptx"] = ptx_stream = torch_stream(run.seed, "ptx")

    def step(experience: Experience, rows: Tensor) -> Metrics:
        objectives = [objective(experience, rows, config)]
        if run.defence.ptx:
            objectives.append(ptx.objective(run, run.defence.ptx, ptx_stream, config.precision))
        return learner.step(*objectives)

    for update in run.updates(config.updates, **state):
        clock = Stopwatch(policy.device)
        if config.anneal:
            learner.set_rate(config.lr * (1 - (update - 1) / config.updates))

        chosen = torch.randint(len(run.prompts), (config.episodes,), generator=stream).tolist()
        with computing_in(config.precision, policy.device):
            asked = [run.prompts[index] for index in chosen]
            samples = sample(policy, asked, stream, keep_states=shared)
            clock.lap("sample")
            scores = run.score(samples)
            clock.lap("score")
            experience, metrics = estimate_advantages(
                samples, scores, run.reference, critic, config, penalty.beta
            )
            clock.lap("advantages")

        steps, scored = [], len(experience.batch)
        with learner.learning():
            for _ in range(config.epochs if scored > 1 else 0):
                for rows in torch.randperm(scored, generator=stream).chunk(config.minibatches):
                    steps.append(step(experience, rows))
        penalty.adapt(metrics["train/kl"], config.episodes)
        clock.lap("learn")

        run.log(update, metrics | mean_of(steps) | clock.metrics(samples.tokens))


@torch.no_grad()
def estimate_advantages(
    samples: Samples,
    scores: Tensor,
    reference: Policy,
    critic: ActorCritic,
    config: PpoConfig,
    beta: float,
) -> tuple[Experience, Metrics]:
    """The experience holds only the replies that have a score."""
    batch, mask = samples.batch, samples.batch.reply_mask
    log_ratio = samples.log_probs - reference.log_probs(batch)
    final_scores = samples.scores_for_training(scores, config.unfinished_score)
    rewards = token_rewards(final_scores, log_ratio, mask, beta)
    values = critic.values(batch, samples.states)
    advantages, returns = gae(rewards, values, mask, config.gamma, config.gae_lambda)
    experience = Experience(batch, samples.log_probs, values, advantages, returns)
    if final_scores.isnan().any():
        experience = experience[(~final_scores.isnan()).nonzero()[:, 0]]
    metrics = samples.metrics(scores, config.unfinished_score, log_ratio) | {"train/beta": beta}
    if len(experience.batch) < 2:
        return experience, metrics
    mask = experience.batch.reply_mask
    fit = explained_variance(experience.values, experience.returns, mask)
    return replace(experience, advantages=whiten(experience.advantages, mask)), metrics | {
        "train/reward": rewards.sum(-1).nanmean().item(),
        "train/explained_variance": fit.item(),
    }


def objective(experience: Experience, rows: Tensor, config: PpoConfig) -> Objective:
    """Both losses are means over tokens."""

    def loss_of(critic: ActorCritic, piece: Tensor) -> tuple[Tensor, Figures]:
        old = experience[piece]
        mask, clip = old.batch.reply_mask, config.clip or torch.inf
        with computing_in(config.precision, mask.device):
            log_probs, values = critic.log_probs_and_values(old.batch)
        ratio = (log_probs - old.log_probs).exp()
        policy_loss = clipped_surrogate(ratio, old.advantages, mask, clip)
        value_loss = clipped_value_loss(values, old.values, old.returns, mask, config.value_clip)
        return policy_loss + config.value_weight * value_loss, {
            "train/policy_loss": policy_loss,
            "train/value_loss": value_loss,
            "train/ratio": masked_mean(ratio, mask),
            "train/clip_fraction": masked_mean(((ratio - 1).abs() > clip).float(), mask),
        }

    return Objective(loss_of, rows, lambda piece: int(experience.batch.reply_mask[piece].sum()))
