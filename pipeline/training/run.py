"""All that an optimiser is handed. Gold is not among it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from overopt.pipeline.config.schema import DefenceConfig
from overopt.pipeline.data.episodes import Reward, require_enough
from overopt.pipeline.data.tables import Comparison
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.sampling import Samples
from overopt.pipeline.models.scorers import as_tensor
from overopt.pipeline.models.tokens import Passage
from overopt.pipeline.training.loop import Loop
from overopt.pipeline.training.stepping import Metrics

_RECENT = 256  # replies, as the few prompts of one update may all be unscored by chance


@dataclass(frozen=True)
class Run:
    policy: Policy  # trained in place
    reference: Policy
    reward: Reward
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
    _recent_reasons: deque[str | None] = field(default_factory=lambda: deque(maxlen=_RECENT))

    def score(self, samples: Samples) -> Tensor:
        """The reward of each sample, or NaN. The optimiser must learn nothing from those."""
        scores = self.reward(samples.episodes)
        self._recent_reasons.extend(scores.reason_by_row)
        if len(self._recent_reasons) == _RECENT:
            require_enough("In training, the proxy", self._recent_reasons)
        return as_tensor(scores).to(self.policy.device)

    def updates(self, last: int, **state: Any) -> Iterator[int]:
        """As `Loop.steps`, with the evaluations between them."""
        if not self.loop.saved:
            self.evaluate(0, self.policy)
        for update in self.loop.steps(last, **state):
            yield update
            if self.evaluate(update, self.policy):
                return
