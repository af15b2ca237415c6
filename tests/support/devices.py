"""Runs a folder's `on_device.py` against the stand-in for NKI, without starting processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

STAND_IN = Path(__file__).parent / "neuron"


@contextmanager
def script_in(folder):
    """The script as a module."""
    script = ModuleType("on_device")
    script.__file__ = str(folder / "on_device.py")

    def run(command, env, **options):
        with patch.dict(os.environ, env):
            return subprocess.CompletedProcess(command, script.main(command[3:]), b"", b"")

    with patch.multiple(sys, path=[str(STAND_IN), *sys.path], dont_write_bytecode=True):
        exec(Path(script.__file__).read_text(), vars(script))
        script.subprocess = SimpleNamespace(run=run, TimeoutExpired=subprocess.TimeoutExpired)
        try:
            yield script
        finally:
            for name in [n for n in sys.modules if n.split(".")[0] in ("nki", "candidate")]:
                del sys.modules[name]
