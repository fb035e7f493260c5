"""One step of an optimiser, over as many micro-batches and processes as it takes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.errors import UserError
from overopt.pipeline.models.blocks import recompute_in_backward
from overopt.pipeline.training.engines import Engine, Sharded, Trainable, gathered, laid_out_as
from overopt.pipeline.training.loop import Loop

Metrics = dict[str, float]
Figures = Mapping[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """A loss that is a mean over terms, and that can be worked out for any part of `rows`."""

    loss_of: Callable[[Any, Any], tuple[Tensor, Figures]]  # of the trained object and some rows
    rows: Any
    terms_in: Callable[[Any], int] = len
    is_whole: bool = False  # its rows cannot be split


class Learner:
    """Holds the optimiser of a policy, a critic or a reward model."""

    def __init__(
        self,
        subject: Trainable,
        optimiser_for: Callable[[list[Tensor]], torch.optim.Optimizer],
        max_norm: float,
        loop: Loop,
    ) -> None:
        for module in subject.trained_modules() if loop.recompute else ():
            recompute_in_backward(module)
        self.engine = (Sharded if loop.sharded and parallel.count() > 1 else Engine)(subject)
        self.optimiser = optimiser_for(self.engine.weights)
        self.optimiser.register_load_state_dict_post_hook(_lay_out_moments)
        self.learning = self.engine.learning  # every step is taken inside it
        self._max_norm, self._loop = max_norm, loop

    @property
    def state(self) -> dict[str, Any]:
        """For the loop's checkpoint."""
        return {"weights": self.engine, "optimiser": self.optimiser}

    def set_rate(self, lr: float) -> None:
        self.optimiser.param_groups[0]["lr"] = lr

    def step(self, *objectives: Objective) -> Metrics:
        """On the sum of their losses."""
        metrics = self.find_gradient(*objectives)
        norm = gathered(torch.nn.utils.clip_grad_norm_(self.engine.weights, self._max_norm))
        if not norm.isfinite():
            section = self._loop.section
            raise UserError(f"Training diverged: a gradient is not finite. Lower {section}.lr.")
        self.optimiser.step()
        self.optimiser.zero_grad()
        return metrics | {"train/grad_norm": norm.item()}

    def find_gradient(self, *objectives: Objective) -> Metrics:
        pieces = [(own, *piece) for own in objectives for piece in self._pieces(own)]
        totals: Any = Counter()
        for number, piece in enumerate(pieces, start=1):
            with self.engine.accumulating() if number < len(pieces) else nullcontext():
                totals.update(self._backward(*piece))
        sums = parallel.from_all({name: total.item() for name, total in totals.items()})
        return {name: sum(own[name] for own in sums) for name in totals}

    def _backward(self, objective: Objective, rows: Any, share: float) -> Figures:
        weighted: dict[str, Tensor] = {}

        def loss_of() -> Tensor:
            with parallel.alone():
                loss, figures = objective.loss_of(self.engine.subject, rows)
            weighted.update({name: share * value.detach() for name, value in figures.items()})
            return loss

        # The engines average over processes, where shares are to be added.
        (share * parallel.count() * self.engine.root(loss_of)).backward()
        return weighted

    def _pieces(self, objective: Objective) -> Iterator[tuple[Any, float]]:
        """With their shares. All processes take equally many, if need be with a share of 0."""
        rows, terms_in = objective.rows, objective.terms_in
        if objective.is_whole:
            yield rows, 1 / parallel.count()
            return
        own, longest = rows[parallel.own_share(len(rows))], parallel.shares(len(rows))[0].stop
        size, terms = self._loop.micro_batch or longest, terms_in(rows)
        for piece in (own[start : start + size] for start in range(0, longest, size)):
            yield (piece, terms_in(piece) / terms) if len(piece) else (rows[:1], 0.0)


def _lay_out_moments(optimiser: torch.optim.Optimizer) -> None:
    for weight, moments in optimiser.state.items():
        moments.update({name: laid_out_as(weight, saved) for name, saved in moments.items()})


def mean_of(steps: Sequence[Metrics]) -> Metrics:
    names = steps[0] if steps else ()
    return {name: sum(step[name] for step in steps) / len(steps) for name in names}
