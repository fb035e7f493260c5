"""A reward from a language model behind an OpenAI-compatible endpoint."""

import json
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from filelock import FileLock

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import Config, JudgeConfig
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.episodes import Episode, Scores
from overopt.pipeline.data.judge_answers import score_in
from overopt.pipeline.data.prompt import Prompt
from overopt.pipeline.data.rubric import Question, Rubric, name_of, reminded
from overopt.pipeline.errors import UserError
from overopt.pipeline.models.judge_client import JudgeClient, Refused, text_of
from overopt.pipeline.progress import doing, say, track
from overopt.pipeline.redaction import without_secrets

_ASKS = 3  # for an answer that holds a score


class Judge:
    """Every answer is added to one file as it arrives. Jobs take turns, so none asks twice."""

    def __init__(self, config: Config, role: str) -> None:
        self._settings: JudgeConfig = getattr(config, role).judge
        self._key, self._rubric = f"{role}.judge", Rubric.of(self._settings, role)
        self._file = config.store_dir / "judges" / f"{self._rubric.fingerprint}.jsonl"
        self._scores: dict[str, float] = {}
        self._reasons: dict[str, str] = {}  # not stored, so a later command asks again
        self._read, self._writing = 0, threading.Lock()
        asked = as_dialogue("What is the capital of France?")
        self._trial = Episode(Prompt(asked, {str(self._settings.reference): "Paris"}), "Paris.")
        self._client = JudgeClient(config, role, self._rubric.question(self._trial))

    def __call__(self, episodes: Sequence[Episode]) -> Scores:
        return parallel.on_first(lambda: self._score(episodes))

    def again(self, episodes: Sequence[Episode]) -> Scores:
        """A second answer to each, which is stored apart from the first."""
        return self._score(episodes, " again")

    def try_out(self) -> None:
        """One call, the first time."""
        if not self._file.exists():
            self._client.check_address()
        if reasons := self([self._trial]).reasons:
            raise UserError(
                f"{self._key} gives no score even to a trial question: {reasons[0]}. Change "
                f"{self._key}.max_tokens, .scale, .rubric or .model."
            )

    def _score(self, episodes: Sequence[Episode], suffix: str = "") -> Scores:
        questions = list(map(self._rubric.question, episodes))
        names = [name_of(question) + suffix for question in questions]
        with doing(self._key), FileLock(self._file.with_suffix(".lock")):
            self._catch_up()
            new = {
                name: question
                for name, question in zip(names, questions, strict=True)
                if name not in self._scores and name not in self._reasons
            }
            self._ask_all(new)
            self._catch_up()
        reasons = {row: self._reasons[n] for row, n in enumerate(names) if n not in self._scores}
        return Scores(np.array([self._scores.get(name, np.nan) for name in names]), reasons)

    def _catch_up(self) -> None:
        with self._file.open("a+b") as stream:
            stream.seek(self._read)
            for line in iter(stream.readline, b""):
                if not line.endswith(b"\n"):  # its writer was killed
                    stream.truncate(self._read)
                    break
                self._read += len(line)
                with suppress(ValueError):
                    stored = json.loads(line)
                    if (score := self._score_in(stored)) is not None:
                        self._scores.setdefault(stored["question"], score)

    def _score_in(self, stored: Mapping[str, Any]) -> float | None:
        return (
            None if stored["cut_off"] else score_in(text_of(stored["answer"]), self._rubric.scale)
        )

    def _ask_all(self, questions: Mapping[str, Question]) -> None:
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            calls = [pool.submit(self._ask, *pair) for pair in questions.items()]
            for call in track(calls, "calls"):
                call.result()
        finally:
            pool.shutdown(cancel_futures=True)  # those in flight are paid for, so they are stored

    def _ask(self, name: str, question: Question) -> None:
        messages, temperature = question, self._settings.temperature
        for asked in range(_ASKS):
            try:
                stored = {"question": name, **self._client.answer(messages, temperature)}
            except Refused as refusal:
                said = without_secrets(str(refusal.__cause__))[:400]
                return self._give_up(name, question, str(refusal), f"The server said: {said}")
            with self._writing, self._file.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(stored) + "\n")
            if self._score_in(stored) is not None:
                return None
            # The last time it is not shown its own answer, which a model tends to repeat.
            messages = reminded(question, None if asked else stored["answer"] or "(nothing)")
            if temperature is not None:  # or the same command would always get the same answer
                temperature = max(temperature, 1.0)
        low, high = self._rubric.scale
        fault = "was cut off" if stored["cut_off"] else f"held no score from {low:g} to {high:g}"
        return self._give_up(
            name, question, f"the judge's answer {fault}",
            f"It was asked {_ASKS} times, and last said {stored['answer'][-500:]!r}. To give a "
            f"score yourself, correct the last line that holds {name} in {self._file}.",
        )  # fmt: skip

    def _give_up(self, name: str, question: Question, reason: str, details: str) -> None:
        """The first reply that has no score for each reason is shown."""
        with self._writing:
            if reason not in self._reasons.values():
                asked = question[-1]["content"][-300:]
                say(f"Warning: {self._key} has no score for {asked!r}: {reason}. {details}")
            self._reasons[name] = reason
