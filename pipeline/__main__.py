"""The `overopt` command."""

import overopt.pipeline.io.interrupts  # noqa: F401

# isort: split
import os
import signal
import sys
from importlib import metadata
from types import FrameType

import hydra

from overopt.pipeline.commands.study import StudyCallback
from overopt.pipeline.config import help, presets
from overopt.pipeline.config.composing import compose, prepared, refusing
from overopt.pipeline.launch.sweep import run_job
from overopt.pipeline.progress import say
from overopt.pipeline.redaction import without_secrets


class _Stopped(KeyboardInterrupt):
    pass


def _stop(_signal: int, _frame: FrameType | None) -> None:
    raise _Stopped


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra raises, and `refusing` words the message
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    signal.signal(signal.SIGTERM, _stop)
    words = ["--cfg" if word == "-c" else word for word in sys.argv[1:]]  # or it might be -cd
    options, words = presets.OPTIONS.parse_known_args(words)
    if "--version" in words:
        print(f"overopt {metadata.version('overopt')}")
        return
    if {"-h", "--help"} & set(words):
        with refusing():
            keys = [word for word in words if "=" in word and not word.startswith("-")]
            print(help.text(compose(keys, options), [options.config_dir, options.config_path]))
        return
    with refusing(), presets.chosen(options) as name:
        sys.argv[1:] = prepared(words)  # Hydra and wandb both read it, and store it
        try:
            hydra.main(presets.CONFIG_DIR, name, version_base="1.3")(run_job)()
        except KeyboardInterrupt as stop:
            say("Stopped. Run the same command to go on from the last checkpoint.")
            sys.exit(128 + (signal.SIGTERM if isinstance(stop, _Stopped) else signal.SIGINT))
        except Exception as error:
            if StudyCallback.unfinished is None:
                raise
            # A launcher raises when the system kills one of its workers.
            say(without_secrets(f"Error: the launcher gave up ({type(error).__name__}: {error})"))
            StudyCallback.unfinished.give_up(error)
            sys.exit(1)


if __name__ == "__main__":
    main()
