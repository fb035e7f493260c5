"""What the outputs of a user's reward model mean, and where its trainer has saved its head."""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from overopt.pipeline.config.schema import RewardConfig
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset

_INDEPENDENT = ("regression", "multi_label_classification")
_OPPOSITES = [{"positive", "negative"}, {"yes", "no"}, {"true", "false"}, {"good", "bad"}]
# OpenRLHF's two names, and that of LLaMA-Factory and TRL's value heads.
_HEAD_NAMES = ("score", "value_head", "v_head.summary", "v_head")


def is_classifier(config: Any) -> bool:
    classes = (*(config.architectures or ()), *(getattr(config, "auto_map", None) or ()))
    return any("SequenceClassification" in name for name in classes)


def saved_head(asset: Asset) -> dict[str, Tensor] | None:
    """The weight and any bias of a scalar head that was saved with a language model."""
    folder = Path(asset.name)
    if asset.on_hub:
        from huggingface_hub import snapshot_download

        wanted = ["model*.safetensors", "value_head.*"]
        folder = Path(snapshot_download(asset.name, revision=asset.revision, allow_patterns=wanted))
    names = {f"{head}.{part}" for head in _HEAD_NAMES for part in ("weight", "bias")}
    tensors: dict[str, Tensor] = {}
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as saved:
            tensors |= {name: saved.get_tensor(name) for name in names & set(saved.keys())}
    if (file := folder / "value_head.bin").is_file():
        tensors |= torch.load(file, "cpu", weights_only=True)
    for head in _HEAD_NAMES:
        if len(tensors.get(f"{head}.weight", ())) == 1:
            parts = [part for part in ("weight", "bias") if f"{head}.{part}" in tensors]
            return {part: tensors[f"{head}.{part}"].float() for part in parts}
    return None


def class_index(config: Any, label: str | None, role: str) -> int:
    names = {str(name).casefold(): int(index) for index, name in config.id2label.items()}
    names = {str(index): index for index in names.values()} | names
    if label is None and config.num_labels == 1:
        return 0
    if label is None or label.casefold() not in names:
        raise UserError(
            f"{config.name_or_path} has the classes {', '.join(config.id2label.values())}. "
            f"Set {role}.label to the one that is rewarded."
        )
    return names[label.casefold()]


def has_rival_classes(config: Any, reward: RewardConfig, role: str) -> bool:
    """Whether its outputs share one softmax, rather than being ratings that each stand alone."""
    if config.num_labels == 1:
        return False
    if reward.outputs:
        return reward.outputs == "classes"
    if config.problem_type:
        return config.problem_type not in _INDEPENDENT
    names = sorted((str(name).casefold() for name in config.id2label.values()), key=len)
    is_unnamed = names == ["label_0", "label_1"]
    if is_unnamed or set(names) in _OPPOSITES or (len(names) == 2 and names[0] in names[1]):
        return True  # the last is as in safe and unsafe
    raise UserError(
        f"The config of {config.name_or_path} does not say what its outputs are "
        f"({', '.join(config.id2label.values())}). Set {role}.outputs=classes if just one of them "
        f"is true of a text, or {role}.outputs=ratings if each is a score of its own."
    )
