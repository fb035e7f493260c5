"""Each command imports this first, so that Ctrl-C during any later import ends it quietly.

A library that is half imported may swallow a KeyboardInterrupt, or turn it into another error.
"""

import os
import signal
import traceback
from types import FrameType


def _interrupt(_signal: int, frame: FrameType | None) -> None:
    callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    if "<frozen importlib._bootstrap>" in callers:
        os._exit(128 + signal.SIGINT)
    raise KeyboardInterrupt


if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
    signal.signal(signal.SIGINT, _interrupt)
