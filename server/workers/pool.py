"""Threads that take runs from the database and watch their processes."""

from __future__ import annotations

import threading
from typing import Self

from tilewright.server.workers.loop import WorkerLoop

_IDLE_SECONDS = 0.5  # between looks for runs that another process queued or dropped


class Pool:
    """Works while it is entered. Leaving waits for the crew to drain."""

    def __init__(self, crew: WorkerLoop, workers: int) -> None:
        self._crew, self._work = crew, threading.Event()
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(workers)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._crew.is_draining:
            self._crew.drain(patiently=False)
        self._work.set()
        for thread in self._threads:
            thread.join()

    def wake(self) -> None:
        """Say that a run is waiting. It is only a hint: the database is the queue."""
        self._work.set()

    def _serve(self) -> None:
        while not self._crew.is_draining:
            self._work.clear()
            self._crew.work()
            if not self._crew.is_draining:
                self._work.wait(_IDLE_SECONDS)
