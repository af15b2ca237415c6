"""Runs kernels in a child process, which is started anew when one of them ends it."""

from __future__ import annotations

import itertools
import json
import mmap
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright.hardware.measure import runner
from tilewright.hardware.measure.machine import cores
from tilewright.hardware.processes import Child, Overdue
from tilewright.program.ir.dtypes import Array, packed, unpacked
from tilewright.program.ir.operators import TensorType

_CHORE_SECONDS = 120  # for copying and filling, in which no kernel runs


class Failure(Exception):
    """A kernel did not come to its end. The message says why."""


class Late(Failure):
    pass


class Killed(Failure):
    """By a signal that no fault of a kernel raises."""


class Sandbox:
    def __init__(
        self,
        inputs: Sequence[Array],
        results: Sequence[TensorType],
        threads: int,
        variables: Mapping[str, str],
        inplace: Sequence[tuple[int, int]] = (),
    ):
        inputs = [packed(a) if "int4" in a.dtype.name else a for a in inputs]
        sizes, self._types = [a.nbytes for a in inputs] + [r.bytes for r in results], results
        *starts, end = itertools.accumulate((-(-size // 64) * 64 for size in sizes), initial=0)
        self._file = _shared_file()
        self._file.truncate(end + 1)
        shared = mmap.mmap(self._file.fileno(), 0)
        for array, start in zip(inputs, starts, strict=False):
            np.ndarray(array.shape, array.dtype, shared, start)[...] = array
        self._results: list[Array] = [
            np.ndarray(result.bytes, np.uint8, shared, start)
            for result, start in zip(results, starts[len(inputs) :], strict=True)
        ]
        places = list(zip(starts, sizes, strict=True))
        self._start = "start", self._file.fileno(), places, len(inputs), threads, inplace
        # Linux may leave new threads on one core for a second, which triples a kernel's time.
        bound = {"OMP_PROC_BIND": "true"} if threads == cores() else {}
        self._environment = {**bound, **os.environ, **variables}
        self._child: Child | None = None
        self._loaded: set[Path] = set()

    def load(self, library: Path, workspace: int, sizes: Sequence[int] = ()) -> None:
        """Make a kernel ready to run, with its results and workspace full of NaN."""
        if self._child is None:
            self._child = Child(
                ["-I", "-S", runner.__file__, str(os.getpid())],
                stderr=subprocess.DEVNULL,
                env=self._environment,
                pass_fds=[self._file.fileno()],
            )
            self._ask(self._start)
        self._ask(("load", str(library), workspace, sizes))
        self._loaded.add(library)

    def has(self, library: Path) -> bool:
        return library in self._loaded

    def run(self, library: Path, statements: int, repeats: int, seconds: float) -> list[float]:
        """The seconds that each top-level statement takes."""
        return list(self._ask(("run", str(library), statements, repeats), seconds))

    def results(self) -> list[Array]:
        """Of the last run, and good until the next call."""
        self._ask(("publish",))
        return [
            unpacked(raw, dtype, shape) if dtype.is_packed else raw.view(dtype.numpy).reshape(shape)
            for raw, (dtype, shape) in zip(self._results, self._types, strict=True)
        ]

    def close(self) -> None:
        self.end_child()
        self._results = []
        self._file.close()

    def end_child(self) -> None:
        child, self._child = self._child, None
        self._loaded.clear()
        if child:
            child.close()

    def _ask(self, request: tuple[object, ...], seconds: float = _CHORE_SECONDS) -> Any:
        try:
            return self._exchange(request, seconds)
        except BaseException:
            self.end_child()
            raise

    def _exchange(self, request: tuple[object, ...], seconds: float) -> Any:
        assert self._child
        try:
            line = self._child.ask(json.dumps(request), seconds)
        except Overdue:
            raise Late(f"it was stopped after {seconds:.1f} s") from None
        if line is None:
            status = self._child.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            kind = Killed if -status in (signal.SIGKILL, signal.SIGTERM) else Failure
            raise kind(f"it crashed: {cause}")
        reply = json.loads(line)
        if "error" in reply:
            raise Failure(f"it could not be loaded: {reply['error']}")
        return reply["value"]


def _shared_file() -> BinaryIO:
    """It has no name, so nothing is left behind; where the system allows, it is on no disk."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("tilewright-tensors"), "r+b")
    return tempfile.TemporaryFile()
