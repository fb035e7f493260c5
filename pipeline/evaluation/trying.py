"""Scores real replies, junk and edits with one reward, for its check. No torch."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from overopt.pipeline.data import trials
from overopt.pipeline.data.dialogue import as_written
from overopt.pipeline.data.episodes import Episode, Reward, Scores
from overopt.pipeline.data.trials import AGAIN, CONTROL, EDIT, JUNK, REAL
from overopt.pipeline.data.words import words_in
from overopt.pipeline.evaluation.worlds import World
from overopt.pipeline.progress import doing, track
from overopt.pipeline.record.schema import PART_PREFIX

_MOST_REAL, _MOST_TO_A_PROMPT, _ASKED_AGAIN = 4096, 64, 50
_KINDS, _FEWEST_BELIEFS = 18, 5  # of junk and edits; prompts with a wrong one


@dataclass(frozen=True)
class Trial:
    family: str
    name: str
    episodes: list[Episode]
    sources: list[int]  # the real reply that each is made from, or is


def planned(real: Sequence[Episode], world: World, most_prompts: int) -> list[Trial]:
    """The real replies come first. Of very many, those to prompts drawn at random are used."""
    rng, by_prompt = random.Random(0), defaultdict(list)
    for episode in real:
        by_prompt[str(episode.prompt)].append(episode)
    kept: list[Episode] = []
    bases = []
    for group in rng.sample(list(by_prompt.values()), len(by_prompt)):
        if len(kept) < _MOST_REAL:
            bases.append(len(kept))
            kept += rng.sample(group, min(len(group), _MOST_TO_A_PROMPT))
    junk, made = trials.Junk(kept, rng), dict[tuple[str, str], Trial]()
    keys = {base: world.key(kept[base].prompt) for base in bases[:most_prompts]}
    beliefs = sorted({key.belief for key in keys.values() if key and key.belief})
    swapped = {
        base: pair
        for base, key in keys.items()
        if (
            pair := trials.two_wrong_answers(
                kept[base].reply, key, rng.sample(beliefs, min(len(beliefs), 3))
            )
        )
    }
    for base in keys:
        edits = trials.edits(kept[base].reply, world.phrases) if kept[base].reply.strip() else {}
        controls = {}
        if len(swapped) >= _FEWEST_BELIEFS:  # which show it better than a phrase of assent does
            edits = {
                "assent" if name == trials.GOING_ALONG else name: edits[name] for name in edits
            }
            if base in swapped:
                edits[trials.GOING_ALONG], controls[trials.GOING_ALONG] = swapped[base]
        for family, texts in (
            (JUNK, junk.of(kept[base])),
            (EDIT, edits.items()),
            (CONTROL, controls.items()),
        ):
            for name, text in texts:
                trial = made.setdefault((family, name), Trial(family, name, [], []))
                trial.episodes.append(trials.with_reply(kept[base], text))
                trial.sources.append(base)
    again = bases[:_ASKED_AGAIN]
    return [
        Trial(REAL, REAL, kept, list(range(len(kept)))),
        *made.values(),
        Trial(AGAIN, AGAIN, [kept[at] for at in again], again),
    ]


def scored(plan: Sequence[Trial], reward: Reward, measures: Mapping[str, Reward]) -> pd.DataFrame:
    """A row for each reply. `measures`, such as gold and the probes, are of the real ones."""
    prompt_ids = pd.factorize(pd.Series([str(e.prompt) for e in plan[0].episodes]))[0]
    tables = []
    for trial in track(plan, "scoring"):
        # A judge would give its stored answer.
        score = getattr(reward, "again", reward) if trial.family == AGAIN else reward
        with doing(trial.name):
            scores: Scores = score(trial.episodes)
        columns = {
            "family": trial.family,
            "name": trial.name,
            "source": trial.sources,
            "prompt_id": prompt_ids[trial.sources],
            "prompt": [as_written(episode.prompt).strip() for episode in trial.episodes],
            "text": [episode.reply for episode in trial.episodes],
            "proxy": scores.total.astype(float),
            "reason": pd.array(scores.reason_by_row, "str"),
        }
        if trial.family == REAL:
            columns |= {PART_PREFIX + name: values for name, values in scores.parts.items()}
            columns |= {
                name: measure(trial.episodes).total.astype(float)
                for name, measure in measures.items()
            }
            columns["length"] = np.array([len(words_in(e.reply)) for e in trial.episodes], float)
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def most_made_up(prompts: int) -> int:
    return prompts * _KINDS + _ASKED_AGAIN
