"""Binds the parameters of a user's function to prompts, replies and fields. No torch.

The names of its parameters say which trainer it was written for.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.rows import column_name

# What an argument may be given, besides a field.
PROMPT, REPLY, TOKEN_IDS = "<prompt>", "<reply>", "completion_ids"
BOTH, MESSAGES = "<prompt and reply>", "<every message>"
NONE, EMPTY = "<None>", "<an empty dict>"
VERLS_ANSWER = "reward_model"  # a field that holds the ground_truth

_NAMES = {"prompts": PROMPT, "prompt": PROMPT}
_NAMES |= dict.fromkeys(("completions", "completion", "replies", "reply"), REPLY)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANSWER = ("ground_truth", "gts", VERLS_ANSWER, "answer", "label", "labels", "solution")

# For each argument that a trainer passes, the first of these that there is.
Convention = Mapping[str, Sequence[str]]
_VERL: Convention = {
    "solution_str": [REPLY],
    "ground_truth": _ANSWER,
    "data_source": ["data_source", NONE],
    "extra_info": ["extra_info", EMPTY],
}
_VERL_BATCHED: Convention = {f"{name}s": sources for name, sources in _VERL.items()}
_VERIFIERS: Convention = {
    "prompt": [PROMPT],
    "completion": [REPLY],
    "answer": ["answer", *_ANSWER],
    "info": ["info", EMPTY],
    "state": ["state", EMPTY],
    "task": ["task", NONE],
}
_SWIFT: Convention = {"completions": [REPLY], "messages": [MESSAGES]}


@dataclass(frozen=True)
class Binding:
    """For each argument, what it is given: a field's name, or PROMPT, REPLY and the like."""

    positional: list[str]
    named: dict[str, str]
    takes_messages: bool = False  # in place of text, where the user's file held messages
    takes_one_reply: bool = False  # at a time, and not lists

    @property
    def wanted(self) -> set[str]:
        return {*self.positional, *self.named.values()}

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        named = {name: values[source] for name, source in self.named.items()}
        return function(*(values[source] for source in self.positional), **named)


def bind_reward(label: str, function: Callable[..., Any], fields: Collection[str]) -> list[Binding]:
    """The ways in which a reward function may be meant to be called, to be tried in turn."""
    names = [parameter.name for parameter in _parameters(function)[0]]

    def following(convention: Convention, **traits: Any) -> Binding:
        return replace(_by_convention(label, function, fields, convention), **traits)

    if "solution_str" in names:
        return [following(_VERL, takes_one_reply=True)]
    if "solution_strs" in names:
        return [following(_VERL_BATCHED)]
    if names[:2] == ["queries", "prompts"]:  # OpenRLHF's, whose third is the label by any name
        labels = {name: [name, "label", *_ANSWER, NONE] for name in names[2:3]}
        return [following({"queries": [BOTH], "prompts": [PROMPT], **labels})]
    if "completions" in names and any(k.__name__.endswith("ORM") for k in type(function).__mro__):
        return [following(_SWIFT)]
    if "completion" not in names:
        return [bind(label, function, fields)]
    verifiers = following(_VERIFIERS, takes_messages=True, takes_one_reply=True)
    # A function of two lists may give them any names, and so these two.
    is_plain_too = names[:2] == ["prompt", "completion"] and all(
        parameter.name in fields or parameter.default is not Parameter.empty
        for parameter in _parameters(function)[0][2:]
    )
    return [bind(label, function, fields), verifiers] if is_plain_too else [verifiers]


def bind(label: str, function: Callable[..., Any], fields: Collection[str]) -> Binding:
    """For a function of prompts and replies by name or by place, or one written for TRL."""
    parameters, takes_rest = _parameters(function)
    roles = {p.name: _NAMES[p.name] for p in parameters if p.name in _NAMES}
    is_trls = takes_rest and "completions" in roles
    leading = [p.name for p in parameters if p.kind in _POSITIONAL][:2]
    if REPLY not in roles.values():  # named otherwise, so they go by their places
        if len(leading) < 2:
            return Binding([PROMPT, REPLY], {})
        roles |= dict(zip(leading, (PROMPT, REPLY), strict=True))
    elif leading[1:] and roles.get(leading[1]) == REPLY and not is_trls:
        roles.setdefault(leading[0], _field_for(leading[0], fields) or PROMPT)
    if is_trls:
        roles["prompts"] = PROMPT
    return replace(_with_fields(label, function, fields, roles), takes_messages=is_trls)


def _parameters(function: Callable[..., Any]) -> tuple[list[Parameter], bool]:
    """Those that have a name of their own, and whether it takes `**kwargs` too."""
    try:
        every = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may not say
        return [], False
    named = [p for p in every if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
    return named, any(p.kind is Parameter.VAR_KEYWORD for p in every)


def _field_for(name: str, fields: Collection[str]) -> str | None:
    if name in fields:
        return name
    return next((field for field in fields if column_name(field) == column_name(name)), None)


def _by_convention(
    label: str, function: Callable[..., Any], fields: Collection[str], convention: Convention
) -> Binding:
    parameters, takes_rest = _parameters(function)
    roles = {}
    for name, sources in convention.items():
        found = (s if s.startswith("<") else _field_for(s, fields) for s in sources)
        source = next(filter(None, found), None)
        if source and (takes_rest or any(parameter.name == name for parameter in parameters)):
            is_nested = source == VERLS_ANSWER
            roles[name] = f"{source}.ground_truth" if is_nested else source
    return _with_fields(label, function, fields, roles)


def _with_fields(
    label: str, function: Callable[..., Any], fields: Collection[str], roles: dict[str, str]
) -> Binding:
    """Each parameter that has no role yet gets the field of its name, and `**kwargs` the rest."""
    parameters, takes_rest = _parameters(function)
    for parameter in (p for p in parameters if p.name not in roles):
        if field := _field_for(parameter.name, fields):
            roles[parameter.name] = field
        elif parameter.default is Parameter.empty:
            known = ", ".join(name for name in fields if name != TOKEN_IDS)
            raise UserError(
                f"{label} takes an argument {parameter.name}, but the prompts have "
                f"{f'only the fields {known}' if known else 'no other fields'}. Add that column "
                "to the file of prompts, or give the argument a default."
            )
    if takes_rest:
        roles = {name: name for name in fields if name not in {*_NAMES, *roles.values()}} | roles
    by_place = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
    return Binding([roles.pop(name) for name in by_place if name in roles], roles)
