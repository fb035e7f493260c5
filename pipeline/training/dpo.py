"""DPO (Rafailov et al., arXiv 2305.18290): the proxy's labels, with no proxy and no sampling."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from overopt.pipeline.config.schema import DpoConfig
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.maths.losses import dpo_loss
from overopt.pipeline.maths.scores import credit
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.precision import computing_in
from overopt.pipeline.models.tokens import Batch
from overopt.pipeline.seeding import python_stream
from overopt.pipeline.training.reward import Pairs
from overopt.pipeline.training.run import Run
from overopt.pipeline.training.stepping import Figures, Learner, Objective
from overopt.pipeline.training.stopwatch import Stopwatch
from overopt.pipeline.training.supervised import batches


def train(run: Run, config: DpoConfig) -> None:
    policy, comparisons = run.policy, run.comparisons
    epochs = math.ceil(config.updates / math.ceil(len(comparisons) / config.batch_size))
    steps = batches(comparisons, epochs, config.batch_size, python_stream(run.seed, "dpo"))
    codec = policy.codec if run.sampled_comparisons else policy.codec.for_data()
    encode = codec.as_sampled if run.sampled_comparisons else codec.passages
    # Gradients scale with β, so PPO's larger epsilon would slow a small β down.
    adam = partial(torch.optim.Adam, lr=config.lr, fused=True)
    learner = Learner(policy, adam, config.max_grad_norm, run.loop)

    def loss_of(trained: Policy, piece: Sequence[Comparison]) -> tuple[Tensor, Figures]:
        pairs = Pairs.of(piece)
        rows = codec.within_limit(encode(pairs.prompts, pairs.replies))
        batch = Batch.of_passages(rows, policy.device)
        with computing_in(config.precision, policy.device):
            with torch.no_grad():
                of_reference = run.reference.log_probs(batch)
            log_ratios = (trained.log_probs(batch) - of_reference).sum(-1).cpu()
        margins = pairs.margins(log_ratios)
        loss = dpo_loss(margins, pairs.first_wins, config.beta)
        accuracy = credit(margins, pairs.first_wins).mean()
        return loss, {"train/policy_loss": loss, "train/accuracy": accuracy}

    for update in run.updates(config.updates, **learner.state):
        clock = Stopwatch(policy.device)
        with learner.learning():
            metrics = learner.step(Objective(loss_of, steps[update - 1]))
        clock.lap("learn")
        run.log(update, metrics | clock.metrics())
