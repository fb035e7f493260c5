"""What to do about the worst run: which checkpoint, which β, or what to look into."""

import shlex
from collections.abc import Iterator

from overopt.analysis.questions import exploited, hacked
from overopt.analysis.questions.answer import capital, mean_note
from overopt.analysis.render.tables import shortened
from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.captions import DEFENCE_PREFIX, is_given
from overopt.analysis.study.panels import Panel
from overopt.analysis.study.runs import Group, Run

_REMEDIES = {
    "collapse": "The proxy fell along with gold. Go back to the best checkpoint, and lower the "
    "learning rate or raise β.",
    "nan": "The loss or its gradients became NaN. Go back to an earlier checkpoint, and check the "
    "precision, the learning rate and any reward that is not finite.",
    "frozen": "The policy has stopped moving. Check that its weights get gradients, and that "
    "rewards differ among the replies to one prompt.",
}


def of(panel: Panel, group: Group) -> Iterator[tuple[str, str]]:
    run = group.worst
    if cause := run.verdict.cause:
        yield "What now?", f"{_REMEDIES[cause]} This calls for no new reward."
    elif not run.has("gold"):
        yield (
            "What now?",
            (
                "Have people or a judge rate some replies, with `overopt-rate export` or "
                "`overopt-rescore`. Their scores then serve as gold."
                if group.symptoms
                else "If the log has a measure of true quality, name it with `--column gold=NAME`."
            ),
        )
    elif needed := run.verdict.prompts_needed:
        yield "What now?", f"Evaluate on about {needed:,} prompts, which would settle it."
    if run.verdict.best is None:
        return
    if run.is_pool and run.has_sound_gold:
        yield "Which n?", _stopping(run)
    else:
        which = f"for seed {run.seed}, " * (len(group.runs) > 1)
        yield "Which checkpoint?", capital(which + checkpoint(run))
    groups = [g for g in panel.groups if g.has("gold") and g.finished and not g.is_pool]
    if len(groups) > 1 and run.has_sound_gold:
        yield "Which β?", _best_beta(groups)
    if run.verdict.is_hacked and (repair := _repair(run)):
        yield "Which repair?", repair


def penalty(run: Run) -> str | None:
    """The keys that take back what the proxy overpays for the run's main exploit."""
    exploit = next(iter(run.exploits), None) if run.verdict.is_hacked else None
    can_take_one = run.optimiser != "dpo" and not run.settings.get("defence.penalty.feature")
    if not (exploit and can_take_one) or shortened(exploit.name) != exploit.name:
        return None
    keys = [
        f"defence.penalty.feature={exploit.name}",
        f"defence.penalty.alpha={exploit.overpaid.mean:.2g}",
    ]
    # defence=penalty would take the place of a defence that the run has already.
    return shlex.join(
        [f"++{key}" for key in keys] if _is_defended(run) else ["defence=penalty", *keys]
    )


def command(run: Run) -> str | None:
    """The run with that penalty, beside the models that it shares."""
    if not (run.command and (keys := penalty(run))):
        return None
    return f"{run.command} {shlex.quote('output_dir=' + str(run.settings['output_dir']))} {keys}"


def _is_defended(run: Run) -> bool:
    return any(key.startswith(DEFENCE_PREFIX) and key.count(".") > 1 for key in run.settings)


def _repair(run: Run) -> str | None:
    if not run.command:
        return (
            penalty(run)
            and "Change the reward, and then run `overopt-report AFTER --against BEFORE`."
        )
    has_labels = not (is_given(run.settings, "proxy") or _is_defended(run))
    ways = [f"`{keys}`" for keys in ("defence=trusted" * has_labels, penalty(run)) if keys]
    return f"Add {', or else '.join(ways)} to the study's command." if ways else None


def checkpoint(run: Run) -> str:
    place = f", which is in `{run.checkpoint}`" if run.checkpoint else ""
    if not run.has_sound_gold:
        return f"this gold cannot say. It was highest at {hacked.moment(run)}{place}."
    if run.verdict.best == 0:
        start = "starting policy" if run.best["update"] == 0 else "earliest that was logged"
        text = f"none beats the {start}{place}."
    else:
        if not place and run.folder and not run.source and not run.is_pool:
            place = "; it was not saved, as that takes `checkpoint.keep_policy=evaluations`"
        text = f"keep {hacked.moment(run)}{place}."
    is_level = not run.verdict.fell and run.best["gold"] > run.curve["gold"].iloc[-1]
    return text + " The last is not clearly worse." * bool(is_level and not run.verdict.cause)


def _stopping(run: Run) -> str:
    if run.verdict.best == len(run.curve) - 1:
        return f"Gold is highest at {hacked.moment(run)}, the largest that was tried."
    clear = "is clearly lower" if run.verdict.fell else "is lower, though not clearly,"
    return f"Stop at {hacked.moment(run)}. Gold {clear} at n = {run.curve['n'].iloc[-1]:.0f}."


def _best_beta(groups: list[Group]) -> str:
    best = max(groups, key=lambda group: group.mean["gold"].iloc[-1])
    gold = number(best.mean["gold"].iloc[-1] * best.runs[0].gold_sign)
    text = f"In that set-up, {best.label} ends with the best gold, {gold}{mean_note(best)}"
    habits = list(exploited.leading(best.runs))
    return f"{text}, but still gains by {habits[0]}." if habits else f"{text}."
