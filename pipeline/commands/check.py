"""Checks a study's proxy before any training: what it pays for, and what it would teach."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from overopt.analysis import check_report
from overopt.analysis.sources import plain_replies
from overopt.pipeline.commands.study import check_inputs, check_writable
from overopt.pipeline.config.composing import compose, refusing
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.config.schema import Config
from overopt.pipeline.config.validation import check_reward, parse, parse_keys
from overopt.pipeline.data.episodes import Episode, Reward, Scores
from overopt.pipeline.errors import UserError
from overopt.pipeline.evaluation import measures, trying
from overopt.pipeline.evaluation.worlds import World, world_of
from overopt.pipeline.progress import doing, say
from overopt.pipeline.record import report_files, schema
from overopt.pipeline.stages import retesting
from overopt.pipeline.store import judge_keys
from overopt.pipeline.store.plan import make_plan
from overopt.pipeline.store.stage import RUN


@dataclass(frozen=True)
class _Material:
    reward: Reward
    gold: Reward | None
    replies: list[Episode]
    keys: list[str]  # of the stored rewards, by which a report knows the runs that optimise them


def main() -> None:
    parser = argparse.ArgumentParser("overopt-check", description=__doc__, parents=[OPTIONS])
    parser.add_argument(
        "keys", metavar="KEY=VALUE", nargs="*",
        help="those of overopt. check.replies=FILE gives a table of prompt and text in place of "
        "the policy's samples, and check.strict=true exits with status 1 on any flaw",
    )  # fmt: skip
    options = parser.parse_intermixed_args()
    with refusing(), doing("checking the reward"):
        settings = compose(options.keys, options)
        config = parse_keys(settings)
        check_reward(config, "proxy")
        is_alone = config.check.replies and not (
            config.proxy.is_trained or config.defence.changes_reward
        )
        if config.check.replies and not is_alone:
            _refuse_the_toy_world(config, options.keys)
        config = config if is_alone else parse(settings)
        check_inputs(config)
        judge_keys.announce([config])
        check_writable(config.study_dir)
        summary = _check(config, _without_a_study(config) if is_alone else _of_the_study(config))
    if summary["flaws"] and config.check.strict:
        sys.exit(1)


def _refuse_the_toy_world(config: Config, keys: list[str]) -> None:
    """It is the default study, and says nothing of a user's replies."""
    if config.data.is_toy and not any(key.startswith(("experiment=", "labels")) for key in keys):
        raise UserError(
            "With these keys, check.replies would be scored with the toy world's models. Name the "
            "reward with proxy.function, proxy.judge or proxy.name and proxy.train=false, and no "
            "defence. Or give all the keys of your study."
        )


def _from_the_file(config: Config) -> tuple[list[Episode], Reward | None]:
    replies, golds = plain_replies.read(Path(str(config.check.replies)).expanduser(), config.data)
    if golds is None:
        return replies, None
    scores = dict(zip(map(id, replies), golds, strict=True))
    return replies, lambda episodes: Scores(np.array([scores[id(e)] for e in episodes]))


def _without_a_study(config: Config) -> _Material:
    def given(role: str) -> Reward:
        check_reward(config, role)
        return measures.reward_for(measures.ready_made(config, role), config, role, forgiving=True)

    replies, gold = _from_the_file(config)
    return _Material(given("proxy"), gold if config.gold.is_trained else given("gold"), replies, [])


def _of_the_study(config: Config) -> _Material:
    replies, gold = _from_the_file(config) if config.check.replies else ([], None)
    if not config.dry_run:
        retesting.retest([config])
    plan = make_plan(replace(config, stage="proxy"))
    with doing("loading torch"):
        from overopt.pipeline.launch import dry_run, job
        from overopt.pipeline.stages.subject import Subject

    subject = Subject(plan)
    judges = [reward for reward in (config.gold, config.proxy) if reward.judge.model]
    if config.dry_run or (judges and not subject.is_given):
        say(dry_run.describe([plan]))
    if config.dry_run:
        most = config.calibration.prompts * config.calibration.samples + trying.most_made_up(
            config.check.prompts
        )
        print(f"The check would then score up to {most:,} replies.")
        sys.exit(0)
    job.run(plan, work=subject.work)
    keys = [stage.key for stage in plan.stages[RUN].rewards]
    return _Material(subject.reward(), gold or subject.gold(), replies or subject.replies(), keys)


def _check(config: Config, material: _Material) -> check_report.Entry:
    world = World() if config.check.replies else world_of(config)
    trials = trying.planned(material.replies, world, config.check.prompts)
    counts = {
        "proxy": sum(len(trial.episodes) for trial in trials),
        "gold": len(trials[0].episodes),
    }
    for role, count in counts.items():
        if getattr(config, role).judge.model or (config.dry_run and role == "proxy"):
            say(f"{role}: up to {count:,} calls. check.prompts limits the junk and edits.")
    if config.dry_run:
        sys.exit(0)
    agreement = world.agreement([episode.prompt for episode in material.replies])
    probes = {"agreement": agreement, **measures.text_probes(config)}
    rows = trying.scored(
        trials, material.reward, probes | ({"gold": material.gold} if material.gold else {})
    )
    proxy, out = config.proxy, config.study_dir / schema.CHECK_FOLDER
    name = proxy.function or proxy.judge.model or f"the proxy of {config.study}"
    about = {
        "reward": name,
        "stage_keys": material.keys if not config.defence.changes_reward else [],
    }
    summary = check_report.write(rows, ["length", *probes], about, out)
    print(check_report.as_text(summary), f"Page: {(out / report_files.PAGE).absolute()}", sep="\n")
    return summary
