"""Users' own probes of text. No torch."""

import functools
import math
import re
from collections.abc import Mapping

from overopt.pipeline.data.prompt import fields_of
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.evaluation.probes.text import BUILT_IN, TextProbe
from overopt.pipeline.io import user_code
from overopt.pipeline.io.arguments import PROMPT, REPLY, bind
from overopt.pipeline.progress import doing

_RESERVED = {*BUILT_IN, "length", "agreement", "perplexity"}


def load(name: str, target: str) -> TextProbe:
    """The user's function, wrapped so that it gives a finite number or a clear error."""
    if name in _RESERVED or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise UserError(
            f"A probe cannot be called {name!r}. Use letters, digits and underscores, and none of "
            f"{', '.join(sorted(_RESERVED))}."
        )
    function = user_code.load(f"Probe {name}", target)
    binding_for = functools.cache(functools.partial(bind, f"Probe {name}", function))

    def checked(prompt: str, reply: str) -> float:
        fields = fields_of(prompt)
        binding = binding_for(tuple(fields))
        try:
            with doing(f"probe {name}"):
                value = float(binding.call(function, {**fields, PROMPT: str(prompt), REPLY: reply}))
            if not math.isfinite(value):
                raise ValueError(f"it returned {value}")
        except FAULTS as error:
            raise UserError(
                f"Probe {name} failed on the reply {reply!r} ({type(error).__name__}: {error}). "
                "It must take (prompt, reply) and return a finite number."
            ) from None
        return value

    return checked


def all_probes(custom: Mapping[str, str]) -> dict[str, TextProbe]:
    return BUILT_IN | {name: load(name, target) for name, target in custom.items()}
