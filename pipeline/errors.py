"""The one error that is shown without a traceback, and how every command ends on an error."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from overopt.pipeline.progress import say
from overopt.pipeline.redaction import without_secrets

# What a user's code may raise. Its sys.exit() must not pass for the end of our work.
FAULTS = (Exception, SystemExit)


class UserError(Exception):
    """Bad input. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


@contextmanager
def reporting() -> Iterator[None]:
    """Status 2 for bad input, 130 for Ctrl-C and 1 for anything else. Secrets are masked."""
    try:
        yield
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        say("Stopped.")
        sys.exit(130)
    except Exception:
        say(without_secrets(traceback.format_exc()))
        sys.exit(1)
