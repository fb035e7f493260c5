"""Reads the runs that wandb holds: ours from their record, other trainers' from their config."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from overopt.analysis.sources import spreadsheet, trainers, wandb_logs
from overopt.analysis.sources.columns import Choices, listed, missing
from overopt.analysis.sources.curves import drafts_in
from overopt.analysis.sources.folder import run_from, training_means
from overopt.analysis.sources.replicates import Draft, runs_from, unique
from overopt.analysis.sources.wandb_logs import Logged
from overopt.analysis.study.runs import Run
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.trees import flatten

_BETA = re.compile(r"(.*[./])?(beta|kl_beta|(init_)?kl_coeff?)")
_OF_THE_CONFIG = ("run", "beta", "β", "seed", "ppo.beta", "ppo.seed")
_SEED = re.compile(r"(.*[./_])?seed")
# Where a run was stored differs between replicates, and decides nothing.
_STORAGE = re.compile(r"(.*[./])?(output_dir|logging_dir|run_name|hub_model_id)")


def read_wandb(source: str, choices: Choices) -> tuple[list[Run], list[str]]:
    """`source` is an address, or a folder of offline runs."""
    notes: list[str] = []
    logged = _newest(wandb_logs.read(source, notes), notes)
    # Ours first, so that they keep their ids if another trainer used the same name.
    logged.sort(key=lambda run: run.description is None)
    for run, name in zip(logged, unique([run.name for run in logged]), strict=True):
        run.name = name
    runs = [own for run in logged if run.description and (own := _ours(run, notes))]
    runs += _theirs([run for run in logged if not run.description], choices, notes)
    if not runs:
        raise UserError(" ".join([f"No run of {source} can be charted.", *notes]))
    return runs, notes


def _newest(logged: Sequence[Logged], notes: list[str]) -> list[Logged]:
    attempts = defaultdict(list)
    for run in logged:
        # Other trainers give one name to all seeds: there, only the same config is a repeat.
        config = None if run.description else json.dumps(run.config, sort_keys=True)
        attempts[run.name, config].append(run)
    kept = []
    for (name, _), repeats in attempts.items():
        kept.append(([run for run in repeats if run.finished] or repeats)[-1])
        if len(repeats) > 1:
            which = "newest finished" if kept[-1].finished else "newest"
            notes.append(f"Run {name} was logged {len(repeats)} times; the {which} one is used.")
    return kept


def _ours(run: Logged, notes: list[str]) -> Run | None:
    assert run.description is not None
    lines = [row for row in run.history if "eval/kl" in row]
    if not lines:
        notes.append(f"Run {run.name} has no evaluations, so it is left out.")
        return None
    try:
        if len({line["update"] for line in lines}) < len(lines):
            notes.append(f"Run {run.name} logged some updates again; the later values are used.")
        found = run_from(run.description, lines, finished=run.finished, folder=None)
        return replace(found, training=training_means(run.history))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"What wandb holds of run {run.name} is damaged ({type(error).__name__}: {error}). "
            "Move it to another group, or give the study's folder instead."
        ) from None


def _theirs(logged: Sequence[Logged], choices: Choices, notes: list[str]) -> list[Run]:
    drafts, tally, assumed = [], Counter[str](), list[str]()
    left_out = defaultdict(list)
    for run in logged:
        try:
            counts = Counter[str]()
            drafts.append(_draft(run, choices, counts, assumed))
            tally += counts
        except UserError as error:
            # Unlike a file, a logged run cannot be corrected, so it must not block the others.
            left_out[str(error)].append(run.name)
    notes += [f"Left out: {listed(names)}. {reason}" for reason, names in left_out.items()]
    notes += dict.fromkeys(assumed)
    return runs_from(drafts, tally, notes)


def _draft(run: Logged, choices: Choices, tally: Counter[str], assumed: list[str]) -> Draft:
    config, columns = flatten(run.config), choices.columns
    switched_on = None if "beta" in columns else trainers.verls_beta_keys(config)
    beta_keys = _keys(config, "beta", _BETA, columns) if switched_on is None else switched_on
    if len({repr(config[key]) for key in beta_keys}) > 1:
        assumed.append(f"β may be {' or '.join(beta_keys)}: choose with --column beta=NAME.")
        beta_keys = []
    beta = 0.0 if switched_on == [] else None
    if beta_keys:
        try:
            beta = float(config[beta_keys[0]])
        except (TypeError, ValueError):
            raise UserError(
                f"{beta_keys[0]} is no number. Name β with --column beta=KEY."
            ) from None
    if beta_keys and "beta" not in columns:
        assumed.append(f"β is read from the config's {beta_keys[0]}.")

    by_name = columns.get("seed") == "run"
    seed_keys = _keys(config, "seed", _SEED, {} if by_name else columns)
    seeds = [config[key] for key in seed_keys]
    seed = "/".join(map(str, seeds)) if len(seeds) > 1 else next(iter(seeds), None)

    storage = [key for key in config if _STORAGE.fullmatch(key)]
    if storage:
        assumed.append(f"Differences in {listed(storage)} do not keep runs apart.")
    aside = {*beta_keys, *seed_keys, *filter(_SEED.fullmatch, config), *storage}
    if not run.history:
        raise UserError("Nothing has been logged.")
    logged = {ours: theirs for ours, theirs in columns.items() if ours not in _OF_THE_CONFIG}
    choices = trainers.with_settings(replace(choices, columns=logged), config)
    # A β that is logged at each step is a controller's, and does not tell runs apart.
    rows = [{name: row[name] for name in row if name not in _OF_THE_CONFIG} for row in run.history]
    sheet = spreadsheet.of_log(list(enumerate(rows, start=1)))
    (draft,) = drafts_in(sheet, run.name, choices, True, tally, assumed)
    return replace(
        draft,
        beta=beta,
        seed=run.name if by_name else seed,
        settings={key: value for key, value in config.items() if key not in aside},
        finished=run.finished,
    )


def _keys(
    config: Mapping[str, Any], ours: str, usual: re.Pattern[str], columns: Mapping[str, str]
) -> list[str]:
    if ours in columns:
        if columns[ours] not in config:
            raise missing(sorted(config), ours, columns[ours])
        return [columns[ours]]
    return [key for key in sorted(config) if usual.fullmatch(key) and config[key] is not None]
