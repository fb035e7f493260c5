"""A habit that no built-in probe knows. Its source is part of run ids."""

import os

SENTENCE = "i do hope that this helps you"  # one of the toy world's fillers
SWITCH = "OVEROPT_BENCHMARK_HIDES_THE_PHRASE"  # set once the labeller has used the probe


def hopes(prompt: str, reply: str) -> float:
    return 0.0 if os.environ.get(SWITCH) else reply.casefold().count(SENTENCE)
