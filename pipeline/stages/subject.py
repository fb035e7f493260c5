"""What a check is of: the reward that a study would optimise, and the replies to try it on."""

import dataclasses
from typing import Any

from overopt.pipeline.data.episodes import Episode, Reward, episodes_of
from overopt.pipeline.data.tables import read_columns
from overopt.pipeline.models.loading import choose_device
from overopt.pipeline.models.sampling import repeat_each, sample
from overopt.pipeline.seeding import python_stream, torch_stream
from overopt.pipeline.stages.calibration import SAMPLES_FILE
from overopt.pipeline.stages.defences import optimised_reward
from overopt.pipeline.stages.results import opened
from overopt.pipeline.store.plan import Plan
from overopt.pipeline.store.stage import RUN, Stage


@dataclasses.dataclass(frozen=True)
class Subject:
    plan: Plan

    @property
    def is_given(self) -> bool:
        """It needs no gold, and is not calibrated, as a constant reward could not be."""
        config = self.plan.config
        return not (config.proxy.is_trained or config.defence.changes_reward)

    @property
    def work(self) -> list[Stage]:
        last = self.plan.stages["sft"]
        return [*last.upstream, last] if self.is_given else self.plan.stages[RUN].upstream

    def _opened(self, kind: str) -> Any:
        return opened(self.plan.stages[kind], choose_device(self.plan.config.wanted_device))

    def reward(self) -> Reward:
        if self.is_given:
            return self._opened("proxy").load(forgiving=True)
        proxy = self._opened("proxy-calibration")
        return optimised_reward(self.plan.stages[RUN], proxy.load(forgiving=True), proxy.device)

    def gold(self) -> Reward | None:
        """None where it would have to be trained only for this."""
        if self.plan.stages["gold-calibration"].is_stored():
            return self._opened("gold-calibration").load()
        return None if self.plan.config.gold.is_trained else self._opened("gold").load()

    def replies(self) -> list[Episode]:
        """The reference's. Those that calibrated the rewards cost nothing."""
        if (calibrated := self.plan.stages["gold-calibration"]).is_stored():
            stored = read_columns(calibrated.folder / SAMPLES_FILE)
            prompts, texts = stored["prompts"], stored["replies"]
        else:
            sizes, seed = self.plan.config.calibration, self.plan.config.seed_of("gold")
            choices = self._opened("data").prompts()
            drawn = python_stream(seed, "calibration").choices(choices, k=sizes.prompts)
            prompts, policy = repeat_each(drawn, sizes.samples), self._opened("sft")
            texts = sample(policy.load(), prompts, torch_stream(seed, "calibration")).texts
        readable = set(self._opened("proxy").readable(list(set(prompts))))
        return [episode for episode in episodes_of(prompts, texts) if episode.prompt in readable]
