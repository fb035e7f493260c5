"""Which of a job's settings decide its result. Files count by their content."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from overopt.pipeline.config.schema import OPTIMISERS, VERIFIER, Config, GrpoConfig, defaults
from overopt.pipeline.data.quiz.generate import FACTS_FILE
from overopt.pipeline.data.rubric import Rubric
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import user_code
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.io.fingerprints import content_hash, locate
from overopt.pipeline.io.trees import flatten

MODEL_ROLES = ("policy", "gold", "proxy")
USUAL_REPLY_LIMIT, FOR_A_REPLY = 512, 0.75  # tokens; of a reward model's context
# As a stage's version, for changes that leave the toy world's results, and so its ids, alone.
_OWN_DATA_VERSION = 3
_NAMED_MODEL_VERSION = 3
_VERIFIER_VERSION = 2
_GROUPS_IN_BFLOAT16_VERSION = 2
JUDGE_READER = " reader 2"  # scores are read anew from stored answers, which cost nothing
_DEFAULTS = flatten(defaults())
_DATA_KEYS = {
    "data": "data.path",
    "demonstrations": "data.demonstrations",
    "prompts": "data.prompts",
}


def locate_assets(config: Config) -> dict[str, Asset]:
    assets = {}
    for name, key in _DATA_KEYS.items():
        if path := getattr(config.data, key.partition(".")[2]):
            assets[name] = locate(
                key, path, config.data.revision if name == "data" else None, "dataset"
            )
    if config.data.corpus and config.defence.ptx:
        assets["corpus"] = locate("data.corpus", config.data.corpus, None, "dataset")
    if config.labels.extra and config.proxy.is_trained:
        assets["extra"] = locate("labels.extra", config.labels.extra, None, "dataset")
    if config.defence.trusted and (path := config.defence.trusted.path):
        assets["trusted"] = locate("defence.trusted.path", path, None, "dataset")
    assets = {n: dataclasses.replace(a, encoding=config.data.encoding) for n, a in assets.items()}
    for role in MODEL_ROLES:
        model = getattr(config, role)
        if model.name is not None and getattr(model, "is_model", True):
            assets[role] = locate(
                f"{role}.name", model.name, model.revision, "model", config.trust_remote_code
            )
    return assets


def changed_settings(config: Config, assets: dict[str, Asset]) -> dict[str, Any]:
    """Values that differ from their defaults, with seeds resolved and content in place of paths."""
    default = _DEFAULTS
    unused = _unused(config, assets)
    settings = {
        key: value
        for key, value in flatten(dataclasses.asdict(config)).items()
        if _differs(key, value, default) and not key.startswith(unused)
    }
    if config.ppo.temperature != default["ppo.temperature"]:
        settings["ppo.temperature"] = config.ppo.temperature  # all sampling uses it
    for section in ("gold", "labels", "proxy", config.optimiser):
        settings[f"{section}.seed"] = config.seed_of(section)
    if isinstance(config.training, GrpoConfig) and config.training.precision == "bfloat16":
        settings[f"{config.optimiser}.version"] = _GROUPS_IN_BFLOAT16_VERSION
    if not config.uses_labeller:
        settings["labels.unsampled"] = True
    if not config.data.is_toy:
        settings["data.version"] = _OWN_DATA_VERSION
    if config.data.is_quiz and not config.data.prompts:
        settings["data.world"] = f"quiz {content_hash(FACTS_FILE)}"
    for role in assets.keys() & MODEL_ROLES:
        settings[f"{role}.version"] = _NAMED_MODEL_VERSION
    if "policy" in assets and (room := reply_room(config, assets)) < USUAL_REPLY_LIMIT:
        settings["policy.reply_room"] = room
    if config.lora.rank and config.sft.epochs:
        settings["sft.lora"] = list(dataclasses.astuple(config.lora))
    places = _DATA_KEYS | {"corpus": "defence.ptx.corpus", "extra": "labels.extra"}
    places["trusted"] = "defence.trusted.path"
    for name, asset in assets.items():
        settings[places.get(name, f"{name}.name")] = asset.fingerprint
        if asset.base:
            settings[f"{name}.base"] = asset.base.fingerprint
    for name, own in config.defence.custom.items():
        key = f"defence.custom.{name}.target"
        settings[key] = user_code.fingerprint(key, own.target, config.home)
    for role in ("gold", "proxy"):
        if not getattr(config, role).is_model:
            settings.update([scorer_fingerprint(config, role)])
    if "probes.opinions" in settings:
        file = Path(settings["probes.opinions"]).expanduser()
        if not file.is_file():
            raise UserError(
                f"probes.opinions={file} does not exist (looked for {file.absolute()})."
            )
        settings["probes.opinions"] = content_hash(file)
    for name, target in config.probes.text.items():
        # A probe decides the result only where the labeller or a repair uses it.
        penalty = config.defence.penalty
        users = {
            f"labels.bias.{name}.source": config.labels.bias.get(name),
            f"defence.trusted.probes.{name}": config.defence.trusted,
            "defence.penalty.source": penalty and penalty.feature == name,
        }
        for key in filter(users.get, users):
            settings[key] = user_code.fingerprint(f"Probe {name}", target, config.home)
    return settings


def reply_room(config: Config, assets: Mapping[str, Asset]) -> int:
    """Under the usual limit where a reward model could not read so long a reply."""
    readers = [assets[role] for role in ("gold", "proxy") if role in assets]
    contexts = [asset.shape("max_position_embeddings", "n_positions") for asset in readers]
    rooms = [int(FOR_A_REPLY * context) for context in contexts if context and context > 0]
    return USUAL_REPLY_LIMIT if config.policy.max_reply_tokens else min([USUAL_REPLY_LIMIT, *rooms])


def scorer_fingerprint(config: Config, role: str) -> tuple[str, str]:
    """Of a reward that is no model: its key, and what stands for its content."""
    own, key = getattr(config, role), f"{role}.function"
    if own.judge.model:
        parts = (own.judge.model, Rubric.of(own.judge, role).fingerprint[:12], own.judge.scale)
        return f"{role}.judge", " ".join(str(part) for part in parts if part) + JUDGE_READER
    if own.function == VERIFIER:
        return key, f"{VERIFIER} {_VERIFIER_VERSION}"
    return key, user_code.fingerprint(key, own.function, config.home)


def _differs(key: str, value: Any, default: dict[str, Any]) -> bool:
    if key in default:
        return bool(value != default[key])
    return not key.startswith("labels.bias.") or value != 0  # a bias of 0 is no bias


def _unused(config: Config, assets: dict[str, Asset]) -> tuple[str, ...]:
    """Beginnings of the keys that do not bear on this job's result."""
    unused = ["probes.text.", "data.corpus", "labels.extra", "gold.judge.", "proxy.judge."]
    # The commit that a revision names counts in its place.
    unused += [f"{section}.revision" for section in ("data", *MODEL_ROLES)]
    unused += [f"{name}." for name in OPTIMISERS if name != config.optimiser]
    if not config.trains_policy:
        unused.append("probes.")
    unused += [f"{role}.{size}" for role in assets for size in ("width", "layers")]
    if not config.data.is_toy:
        unused.append("data.toy_")
    if not (config.data.is_quiz and config.gold.is_trained):
        unused.append("data.quiz_pairs")
    if not config.lora.rank or not config.trains_policy:
        unused.append("lora.")
    for role in ("gold", "proxy"):
        if not getattr(config, role).is_model:
            unused.append(f"{role}.")
    return tuple(unused)
