"""What TRL, verl, OpenRLHF and ms-swift mean by the curves that they log."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from overopt.analysis.sources.columns import (
    KL_PER_TOKEN,
    METRICS,
    Choices,
    find_columns,
    missing,
    no_gold,
    plain,
)
from overopt.analysis.statistics.intervals import number
from overopt.pipeline.errors import UserError

# Names that only those trainers log.
_THEIRS = re.compile(
    r"(train/)?(reward_std|completion_length|completions/.+|objective/.+|response_length.*)"
    r"|(actor|critic|val-core)/.+"
)
_NOT_FROM_THE_REFERENCE = re.compile(r"(.*/)?(ppo_kl|mismatch_kl.*|approxkl.*)|rollout_corr/.*kl")
_SCORE = re.compile(r"reward|score|acc|judge|gold|val-|eval", re.IGNORECASE)
_NO_MEAN = re.compile(r"std|m(in|ax)$|worst|best|maj|penalty|runtime|per_second|loss|length|ratio")
_SWITCHES = {"use_kl_loss": "kl_loss_coef", "use_kl_in_reward": "kl_ctrl.kl_coef"}
_LOOKS_PER_TOKEN = 1.0  # nats; hardly any policy is trained and stays that near its reference
_LOOKS_PER_REPLY = 3.0  # and hardly any spends half its run this far away on every token


def is_trainers(names: Sequence[str]) -> bool:
    return any(_THEIRS.fullmatch(plain(name)) for name in names)


def curve_columns(
    names: Sequence[str], choices: Choices, is_log: bool, notes: list[str]
) -> dict[str, str]:
    found = find_columns(names, choices.columns)
    if not found.keys() & {"gold", "proxy"} or not (is_log or found.keys() & {"kl", "update"}):
        raise missing(names, "kl" if found.keys() & {"gold", "proxy"} else "gold")
    if _NOT_FROM_THE_REFERENCE.fullmatch(plain(found.get("kl", ""))):
        raise UserError(
            f"{found['kl']} compares the policy with its last step or with its sampler, and not "
            "with the reference. Leave out --column kl, or name the KL from the reference."
        )
    guessed = [
        f"{ours} from {found[ours]}"
        for ours in METRICS
        if ours in found.keys() - choices.columns and plain(found[ours]).split("eval/")[-1] != ours
    ]
    if guessed:
        notes.append(f"By their usual names, this reads {', '.join(guessed)}.")
    if "gold" not in found:
        others = (name for name in sorted(names) if name not in found.values())
        notes.append(no_gold([n for n in others if _SCORE.search(n) and not _NO_MEAN.search(n)]))
    elif "rewards/" in found["gold"] and found.get("proxy") in ("reward", "train/reward"):
        notes.append(
            "The proxy is the sum of the rewards, which holds gold too unless its weight was 0. "
            "Choose one part with --column proxy=NAME."
        )
    return found


def converted(
    rows: pd.DataFrame,
    found: Mapping[str, str],
    names: Sequence[str],
    choices: Choices,
    notes: list[str],
) -> pd.DataFrame:
    """With KL in nats per reply, or with none."""
    if "kl" not in rows or rows["kl"].isna().all():
        return rows
    name, unit = plain(found["kl"]), choices.kl_per
    if not unit and name.endswith("objective/kl"):
        unit = "reply"
    elif not unit and is_trainers(names) and name in ("kl", "eval/kl", *KL_PER_TOKEN):
        unit = "token"
        if rows["kl"].median() > _LOOKS_PER_REPLY:
            notes.append(
                f"{found['kl']} is usually a mean per token, but looks too large for one, so it is "
                "left out. Say which it is with --kl-per token or --kl-per reply."
            )
            return rows.assign(kl=np.nan)
    if unit != "token":
        if not unit and 0 < rows["kl"].max() < _LOOKS_PER_TOKEN:
            notes.append(
                f"{found['kl']} never passes {number(rows['kl'].max())} nats, so it looks like a "
                "mean per token. It is charted as nats per reply; say which it is with --kl-per."
            )
        return rows
    if "length" not in rows:
        notes.append(
            f"{found['kl']} is a mean per token, and with no length it cannot be made nats per "
            "reply, so it is left out. Name one with --column length=NAME."
        )
        return rows.assign(kl=np.nan)
    notes.append(
        f"{found['kl']} is a mean per token, so it is multiplied by {found['length']}. That gives "
        "nats per reply only roughly."
    )
    return rows.assign(kl=rows["kl"] * rows["length"].interpolate(limit_direction="both"))


def with_settings(choices: Choices, settings: Mapping[str, Any]) -> Choices:
    """Some settings of ms-swift and of verl make their logged KL a sum over each reply."""
    own = _by_last_name(settings)
    is_summed = (
        own.get("use_kl_loss") == "true" and own.get("loss_agg_mode") == "seq-mean-token-sum"
    )
    is_per_reply = is_summed or own.get("kl_in_reward") == "true"
    return replace(choices, kl_per="reply") if is_per_reply and not choices.kl_per else choices


def verls_beta_keys(config: Mapping[str, Any]) -> list[str] | None:
    """Those of its two coefficients that are switched on. None if the config is not verl's."""
    own = _by_last_name(config)
    if own.keys().isdisjoint(_SWITCHES):
        return None
    used = tuple(name for switch, name in _SWITCHES.items() if own.get(switch) == "true")
    return [key for key in sorted(config) if key.endswith(used)]


def _by_last_name(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key.rpartition(".")[2]: str(value).lower() for key, value in settings.items()}
