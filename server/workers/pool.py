"""The local dispatcher: threads that take runs from the database and watch their processes."""

from __future__ import annotations

import logging
import threading
from typing import Self

from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database, StoreError
from tilewright.server.workers.attempt import attempt

log = logging.getLogger("tilewright.worker")
_IDLE_SECONDS = 1.0  # between looks for runs that another process queued or dropped


class Pool:
    """Works while it is entered. On leaving, runs in progress go back to the queue."""

    def __init__(self, database: Database, settings: Settings, workers: int) -> None:
        self._database, self._settings = database, settings
        self._stop, self._work = threading.Event(), threading.Event()
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(workers)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._work.set()
        for thread in self._threads:
            thread.join()

    def dispatch(self, run_id: str) -> None:
        """Say that a run is waiting. It is only a hint: the database is the queue."""
        self._work.set()

    def _serve(self) -> None:
        while not self._stop.is_set():
            self._work.clear()
            if not self._take_one() and not self._stop.is_set():
                self._work.wait(_IDLE_SECONDS)

    def _take_one(self) -> bool:
        """Whatever goes wrong, the lease expires and the run is tried again."""
        try:
            runs.recover(self._database, self._settings.max_attempts)
            if lease := runs.claim(self._database, self._settings.lease_seconds):
                attempt(self._database, lease, self._settings, self._stop)
                return True
        except StoreError as error:
            log.error("%s", error.cause)
        except Exception:
            log.exception("a worker failed, and carries on")
        return False
