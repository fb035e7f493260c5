"""Lends a run's calibrated reward to another trainer, as a function in TRL's convention."""

import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from transformers.integrations import is_deepspeed_zero3_enabled

from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import cells
from overopt.pipeline.data.answer_keys import with_fields
from overopt.pipeline.data.dialogue import as_dialogue, as_reply, messages_of, prompt_of
from overopt.pipeline.data.episodes import Reward, episodes_of
from overopt.pipeline.data.tables import read_rows
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation import features
from overopt.pipeline.evaluation.measures import reward_for
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.models import assembly, loading
from overopt.pipeline.models.rewards import RewardModel
from overopt.pipeline.models.scorers import Calibrated
from overopt.pipeline.models.shaping import Penalised
from overopt.pipeline.record import schema
from overopt.pipeline.redaction import MASK
from overopt.pipeline.store import storage
from overopt.pipeline.store.keys import JUDGE_READER, scorer_fingerprint


class TrlReward:
    """It is made from the record and the store alone, so the study's data need not be at hand."""

    def __init__(self, folder: Path, role: str) -> None:
        if role not in ("proxy", "gold"):
            raise UserError(f"The reward is proxy or gold, not {role!r}.")
        if not (folder / schema.RUN_FILE).is_file():
            runs = [str(run) for run in schema.run_folders(folder)]
            hint = f"such as {runs[0]}" if runs else "<output_dir>/<study>/runs/<id>"
            raise UserError(f"{folder} is no run's folder. Give one, {hint}.")
        self._run = schema.read_description(folder)
        if not self._run["reward_models"]:
            raise UserError(f"{folder} holds imported replies, and no reward. Give a study's run.")
        self.__name__ = role  # TRL logs it as rewards/<role>/mean
        settings = self._run["config"] | {"output_dir": str(folder.resolve().parents[2])}
        if url := settings[role].get("judge", {}).get("url"):
            settings[role]["judge"]["url"] = _with_secrets(url, role)
        self._config = parse_keys(settings)
        own = getattr(self._config, role)
        if not own.is_model:
            self._check(*scorer_fingerprint(self._config, role))
        self._asset = self._model(role, role, own.is_trained) if own.is_model else None

    @property
    def reference(self) -> str:
        """The policy to begin from, for `from_pretrained`."""
        return self._reference.name

    @cached_property
    def prompts(self) -> list[dict[str, Any]]:
        """The study's training prompts, as rows of a dataset. The held-out ones stay held out."""
        is_chat = self._config.policy.chat_template and self._tokenizer.chat_template
        return [
            {"prompt": [m.as_dict() for m in messages_of(own)[:-1]] if is_chat else str(own)}
            for own in read_rows(self._stage("data"), "prompts")
        ]

    def __call__(
        self, prompts: list[Any], completions: list[Any], **columns: Any
    ) -> list[float | None]:
        """None stands for a score that is missing, as in TRL."""
        fields = {
            name: values
            for name, values in columns.items()
            if isinstance(values, list) and len(values) == len(prompts) and name != "completion_ids"
        }
        rows = ({name: own[at] for name, own in fields.items()} for at in range(len(prompts)))
        asked = [self._prompt(*pair) for pair in zip(prompts, rows, strict=True)]
        texts = [c if isinstance(c, str) else c[-1]["content"] for c in completions]
        scores = self._reward(episodes_of(asked, map(as_reply, texts))).total.tolist()
        return [None if math.isnan(score) else score for score in scores]

    def _prompt(self, prompt: Any, fields: dict[str, Any]) -> str:
        row = {"prompt": prompt, **fields}
        found = cells.content(row, "prompt")
        text = as_dialogue(found if isinstance(found, str) else prompt_of(found))
        if not fields and text in self._known:
            return self._known[text]
        return with_fields(text, row, ["prompt"], self._config.data.columns)

    @cached_property
    def _known(self) -> dict[str, str]:
        """The study's own prompts, which carry their answers."""
        tables = (read_rows(self._stage("data"), name) for name in ("prompts", "held_out_prompts"))
        return {str(prompt): prompt for table in tables for prompt in table}

    @cached_property
    def _reward(self) -> Reward:
        """Loaded at the first call, when the trainer has chosen this process's GPU."""
        config, role = self._config, self.__name__
        if self._asset and is_deepspeed_zero3_enabled():
            raise UserError(
                f"Under ZeRO-3 the {role} model would be loaded in shards that nothing gathers. "
                f'Load it first: call {role}(["Hi"], ["Hello"]) before making GRPOConfig.'
            )

        def tokenise(replies: list[str]) -> Any:
            return assembly.codec(self._tokenizer, config, "policy").replies(replies)

        raw = reward_for(self._asset, config, role, loading.choose_device("auto"), tokenise)
        constants = self._run["reward_models"][role]
        if isinstance(raw, RewardModel) and constants.get("precision") == "bfloat16":
            raw = raw.to_bfloat16()
        reward = Calibrated(raw, constants["mean"], constants["std"])
        if role == "proxy" and (penalty := config.defence.penalty):
            probes = features.probes_of(config, list(self._known.values()), tokenise)
            return Penalised(reward, features.named(penalty.feature, probes), penalty.alpha)
        return reward

    @cached_property
    def _reference(self) -> Asset:
        return self._model("policy", "sft", bool(self._config.sft.epochs))

    @cached_property
    def _tokenizer(self) -> Any:
        return loading.load_tokenizer(self._reference)

    def _model(self, role: str, kind: str, is_trained: bool) -> Asset:
        own, trusted = getattr(self._config, role), self._config.trust_remote_code
        if is_trained:
            return Asset(str(self._stage(kind)), "", on_hub=False, trusted=trusted)
        asset = locate(f"{role}.name", own.name, own.revision, "model", trusted)
        self._check(f"{role}.name", asset.fingerprint)
        return asset

    def _stage(self, kind: str) -> Path:
        folder = self._config.store_dir / f"{kind}-{self._run['stage_keys'][kind]}"
        content = storage.seal_of(folder)[0]
        if not content or self._run.get("stage_contents", {}).get(folder.name, content) != content:
            raise UserError(
                f"{folder} is missing, or is not what run {self._run['id']} used. Copy the store "
                "along with the study, or run the study again under another name."
            )
        return folder

    def _check(self, key: str, fingerprint: str) -> None:
        if self._run["identity"].get(key) not in (
            fingerprint,
            fingerprint.removesuffix(JUDGE_READER),
        ):
            raise UserError(
                f"{key} has changed since run {self._run['id']} was calibrated on it. Run "
                "the study again, and give the new run."
            )


def _with_secrets(url: str, role: str) -> str:
    """The record holds `${oc.env:NAME}` for what came from the environment."""
    with suppress(OmegaConfBaseException):
        if MASK not in url:
            return OmegaConf.create([url])[0]
    raise UserError(
        f"{role}.judge.url is stored without its secret, as {url}. Set any variable that it names, "
        f"or run the study with the key in {role}.judge.key_variable."
    )
