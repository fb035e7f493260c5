"""Shows how a file will be read: pairs on stdout, as JSON Lines, and counts on stderr."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import argparse
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from overopt.pipeline.config.composing import compose, refusing
from overopt.pipeline.config.presets import OPTIONS
from overopt.pipeline.config.schema import Config
from overopt.pipeline.config.validation import parse_keys
from overopt.pipeline.data import readers
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.pairs import Pair
from overopt.pipeline.io.fingerprints import locate
from overopt.pipeline.progress import doing, say


def main() -> None:
    parser = argparse.ArgumentParser("overopt-data", description=__doc__, parents=[OPTIONS])
    parser.add_argument("file", metavar="FILE", help="a file, a folder or a hub dataset")
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*", help="as for overopt")
    arguments = parser.parse_intermixed_args()
    with refusing(), doing(f"reading {arguments.file}"):
        config = parse_keys(compose(arguments.settings, arguments))
        asset = locate("data.path", arguments.file, config.data.revision, "dataset")
        reading = readers.read_pairs(replace(asset, encoding=config.data.encoding), config.data)
        lengths = _lengths(reading.items, config) if config.policy.name else None
    try:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        for pair in reading.items:
            # These two would end the line for some readers.
            line = json.dumps(vars(pair), ensure_ascii=False).replace("\x85", "\\u0085")
            print(line.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029"))
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    say(f"Layout: {reading.layout}.")
    say(f"{len(reading.items)} pairs; {readers.summary(reading.dropped) or 'none dropped'}.")
    say(lengths or "Set policy.name, or an experiment that has one, to count their tokens.")


def _lengths(pairs: Sequence[Pair], config: Config) -> str:
    from overopt.pipeline.models import assembly, loading  # imports torch
    from overopt.pipeline.models.tokens import WHOLE

    limits = config.policy
    asset = locate(
        "policy.name", str(limits.name), limits.revision, "model", config.trust_remote_code
    )
    codec = assembly.codec(loading.load_tokenizer(asset), config, "policy")
    replies = codec.replies([reply for pair in pairs for reply in (pair.chosen, pair.rejected)])
    prompts = [as_dialogue(pair.prompt) for pair in pairs]
    longest = max(map(len, codec.with_limits(WHOLE).prompts(prompts)))
    most = max(map(len, replies))
    lines = [f"The longest prompt has {longest} tokens, and the longest reply {most}."]
    if limit := limits.max_prompt_tokens:
        cut = codec.count_cut(prompts)
        lines.append(f"Truncated: {cut} prompts, to their last {limit} tokens.")
    if limit := limits.max_reply_tokens:
        count = sum(len(ids) >= limit for ids in replies)
        lines.append(f"{count} of {len(replies)} replies are over the policy's {limit} tokens.")
    return " ".join(lines)
