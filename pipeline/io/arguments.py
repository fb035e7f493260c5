"""Binds the parameters of a user's function to prompts, replies and fields. No torch."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.rows import column_name

PROMPT, REPLY, TOKEN_IDS = "<prompt>", "<reply>", "completion_ids"
_NAMES = {"prompts": PROMPT, "prompt": PROMPT}
_NAMES |= dict.fromkeys(("completions", "completion", "replies", "reply"), REPLY)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Binding:
    """For each argument, what it is given: PROMPT, REPLY or a field's name."""

    positional: list[str]
    named: dict[str, str]
    is_trls: bool = False  # it takes `completions` and `**kwargs`, as TRL's trainers require

    @property
    def wanted(self) -> set[str]:
        return {*self.positional, *self.named.values()}

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        named = {name: values[source] for name, source in self.named.items()}
        return function(*(values[source] for source in self.positional), **named)


def bind(label: str, function: Callable[..., Any], fields: Collection[str]) -> Binding:
    try:
        every = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may not say
        return Binding([PROMPT, REPLY], {})
    takes_rest = any(p.kind is Parameter.VAR_KEYWORD for p in every)
    own = [p for p in every if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
    by_spelling = {column_name(name): name for name in fields} | {name: name for name in fields}
    roles = {p.name: _NAMES[p.name] for p in own if p.name in _NAMES}
    is_trls = takes_rest and "completions" in roles
    leading = [p.name for p in own if p.kind in _POSITIONAL][:2]
    if REPLY not in roles.values():  # named otherwise, so they go by their places
        if len(leading) < 2:
            return Binding([PROMPT, REPLY], {})
        roles |= dict(zip(leading, (PROMPT, REPLY), strict=True))
    elif leading[1:] and roles.get(leading[1]) == REPLY and not is_trls:
        roles.setdefault(leading[0], by_spelling.get(leading[0], PROMPT))

    for parameter in (p for p in own if p.name not in roles):
        name = parameter.name
        if field := by_spelling.get(name) or by_spelling.get(column_name(name)):
            roles[name] = field
        elif parameter.default is Parameter.empty:
            known = ", ".join(name for name in fields if name != TOKEN_IDS)
            raise UserError(
                f"{label} takes an argument {name}, but the prompts have "
                f"{f'only the fields {known}' if known else 'no other fields'}. Add that column "
                "to the file of prompts, or give the argument a default."
            )
    if takes_rest:
        offered = {"prompts": PROMPT} if is_trls else {}
        unclaimed = {name: name for name in fields if name not in {*_NAMES, *roles.values()}}
        roles = offered | unclaimed | roles
    by_place = [p.name for p in own if p.kind is Parameter.POSITIONAL_ONLY and p.name in roles]
    return Binding([roles.pop(name) for name in by_place], roles, is_trls)
