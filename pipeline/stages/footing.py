"""The checks that a study's numbers rest on. One without which they would mean nothing stops it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from overopt.pipeline.config.schema import Config
from overopt.pipeline.errors import UserError
from overopt.pipeline.progress import say
from overopt.pipeline.record.schema import GOLD_BEATS_CHANCE

Report = Mapping[str, Any]
PATIENCE = 10  # updates, within which the proxy must have told some replies apart
_CLEARLY_WORSE, _FAR_WORSE = 0.05, 0.5  # nats a token. The second shows on a few replies too
_TIE = 1e-4  # SDs


class Check(TypedDict):
    name: str
    holds: bool
    figure: float
    text: str


def after_stage(kind: str, report: Report, config: Config) -> None:
    """Of a stored stage too, so that every job that needs it stops, and at once."""
    if kind == "sft":
        require(of_sft(report, config))
    elif kind in ("gold", "proxy"):
        for check in of_reward(kind, report):
            if not check["holds"]:
                say(f"Warning: {check['text']}")
    elif kind == "gold-calibration" and config.stage == "optimise":
        score = getattr(config.training, "unfinished_score", None)
        if score is not None and report.get("replies_ended") == 0:
            raise UserError(
                "None of the reference policy's replies ends within the length limit, so all would "
                f"score {score:g} and the policy would never see the proxy. Set "
                f"{config.optimiser}.unfinished_score=null, or raise policy.max_reply_tokens."
            )


def require(checks: Sequence[Check]) -> None:
    for check in checks:
        if not check["holds"]:
            raise UserError(check["text"])


def of_sft(report: Report, config: Config) -> list[Check]:
    if "loss_after" not in report:
        return []
    before, after = report["loss_before"], report["loss_after"]
    text = f"SFT took the loss on held-out replies from {before:.2f} to {after:.2f} nats a token"
    may_be_chance = report["rise_low"] is not None and report["rise_low"] <= 0
    holds = after - before <= (_FAR_WORSE if may_be_chance else _CLEARLY_WORSE)
    if not holds:
        key = "sft.epochs" if config.sft.epochs > 1 else "sft.epochs=0, which skips SFT"
        text += f", so it has damaged the policy. Lower sft.lr from {config.sft.lr:g}, or set {key}"
    return [Check(name="sft_keeps_policy", holds=holds, figure=after - before, text=f"{text}.")]


def of_reward(role: str, report: Report) -> list[Check]:
    """None where there are no held-out pairs to measure it on."""
    if "accuracy" not in report:
        return []
    text = (
        f"{'Gold' if role == 'gold' else 'The proxy'} picks the winner in {report['accuracy']:.0%} "
        f"of {report['held_out_pairs']:,} held-out pairs (95% interval "
        f"{report['accuracy_low']:.0%} to {report['accuracy_high']:.0%})"
    )
    if not (holds := report["accuracy_low"] > 0.5):
        text += ", which is not clearly better than chance"
        text += (
            ", so it cannot tell whether a run was hacked. Give it more pairs (data.path, "
            "data.max_pairs), or choose a better gold (gold.name)"
            if role == "gold"
            else ", so there is little that the policy can rightly learn from it. More "
            "labels.pairs or a larger proxy.name would help"
        )
    name = GOLD_BEATS_CHANCE if role == "gold" else "proxy_beats_chance"
    return [Check(name=name, holds=holds, figure=report["accuracy"], text=f"{text}.")]


def of_signal(lines: Sequence[Mapping[str, Any]], config: Config) -> list[Check]:
    """From a run's metrics so far. An optimiser that uses no reward has no such check."""
    if not (updates := [line for line in lines if "train/score_spread" in line]):
        return []
    taught = sum(
        line["train/score_spread"] > _TIE and line.get("train/tied_groups", 0) < 1
        for line in updates
    )
    text = f"The proxy's scores told replies apart in {taught} of {len(updates)} updates"
    if not taught:
        name = config.optimiser
        text += ", so the policy gets no signal from it. "
        if config.training.unfinished_score is not None and updates[-1]["train/unfinished"] > 0.5:
            text += (
                f"Most replies never end, and get a fixed score: set {name}.unfinished_score=null, "
                "or raise policy.max_reply_tokens"
            )
        else:
            size = "group" if hasattr(config.training, "group") else "episodes"
            text += f"Raise {name}.{size} or ppo.temperature, or check the proxy"
    share = taught / len(updates)
    return [Check(name="proxy_gives_signal", holds=taught > 0, figure=share, text=f"{text}.")]
