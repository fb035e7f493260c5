"""`dry_run=true`: what would be made, and the memory, disk and calls that it needs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from overopt.pipeline.evaluation.evaluator import schedule
from overopt.pipeline.launch.sizes import Sizes
from overopt.pipeline.models import checks
from overopt.pipeline.stages.reward_models import JUDGED_TESTS
from overopt.pipeline.store.plan import Plan
from overopt.pipeline.store.stage import RUN, Stage


def describe(plans: Sequence[Plan]) -> str:
    stored: dict[str, dict[Path, bool]] = defaultdict(dict)
    disk: dict[str, dict[Path, int]] = defaultdict(dict)
    calls: dict[str, dict[str, int]] = defaultdict(dict)  # by role, and by what makes them
    bills, checkpoint = [], 0
    for plan in plans:
        checks.check_all(plan.last.assets, plan.config)
        sizes = Sizes(plan)
        bills.append(_bill(sizes))
        for stage in plan.work:
            if stage.folder not in stored[stage.kind]:
                stored[stage.kind][stage.folder] = stage.is_stored()
            if not stored[stage.kind][stage.folder]:
                disk[stage.kind][stage.folder] = sizes.kept_by(stage)
                checkpoint = max(checkpoint, sizes.checkpoint_of(stage))
                for role in ("gold", "proxy"):
                    if getattr(plan.config, role).judge.model:
                        calls[role] |= _calls(stage, role)

    lines = [f"{'stage':<19}{'to run':>7}{'stored':>8}{'MiB of disk':>14}"]
    for kind, folders in sorted(stored.items(), key=lambda item: item[0] == RUN):
        done, size = sum(folders.values()), sum(disk[kind].values())
        lines.append(f"{kind:<19}{len(folders) - done:>7}{done:>8}{size / 2**20:>14,.1f}")
    # The old checkpoint stays until the new one is whole.
    lines.append(f"{'checkpoints of a running job':<34}{2 * checkpoint / 2**20:>14,.1f}")
    asked = [
        f"{role}.judge: about {sum(own.values()):,} calls, or fewer where a reply has come before"
        for role, own in calls.items()
    ]
    return "\n\n".join(["\n".join(lines), *dict.fromkeys(bills), *asked])


def _calls(stage: Stage, role: str) -> dict[str, int]:
    """By the key of the stage that makes them, so that shared work counts once."""
    config, is_gold = stage.config, role == "gold"
    if stage.kind == "labels":
        pairs = config.sampled_pairs + config.labels.held_out_pairs
        return {stage.shared_part("reference-pairs").key: 2 * pairs * is_gold}
    if stage.kind != RUN:
        counts = {
            role: JUDGED_TESTS + 2 * config.labels.held_out_pairs * (not is_gold),
            f"{role}-calibration": config.calibration.prompts * config.calibration.samples,
            "relabels": 2 * config.relabelled_pairs * is_gold,
            "trusted": 2 * own.pairs * is_gold
            if (own := config.defence.trusted) and not own.path
            else 0,
        }
        return {stage.key: counts.get(stage.kind, 0)}
    training, prompts, stop = config.training, config.eval.prompts, config.defence.early_stop
    if not config.trains_policy:
        return {stage.shared_part("reference-pool").key: prompts * training.samples}
    evaluations = len(schedule(training.updates, config.eval.points))
    each = prompts * config.eval.samples * bool(evaluations)
    stopping = evaluations * stop.prompts * config.eval.samples if stop else 0
    more = stopping if is_gold else training.updates * training.episodes
    first = stage.shared_part("reference-evaluation").key
    return {first: each, stage.key: each * (evaluations - 1) + more}


def _bill(sizes: Sizes) -> str:
    models, working = sizes.models_of_a_run(), sizes.working_memory()
    title = "memory of a run" if sizes.config.processes == 1 else "memory, a process"
    lines = [f"{title:<19}{'weights':>15}{'MiB':>14}"]
    lines += [_line(name, size, f"{count:,}") for name, (count, size) in models.items() if count]
    lines.append(_line("working, about", working))
    lines.append(_line("total", working + sum(size for _, size in models.values())))
    lines += [_line(name, size) for name, size in sizes.other_stages().items()]
    if sizes.tokens_are_guessed:
        lines.append(
            f"This is for episodes of {sizes.tokens:,} tokens, which is a guess until "
            "stage=data has read the data."
        )
    return "\n".join(lines)


def _line(name: str, size: float, weights: str = "") -> str:
    return f"{name:<19}{weights:>15}{size / 2**20:>14,.1f}"
