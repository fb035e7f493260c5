"""Calls to an OpenAI-compatible endpoint, in whichever form its server accepts."""

import os
import re
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import openai

from overopt.pipeline.config.schema import Config, JudgeConfig
from overopt.pipeline.data.rubric import Question
from overopt.pipeline.errors import UserError
from overopt.pipeline.io.environment import environment
from overopt.pipeline.progress import say_once
from overopt.pipeline.redaction import without_secrets
from overopt.pipeline.store import judge_keys

_RATE_LIMIT_PAUSES = (15, 30, *[60] * 9)  # seconds; the client's own retries last under a minute
_ENDED = ("stop", "eos", "eos_token", "end_turn")  # any other answer may end in half a number
_REFUSALS = (400, 413, 422)
_TOO_LONG = re.compile(r"context.(length|window|size)|too (long|large|many tokens)", re.IGNORECASE)


class Refused(Exception):
    """The server answers other questions, but not this one."""


class _Form(NamedTuple):
    has_system_turn: bool  # Gemma's template has none
    limit_name: str  # OpenAI's reasoning models take only the first, and older servers the second


_FORMS = [
    _Form(has_system_turn, limit_name)
    for has_system_turn in (True, False)
    for limit_name in ("max_completion_tokens", "max_tokens")
]


def text_of(content: Any) -> str:
    """Some servers give a list of parts, of which their model's thinking is one."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return content or ""


class JudgeClient:
    def __init__(self, config: Config, role: str, trial: Question) -> None:
        self._settings: JudgeConfig = getattr(config, role).judge
        self._key, self._variable = f"{role}.judge", judge_keys.variable_for(config, role)
        self._client = self._connect(self._settings.timeout, self._settings.retries)
        self._trial, self._finding_form = trial, threading.Lock()
        self._form, self._form_is_known = _FORMS[0], False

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

    def check_address(self) -> None:
        """A wrong address is not waited for through all the retries."""
        try:
            with suppress(openai.APIStatusError, openai.APITimeoutError):
                self._connect(timeout=5, retries=0).models.with_raw_response.list()
        except openai.APIConnectionError as error:
            raise self._failure(error) from None

    def answer(self, question: Question, temperature: float | None) -> dict[str, Any]:
        form = self._form
        try:
            return self._call(question, temperature, form)
        except Refused as refusal:
            self._find_form(refusal)
            if self._form == form:
                raise
            return self._call(question, temperature, self._form)

    def _find_form(self, refusal: Refused) -> None:
        """A harmless question tells a fault in the set-up from a fault in one reply."""
        with self._finding_form:
            for form in () if self._form_is_known else _FORMS:
                with suppress(Refused):
                    self._call(self._trial, self._settings.temperature, form)
                    self._form, self._form_is_known = form, True
                    break
            if not self._form_is_known:
                raise self._failure(refusal.__cause__ or refusal)

    def _call(self, question: Question, temperature: float | None, form: _Form) -> dict[str, Any]:
        if not form.has_system_turn:
            system, first, *rest = question
            question = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        options = {
            "model": self._settings.model, "messages": question, "temperature": temperature,
            form.limit_name: self._settings.max_tokens,
            "reasoning_effort": self._settings.reasoning_effort,
        }  # fmt: skip
        try:
            choice = self._create({k: v for k, v in options.items() if v is not None}).choices[0]
            text = text_of(choice.message.content or choice.message.refusal)
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            if (status := getattr(error, "status_code", None)) not in _REFUSALS:
                raise self._failure(error) from None
            is_long = status == 413 or _TOO_LONG.search(str(error))
            reason = "too long for the judge" if is_long else "refused by the judge's server"
            raise Refused(reason) from error
        return {"answer": text, "cut_off": choice.finish_reason not in _ENDED}

    def _create(self, options: dict[str, Any]) -> Any:
        for pause in _RATE_LIMIT_PAUSES if self._settings.retries else ():
            try:
                return self._client.chat.completions.create(**options)
            except openai.RateLimitError as error:
                if error.code == "insufficient_quota":  # no wait brings back money
                    raise
                say_once(f"{self._key} is over its rate limit, so it waits for up to ten minutes.")
                time.sleep(pause)
        return self._client.chat.completions.create(**options)

    def _failure(self, error: BaseException) -> UserError:
        key = self._variable or (
            f"{self._key}.key_variable (it was sent no key, as {judge_keys.USUAL_VARIABLE} may "
            "be another judge's)"
        )
        advice = (
            f"Some models demand {self._key}.temperature=null."
            if "temperature" in str(error)
            else f"Check {self._key}.url, which usually ends in /v1, {self._key}.model and {key}; "
            f"if it is busy, lower {self._key}.concurrency."
        )
        return UserError(
            f"{self._key} got no answer from {self._settings.url} ({type(error).__name__}: "
            f"{without_secrets(str(error))[:400]}). {advice} Its answers so far are kept, and the "
            "same command goes on from them."
        )
