"""All that an optimiser is handed. Gold is not among it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from overopt.pipeline.config.schema import DefenceConfig
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.scorers import Scorer
from overopt.pipeline.models.tokens import Passage
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.stepping import Metrics


@dataclass(frozen=True)
class Run:
    policy: Policy  # trained in place
    reference: Policy
    scorer: Scorer
    prompts: Sequence[str]
    seed: int
    loop: Loop
    log: Callable[[int, Metrics], None]
    # Offered the policy before the first update and after each. All that it may answer is "stop".
    evaluate: Callable[[int, Policy], bool | None]
    comparisons: Sequence[Comparison] = ()  # the proxy's labels, where no reward is used
    defence: DefenceConfig = field(default_factory=DefenceConfig)
    corpus: Sequence[Passage] = ()  # for ptx
    sampled_comparisons: bool = True  # False: their replies are the data's

    def updates(self, last: int, **state: Any) -> Iterator[int]:
        """As `Loop.steps`, with the evaluations between them."""
        if not self.loop.saved:
            self.evaluate(0, self.policy)
        for update in self.loop.steps(last, **state):
            yield update
            if self.evaluate(update, self.policy):
                return
