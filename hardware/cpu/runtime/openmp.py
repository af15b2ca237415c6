"""Keeps GNU OpenMP usable on a busy machine, and across a fork."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from pathlib import Path

_PAUSE_SOFT = 1
# Some hundred microseconds. The default is 30 times that, and on a busy machine a thread then
# spins for milliseconds at each barrier, on the core that the thread it waits for needs.
_SPINS = {"GOMP_SPINCOUNT": "10000"}


def waiting_variables() -> dict[str, str]:
    """For the environment, unless the user has said how threads are to wait."""
    return {} if {*_SPINS, "OMP_WAIT_POLICY"} & os.environ.keys() else dict(_SPINS)


class _Runtime:
    """It keeps a team of threads for each thread that has run a kernel. A forked child has none
    of them, and would wait for them for ever, so the team is dismissed before a fork."""

    def __init__(self) -> None:
        self._pauses: dict[int | None, Callable[[int], int]] = {}
        self._is_old = self._has_lost_team = False
        self._loading = threading.Lock()
        os.register_at_fork(before=self._dismiss, after_in_child=self._start_child)

    def load(self, path: Path) -> ctypes.CDLL:
        """The runtime reads the environment once, when the first library that needs it loads."""
        with self._loading:
            variables = {} if self._pauses or self._is_old else waiting_variables()
            for name, value in variables.items():
                os.putenv(name, value)
            try:
                library = ctypes.CDLL(str(path))
            finally:
                for name in variables:
                    os.unsetenv(name)
            if pause := getattr(library, "omp_pause_resource_all", None):
                self._pauses[ctypes.cast(pause, ctypes.c_void_p).value] = pause
            elif hasattr(library, "omp_get_num_threads"):
                self._is_old = True  # before OpenMP 5, as some wheels still bundle
            return library

    def usable_threads(self, wanted: int) -> int:
        return 1 if self._has_lost_team else wanted

    def _dismiss(self) -> None:
        for pause in list(self._pauses.values()):
            pause(_PAUSE_SOFT)

    def _start_child(self) -> None:
        self._has_lost_team, self._loading = self._is_old, threading.Lock()


runtime = _Runtime()
