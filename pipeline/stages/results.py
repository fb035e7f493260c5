"""Stored stages, opened: what a builder is given for each of its inputs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from overopt.pipeline.data.episodes import Reward
from overopt.pipeline.data.tables import Comparison, Example, read_rows
from overopt.pipeline.evaluation.measures import reward_for
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import assembly, loading
from overopt.pipeline.models.policy import Policy
from overopt.pipeline.models.rewards import Offloaded, RewardModel
from overopt.pipeline.models.scorers import Calibrated
from overopt.pipeline.models.tokens import Codec
from overopt.pipeline.record.schema import POLICY, read_json
from overopt.pipeline.stages import lengths
from overopt.pipeline.store.keys import USUAL_REPLY_LIMIT
from overopt.pipeline.store.stage import RUN, Stage

REPORT_FILE = "report.json"


@dataclass(frozen=True)
class Result:
    stage: Stage
    device: torch.device

    @property
    def report(self) -> dict[str, Any]:
        return read_json(self.stage.folder / REPORT_FILE)

    def model_in(self, folder: Path) -> Asset:
        return Asset(str(folder), "", on_hub=False, trusted=self.stage.config.trust_remote_code)


class Tables(Result):
    """Of the data, or of the labels."""

    def prompts(self, *, held_out: bool = False) -> list[str]:
        return read_rows(self.stage.folder, "held_out_prompts" if held_out else "prompts")

    @property
    def reply_limit(self) -> int:
        """Of the policy, in tokens. Only the data's stage knows it."""
        if "policy" in self.stage.assets:
            return self.report["reply_limit"]
        return self.stage.config.policy.max_reply_tokens or USUAL_REPLY_LIMIT

    def all_prompts(self) -> list[str]:
        return [*self.prompts(), *self.prompts(held_out=True)]

    def examples(self, table: str = "demonstrations") -> list[Example]:
        return [Example(**row) for row in read_rows(self.stage.folder, table)]

    def comparisons(self, table: str = "comparisons") -> list[Comparison]:
        return [Comparison(**row) for row in read_rows(self.stage.folder, table)]


class StoredPolicy(Result):
    """The reference, or the policy that a run kept."""

    @property
    def asset(self) -> Asset:
        stage = self.stage
        if stage.kind == RUN:
            return self.model_in(stage.folder / POLICY)
        return self.model_in(stage.folder) if stage.config.sft.epochs else stage.assets["policy"]

    @cached_property
    def codec(self) -> Codec:
        """For reading. The loaded policy's also knows how much it may write."""
        return assembly.codec(loading.load_tokenizer(self.asset), self.stage.config, "policy")

    def load(self) -> Policy:
        config, model = self.stage.config, loading.load_language_model(self.asset, self.device)
        if config.lora.rank:
            loading.lay_out_for_sampling(model)
        limit = Tables(self.stage.inputs["data"], self.device).reply_limit
        return assembly.policy(model, self.codec.tokenizer, config, limit, config.ppo.temperature)


class RawReward(Result):
    def readable(self, prompts: list[str]) -> list[str]:
        """Without those that leave it no room for a reply. Only a named model has less to give."""
        stage, role = self.stage, self.stage.section
        if role not in stage.assets:
            return prompts
        limit = Tables(stage.inputs["data"], self.device).reply_limit
        return lengths.readable(prompts, stage.assets[role], stage.config, role, limit)

    def load(self, precision: str = "float32", *, forgiving: bool = False) -> Reward:
        stage, role = self.stage, self.stage.section
        trained = getattr(stage.config, role).is_trained
        asset = self.model_in(stage.folder) if trained else stage.assets.get(role)
        offload, halve = role == "gold" and stage.config.offload_gold, precision == "bfloat16"
        device = torch.device("cpu") if offload or halve else self.device
        policy = StoredPolicy(stage.inputs["policy"], self.device)
        reward = reward_for(
            asset,
            stage.config,
            role,
            device,
            lambda r: policy.codec.replies(r),
            forgiving=forgiving,
        )
        if not isinstance(reward, RewardModel):
            return reward
        reward = reward.to_bfloat16() if halve else reward
        if offload:
            return Offloaded(reward, self.device)
        reward.model.to(self.device)
        return reward


class StoredReward(Result):
    """A calibration, with its model."""

    @property
    def raw(self) -> RawReward:
        return RawReward(self.stage.inputs["reward"], self.device)

    def load(self, *, forgiving: bool = False) -> Calibrated:
        found = self.report
        raw = self.raw.load(found.get("precision", "float32"), forgiving=forgiving)
        return Calibrated(raw, found["mean"], found["std"])


def opened(stage: Stage, device: torch.device) -> Any:
    if stage.kind.endswith("-calibration"):
        return StoredReward(stage, device)
    kinds = {
        "data": Tables,
        "labels": Tables,
        "relabels": Tables,
        "trusted": Tables,
        "sft": StoredPolicy,
        RUN: StoredPolicy,
    }
    return kinds.get(stage.kind, RawReward)(stage, device)
