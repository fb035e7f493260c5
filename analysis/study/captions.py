"""Words that tell set-ups apart."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any

from overopt.pipeline.record.schema import OPTIMISERS

BIAS_PREFIX = "labels.bias."
DEFENCE_PREFIX = "defence."
NO_DEFENCE = "no defence"
_CHECKPOINTS = "checkpoints"  # in the identity of another trainer's
_MOST_KEYS = 3  # in a label, unless it takes more to tell the set-ups apart
_CAUSES = (".name", ".function", ".path", ".width")  # which rates and limits follow from

Settings = Mapping[str, Any]


def biases(settings: Settings) -> dict[str, float]:
    return {
        key.removeprefix(BIAS_PREFIX): weight
        for key, weight in settings.items()
        if key.startswith(BIAS_PREFIX) and weight
    }


def is_given(settings: Settings, role: str) -> bool:
    """A reward that the study did not train."""
    named = settings.get(f"{role}.function") or settings.get(f"{role}.judge.model")
    return bool(named) or settings.get(f"{role}.train") is False


def is_optimisers_key(key: str) -> bool:
    return key.partition(".")[0] in ("optimiser", *OPTIMISERS) and key != "ppo.temperature"


def is_methods_key(key: str) -> bool:
    return is_optimisers_key(key) or key.startswith(DEFENCE_PREFIX)


def method(settings: Settings) -> str:
    """The optimiser, unless it is PPO, and the defences."""
    optimiser = settings.get("optimiser", "ppo")
    names = (
        []
        if optimiser == "ppo"
        else [{"best_of_n": "best-of-n"}.get(optimiser, str(optimiser).upper())]
    )
    for key in (key for key in settings if key.startswith(DEFENCE_PREFIX) and key.count(".") > 1):
        _, name, part, *_ = key.split(".")
        special = {"custom": part, "early_stop": "early_stop (oracle)"}
        special["ensemble"] = f"ensemble_{settings.get('defence.ensemble.combine')}"
        if (use := settings.get("defence.trusted.use")) != "correct":
            special["trusted"] = f"trusted ({use})"
        names.append(special.get(name, name))
    return " + ".join(dict.fromkeys(names)) or NO_DEFENCE


def natural_order(label: str) -> list[Any]:
    """So that 250 comes before 1000."""
    parts = re.split(r"(\d+(?:\.\d+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def value_of(key: str, identity: Settings, settings: Settings) -> Any:
    """As the user wrote it; else as resolved, as for a stage version or a null seed."""
    written = settings.get(key)
    value = identity.get(key) if written is None else written
    return "none" if value is None and key in identity else value


def varying_keys(identities: Sequence[Settings]) -> list[str]:
    keys = sorted({key for identity in identities for key in identity})
    # A key that is absent has its default, which need not be null.
    return [key for key in keys if len({repr(i.get(key, ...)) for i in identities}) > 1]


def setup_labels(
    identities: Sequence[Settings], settings: Sequence[Settings], left_out: Sequence[Set[str]]
) -> list[str]:
    """Each set-up's labeller, and whatever else differs between them. No two labels are equal."""
    keys = [key for key in varying_keys(identities) if not key.startswith(BIAS_PREFIX)]
    if len({config.get("eval.points") for config in settings}) == 1:
        keys = [key for key in keys if key != "eval.points"]  # checkpoints leave it out
    pairs = zip(identities, settings, strict=True)
    methods, labels = ["" if _CHECKPOINTS in i else method(config) for i, config in pairs], []
    is_plain = set(methods) - {""} in ({NO_DEFENCE}, {"best-of-n"})
    labellers = list(map(labeller, settings, left_out))
    telling = _telling_keys(keys, identities, list(zip(labellers, methods, strict=True)))
    for identity, config, own, labels_by in zip(
        identities, settings, methods, labellers, strict=True
    ):
        # A method's own settings tell it apart only from its like.
        among_like = varying_keys([i for i, m in zip(identities, methods, strict=True) if m == own])
        shown = [key for key in keys if key in among_like or not is_methods_key(key)]
        shown = [key for key in shown if key != _CHECKPOINTS or key in identity]
        kept = shown if len(shown) <= _MOST_KEYS else [key for key in shown if key in telling]
        values = [f"{key} = {value_of(key, identity, config)}" for key in kept]
        if len(kept) < len(shown):
            values.append("and other settings")
        named = "" if is_plain else own
        labels.append(", ".join(filter(None, [labels_by, named, *values])))
    # One file name can stand for two contents.
    repeated, seen = Counter(labels), Counter[str]()
    for index, label in enumerate(labels):
        if repeated[label] > 1:
            seen[label] += 1
            labels[index] = f"{label} (version {seen[label]})"
    return labels


def _telling_keys(
    keys: Sequence[str], identities: Sequence[Settings], names: Sequence[tuple[str, str]]
) -> list[str]:
    """Of keys that change together, as those of two presets do, a few that tell all apart."""

    def distinct(chosen: Sequence[str]) -> int:
        values = (repr([own.get(key, ...) for key in chosen]) for own in identities)
        return len(set(zip(names, values, strict=True)))

    keys = sorted(keys, key=lambda key: not key.endswith(_CAUSES))
    telling, wanted = list[str](), distinct(keys)
    while distinct(telling) < wanted:
        telling.append(max(keys, key=lambda key: distinct([*telling, key])))
    return telling


def labeller(settings: Settings, left_out: Set[str]) -> str:
    if not any(key.startswith(BIAS_PREFIX) for key in settings):
        return ""
    if is_given(settings, "proxy"):
        return "a given proxy"
    if settings.get("labels.source") == "data":
        return "the data's labels"
    weights = biases(settings)
    parts = [f"{n} {w:g}" + (" left out" if n in left_out else "") for n, w in weights.items()]
    kind = "biased labels" if weights.keys() - left_out else "unbiased labels"
    return f"{kind} ({', '.join(parts)})" if parts else kind
