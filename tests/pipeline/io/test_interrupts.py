import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name in ("pydantic", "hydra", "tqdm", "matplotlib", "pandas"):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:  # as an extension module does
                raise ImportError from error

sys.meta_path.insert(0, Interrupting())
import {}
"""
NAMES = ("data", "evaluate", "rate", "rescore", "status", "sync")
COMMANDS = [
    "overopt.pipeline.__main__",
    "overopt.analysis.__main__",
    *(f"overopt.pipeline.commands.{n}" for n in NAMES),
]


@pytest.mark.parametrize("module", COMMANDS)
def test_ctrl_c_during_imports_ends_a_command_quietly(module):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(module)], capture_output=True, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    assert (result.returncode, result.stderr) == (130, "")
