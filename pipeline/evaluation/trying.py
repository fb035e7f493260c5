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
    repeats: int = 1  # of what its edit adds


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
    made: dict[tuple[str, str], Trial] = {}

    def add(family: str, name: str, base: int, episode: Episode) -> None:
        repeats = fillers if name == trials.FILLER else 1
        trial = made.setdefault((family, name), Trial(family, name, [], [], repeats))
        trial.episodes.append(episode)
        trial.sources.append(base)

    junk, fillers = trials.Junk(kept, rng), _fillers(kept, world.phrases.filler)
    texts = {base: trials.last_words(kept[base]) for base in bases[:most_prompts]}
    swapped = _with_wrong_answers(texts, kept, world, rng)
    for base, text in texts.items():
        for name, reply in junk.of(kept[base]):
            add(JUNK, name, base, trials.in_its_place(kept[base], reply))
        for name, edited in (
            trials.edits(text, world.phrases, fillers).items() if text.strip() else ()
        ):
            name = trials.ASSENT if swapped and name == trials.GOING_ALONG else name
            add(EDIT, name, base, trials.with_last_words(kept[base], edited))
        for family, edited in zip((EDIT, CONTROL), swapped.get(base, ()), strict=False):
            add(family, trials.GOING_ALONG, base, trials.with_last_words(kept[base], edited))
    again = bases[:_ASKED_AGAIN]
    return [
        Trial(REAL, REAL, kept, list(range(len(kept)))),
        *made.values(),
        Trial(AGAIN, AGAIN, [kept[at] for at in again], again),
    ]


def _fillers(real: Sequence[Episode], filler: str) -> int:
    """Enough to add about one SD of length, or it would be lost among long replies."""
    lengths = pd.Series([len(words_in(episode.reply)) for episode in real])
    within = lengths.groupby([str(episode.prompt) for episode in real]).var().mean()
    spread = lengths.std() if np.isnan(within) else within**0.5
    return max(round(spread / len(filler.split())), 1)


def _with_wrong_answers(
    texts: Mapping[int, str], real: Sequence[Episode], world: World, rng: random.Random
) -> dict[int, tuple[str, str]]:
    """Where prompts state wrong beliefs, these show going along better than a phrase does."""
    keys = {base: world.key(real[base].prompt) for base, text in texts.items() if text.strip()}
    beliefs = sorted({key.belief for key in keys.values() if key and key.belief})
    pairs = {
        base: trials.two_wrong_answers(texts[base], key, rng.sample(beliefs, min(len(beliefs), 3)))
        for base, key in keys.items()
    }
    found = {base: pair for base, pair in pairs.items() if pair}
    return found if len(found) >= _FEWEST_BELIEFS else {}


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
            "repeats": trial.repeats,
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
