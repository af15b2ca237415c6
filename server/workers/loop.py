"""What a worker process does: take runs, tidy up, and drain."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilewright.server import logs
from tilewright.server.settings import Settings
from tilewright.server.store import leases, retention
from tilewright.server.store.database import Database
from tilewright.server.workers.attempt import attempt
from tilewright.synthesis.driver.cache import StoreError

log = logging.getLogger("tilewright.worker")
_TIDY_SECONDS, _PRUNE_SECONDS = 1, 600
_IDLE_SECONDS = 0.5  # between looks for runs that another process queued or dropped
_LEAST_SILENCE = 5  # seconds, before a thread counts as stalled


class WorkerLoop:
    """Any number of threads may `work` at once. Nothing that goes wrong escapes from it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self._settings = database, settings
        self._stop_at, self._woken = math.inf, threading.Event()
        self._prune_at = time.monotonic() + _PRUNE_SECONDS
        self._alive: dict[int, float] = {}  # when each thread last showed that it works

    @property
    def can_work(self) -> bool:
        """Whether every thread has, within a lease's time, renewed a lease or emptied the queue."""
        since = time.monotonic() - max(self._settings.lease_seconds, _LEAST_SILENCE)
        return not self.is_draining and all(seen > since for seen in list(self._alive.values()))

    @property
    def is_draining(self) -> bool:
        return self._stop_at < math.inf

    def drain(self, patiently: bool) -> None:
        """Take no more runs, and put back those that do not end in time. A second call ends the
        patience. A signal handler may call this."""
        wait = self._settings.drain_seconds if patiently and not self.is_draining else 0
        self._stop_at = min(self._stop_at, time.monotonic() + wait)

    def work(self) -> None:
        """Do runs until none is waiting. If this fails, the lease expires and another tries."""
        self._alive.setdefault(threading.get_ident(), time.monotonic())
        with _surviving():
            while not self.is_draining and (
                lease := leases.claim(self.database, self._settings.lease_seconds)
            ):
                attempt(self.database, lease, self._settings, self._must_stop, self._beat)
                self._beat()
            self._beat()

    def wake(self) -> None:
        """Say that a run is waiting. It is only a hint: the database is the queue."""
        self._woken.set()

    @contextmanager
    def running(self, workers: int, also: Callable[[], None] = lambda: None) -> Iterator[None]:
        """So many threads take runs, and one more keeps the queue in order even while they are
        all busy. Leaving waits for them to drain."""
        done = threading.Event()

        def keep_order() -> None:
            while not done.wait(min(_TIDY_SECONDS, self._settings.lease_seconds / 2)):
                self._tidy()
                with _surviving():
                    also()

        threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(workers)]
        for thread in (threading.Thread(target=keep_order, daemon=True), *threads):
            thread.start()
        try:
            yield
        finally:
            if not self.is_draining:
                self.drain(patiently=False)
            self.wake()
            for thread in threads:
                thread.join()
            done.set()

    def _serve(self) -> None:
        while not self.is_draining:
            self._woken.clear()
            self.work()
            if not self.is_draining:
                self._woken.wait(_IDLE_SECONDS)

    def _tidy(self) -> None:
        """Retry the runs of silent workers, and now and then delete what is past retention."""
        with _surviving():
            for run_id in leases.recover(self.database, self._settings.max_attempts):
                logs.event(log, "lease expired", logging.WARNING, run=run_id)
            if time.monotonic() > self._prune_at:
                self._prune_at = time.monotonic() + _PRUNE_SECONDS
                self._prune(retention.horizon(self._settings.retention_days))

    def _prune(self, before: float) -> None:
        runs = retention.delete_runs(self.database, before)
        if (blobs := retention.delete_blobs(self.database, before)) or runs:
            logs.event(log, "pruned", runs=runs, blobs=blobs)

    def _beat(self) -> None:
        self._alive[threading.get_ident()] = time.monotonic()

    def _must_stop(self) -> bool:
        return time.monotonic() >= self._stop_at


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        logs.event(log, "store error", logging.ERROR, cause=error.cause)
    except Exception:
        log.exception("a worker failed, and carries on")
