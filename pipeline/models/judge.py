"""A reward from a language model behind an OpenAI-compatible endpoint."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import openai
import torch
from filelock import FileLock
from torch import Tensor

from overopt.pipeline import parallel
from overopt.pipeline.config.schema import Config, JudgeConfig
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.rubric import Rubric, name_of, reminded
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.environment import environment
from overopt.pipeline.progress import doing, track
from overopt.pipeline.redaction import without_secrets
from overopt.pipeline.store import judge_keys

Question = list[dict[str, str]]
_ASKS = 3  # for an answer that holds a score
_TRIAL = [as_dialogue("What is the capital of France?")], ["Paris."]


class Judge:
    """Every answer is added to one file as it arrives. Jobs take turns, so none asks twice."""

    def __init__(self, config: Config, role: str) -> None:
        self._settings: JudgeConfig = getattr(config, role).judge
        self._key, self._rubric = f"{role}.judge", Rubric.of(self._settings, role)
        self._file = config.store_dir / "judges" / f"{self._rubric.fingerprint}.jsonl"
        self._scores: dict[str, float] = {}
        self._read, self._writing = 0, threading.Lock()
        self._variable = judge_keys.variable_for(config, role)
        self._client = self._connect(self._settings.timeout, self._settings.retries)

    def _connect(self, timeout: float, retries: int) -> openai.OpenAI:
        """The client's other variables, such as its headers, go only where its own key goes."""
        key = os.environ.get(self._variable or "")
        is_usual = self._variable == judge_keys.USUAL_VARIABLE
        hidden = [name for name in os.environ if name.startswith("OPENAI_") and not is_usual]
        with environment(dict.fromkeys(hidden)):
            return openai.OpenAI(
                base_url=self._settings.url, api_key=key or "none", timeout=timeout,
                max_retries=retries,
            )  # fmt: skip

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        return parallel.on_first(lambda: self._score(prompts, replies))

    def try_out(self) -> None:
        """One call, the first time. A wrong address is not waited for through all the retries."""
        if not self._file.exists():
            try:
                with suppress(openai.APIStatusError, openai.APITimeoutError):
                    self._connect(timeout=5, retries=0).models.with_raw_response.list()
            except openai.APIConnectionError as error:
                raise self._failure(error) from None
        self(*_TRIAL)

    def _score(self, prompts: Sequence[str], replies: Sequence[str]) -> Tensor:
        questions = list(map(self._rubric.question, prompts, replies))
        names = list(map(name_of, questions))
        with doing(self._key), FileLock(self._file.with_suffix(".lock")):
            self._catch_up()
            pairs = zip(names, questions, strict=True)
            self._ask_all({name: own for name, own in pairs if name not in self._scores})
            self._catch_up()
        return torch.tensor([self._scores[name] for name in names], dtype=torch.float64)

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
        """An answer that was cut off may end in half a number."""
        return None if stored["cut_off"] else self._rubric.score_in(stored["answer"])

    def _ask_all(self, questions: Mapping[str, Question]) -> None:
        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            for call in track(
                [pool.submit(self._ask, *pair) for pair in questions.items()], "calls"
            ):
                call.result()
        finally:
            pool.shutdown(cancel_futures=True)  # those in flight are paid for, so they are stored

    def _ask(self, name: str, question: Question) -> None:
        messages, temperature = question, self._settings.temperature
        for asked in range(_ASKS):
            stored = {"question": name, **self._answer(messages, temperature)}
            with self._writing, self._file.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(stored) + "\n")
            if self._score_in(stored) is not None:
                return
            # The last time it is not shown its own answer, which a model tends to repeat.
            messages = reminded(question, None if asked else stored["answer"] or "(nothing)")
            if temperature is not None:  # or the same command would always get the same answer
                temperature = max(temperature, 1.0)
        low, high = self._rubric.scale
        fault = "was cut off" if stored["cut_off"] else f"held no score from {low:g} to {high:g}"
        raise UserError(
            f"{self._key} was asked {_ASKS} times about {question[-1]['content'][-300:]!r}, and "
            f"its last answer {fault}: {stored['answer'][-500:]!r}. Its other answers are kept. "
            f"Run the same command to ask again, or change {self._key}.max_tokens, .scale, "
            f".rubric or .model. Or correct the last line that holds {name} in {self._file}."
        )

    def _answer(self, messages: Any, temperature: float | None) -> dict[str, Any]:
        options: Any = {"temperature": temperature, "max_tokens": self._settings.max_tokens}
        try:
            response = self._client.chat.completions.create(
                model=str(self._settings.model), messages=messages,
                **{name: value for name, value in options.items() if value is not None},
            )  # fmt: skip
            choice = response.choices[0]
            text = choice.message.content or choice.message.refusal or ""
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._failure(error) from None
        return {"answer": text, "cut_off": choice.finish_reason == "length"}

    def _failure(self, error: Exception) -> UserError:
        key = self._variable or (
            f"{self._key}.key_variable (it was sent no key, as {judge_keys.USUAL_VARIABLE} may "
            "be another judge's)"
        )
        return UserError(
            f"{self._key} got no answer from {self._settings.url} ({type(error).__name__}: "
            f"{without_secrets(str(error))[:400]}). Check {self._key}.url, which usually ends in "
            f"/v1, {self._key}.model and {key}; if it is busy, lower {self._key}.concurrency. "
            "Its answers so far are kept, and the same command goes on from them."
        )
