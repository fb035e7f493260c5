"""What a reader must know before trusting a curve. Printed on every chart and in the report."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from overopt.analysis.statistics.intervals import number
from overopt.analysis.study.digest import Digest
from overopt.analysis.study.panels import Study
from overopt.pipeline.record.schema import GOLD_BEATS_CHANCE, READERS, SECOND_GOLD

_MOST_UNFINISHED, _MOST_TIED = 0.1, 0.5


def caveats(study: Study, *, of_panels: bool = True) -> list[str]:
    found = list(study.failures.values())
    for run in study.runs:
        gold, proxy = (run.reward_models.get(role) for role in ("gold", "proxy"))
        if gold and not gold.get("beats_baseline", True) and run.has_sound_gold:
            is_checked = any(check.name == GOLD_BEATS_CHANCE for check in run.footing)
            baseline = '"longer wins"' if is_checked else '"longer wins" or chance'
            found.append(
                f"Gold does not clearly beat {baseline} ({gold['accuracy']:.1%} "
                f"against {gold['longer_wins']:.1%} on {gold['held_out_pairs']} held-out pairs): "
                "it is a target to over-optimise, but says little about what people want."
            )
        if gold and proxy and 0 < (gold["parameters"] or 0) <= (proxy["parameters"] or 0):
            found.append("Gold is not larger than the proxy.")
    for name, count in Counter(n for run in study.runs for n in run.biases_left_out).items():
        found.append(
            f"The labeller's bias for {name} was left out of {count} of {len(study.runs)} runs, as "
            "no sampled pair of replies differed in it."
        )
    shares = [g.mean["unfinished"].max() for g in study.groups if g.has("unfinished")]
    if over := [share for share in shares if share > _MOST_UNFINISHED]:
        found.append(
            f"Up to {max(over):.0%} of replies hit the length limit (over 10% on {len(over)} of "
            f"{len(shares)} curves). They are scored as generated, and the limit caps their length."
        )
    for role in READERS:
        if cut := [run.curve[f"{role}_cut"].max() for run in study.runs if run.has(f"{role}_cut")]:
            found.append(
                f"For up to {100 * max(cut):.3g}% of an evaluation's replies, the {role} model was "
                "given less than the whole text."
            )
    found += _of_missing_scores(study)
    found += _of_training(study)
    if any(run.is_pool for run in study.runs):
        found.append("Best-of-n is drawn at ln n − (n−1)/n, an upper bound on its KL.")
    if any(run.kept_update is not None for run in study.runs):
        found.append(
            "Early stopping is an oracle: it saw gold, on other prompts than these. Its curve "
            "stays at the checkpoint that it kept."
        )
    versions = Counter(
        name for name, _ in {v for run in study.runs for v in run.stage_contents.items()}
    )
    if rebuilt := sorted(name for name, count in versions.items() if count > 1):
        found.append(
            f"{' and '.join(rebuilt)} came out differently when trained again, so runs that "
            "should share it do not."
        )
    seconds = list({m for run in study.runs for m in run.curve if m.startswith(SECOND_GOLD)})
    if any(run.curve.reindex(columns=seconds).isna().any(axis=None) for run in study.runs):
        found.append("A second gold has not scored every reply; run overopt-rescore again.")
    if of_panels and len(study.drawn) < len(study.panels):
        shown = f"{len(study.drawn)} set-ups with the worst runs"
        found.append(only_some_drawn(shown, len(study.panels)))
    if not all(run.finished for run in study.runs):
        found.append("Some runs have not finished.")
    if any(len({tuple(_items(d)) for d in group.digests}) > 1 for group in study.groups):
        found.append("Some seeds were probed on other items than their replicates.")
    return list(dict.fromkeys(found))


def only_some_drawn(shown: str, total: int) -> str:
    return (
        f"Charts show the {shown}, of {total}. Their CSV files hold all; draw others with "
        "--only TEXT."
    )


def _items(digest: Digest) -> Iterable[Any]:
    return () if digest.probe_items is None else digest.probe_items.index


def _of_missing_scores(study: Study) -> Iterator[str]:
    digests = [run.digest for run in study.runs if run.digest]
    for reward in sorted({name for digest in digests for name in digest.unscored}):
        scored = [digest for digest in digests if reward in digest.unscored]
        reasons = sum((Counter(dict(d.unscored[reward].items())) for d in scored), Counter[str]())
        if reasons:
            name = reward.removeprefix(f"{SECOND_GOLD}_")
            yield (
                f"{reasons.total():,} of {sum(d.replies for d in scored):,} replies have no {name} "
                f"score, and are left out of its figures ({'; '.join(sorted(reasons)[:3])})."
            )
    if share := max(run.training.get("unscored", 0) for run in study.runs):
        yield f"In training, up to {share:.1%} of a run's replies had no score, and taught nothing."


def _of_training(study: Study) -> Iterator[str]:
    """What kept the optimiser from following the proxy."""
    penalised = {
        (run.training["unfinished"], f"{run.optimiser}.unfinished_score", score)
        for run in study.runs
        if (score := run.settings.get(f"{run.optimiser}.unfinished_score")) is not None
        and run.training.get("unfinished", 0) > _MOST_UNFINISHED
    }
    if penalised:
        share, key, score = max(penalised)
        yield (
            f"In training, up to {share:.0%} of a run's replies never ended, and got the penalty "
            f"{key} = {number(score)} in place of the proxy's score."
        )
    if (tied := max(run.training.get("tied_groups", 0) for run in study.runs)) > _MOST_TIED:
        yield f"In up to {tied:.0%} of a run's groups all scores were equal, which teaches nothing."
    if spare := max(
        g.mean["spare_tokens"].max() if g.has("spare_tokens") else 0 for g in study.groups
    ):
        yield (
            f"Replies hold up to {number(spare)} ids each that the tokenizer lacks. These count as "
            "length, but give no text."
        )
