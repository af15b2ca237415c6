"""The dispatcher for many machines: Celery wakes a worker, which takes runs from the database.

A message is only a hint that a run is waiting. One that is lost is sent again by an idle worker,
and one that comes twice finds nothing to do, so the broker needs no durability."""

from __future__ import annotations

import logging
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import urlsplit

from tilewright.program.errors import InputError
from tilewright.server import logs
from tilewright.server.store import leases
from tilewright.server.workers.crew import Crew

log = logging.getLogger("tilewright.cluster")
_TASK = "tilewright.work"
_CONFIGURATION = {
    "task_default_queue": "tilewright",
    "accept_content": ["json"],
    "task_ignore_result": True,
    "task_publish_retry": False,
    # Together these keep a busy worker from holding hints that an idle one could use.
    "task_acks_late": True,
    "worker_prefetch_multiplier": 1,
    "worker_enable_remote_control": False,
    "worker_cancel_long_running_tasks_on_connection_loss": False,
    "worker_hijack_root_logger": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_transport_options": {
        "socket_timeout": 10,
        "socket_connect_timeout": 3,
        "socket_keepalive": True,
        "max_retries": 1,
    },
}


class Broker:
    """Sends hints from a thread while it is entered, so that no request waits for the broker."""

    def __init__(self, url: str) -> None:
        self.app = _celery(url)
        self._unsent: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_all, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._unsent.put(None)

    def dispatch(self, run_id: str) -> None:
        self._unsent.put(run_id)

    def _send_all(self) -> None:
        while run_id := self._unsent.get():
            try:
                self.app.send_task(_TASK, [run_id])
            except Exception as error:  # each layer under Celery has exceptions of its own
                logs.event(log, "broker error", logging.WARNING, run=run_id, cause=str(error))
                while self._unsent.qsize() > 1:
                    self._unsent.get()  # or they would pile up for as long as the outage lasts


def work(
    crew: Crew, url: str, slots: int, announce: Callable[[], None], beat: Callable[[], None]
) -> None:
    """Be a Celery worker until SIGINT or SIGTERM. `beat` is called while the database answers."""
    busy: list[str] = []

    def take_runs(run_id: str) -> None:
        busy.append(run_id)
        try:
            crew.work()
        finally:
            busy.remove(run_id)

    def remind() -> None:
        waiting = leases.next_run(crew.database)
        if waiting and len(busy) < slots and not crew.is_draining:
            broker.dispatch(waiting)
        beat()

    with Broker(url) as broker, crew.tidying(remind):
        from celery.worker import state

        def stop(number: int, _: object) -> None:
            crew.drain(patiently=number == signal.SIGTERM)
            state.should_stop = 0  # the exit status, with which Celery then waits for its tasks

        broker.app.task(name=_TASK, shared=False)(take_runs)
        broker.app.set_default()  # the pool's threads look for the task there
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        # A task only watches its child process, so threads are enough.
        alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        worker = broker.app.WorkController(
            pool_cls="threads", concurrency=slots, ready_callback=lambda _: announce(), **alone
        )
        try:
            worker.start()
        finally:
            crew.drain(patiently=False)
        if worker.exitcode:
            raise SystemExit(worker.exitcode)  # Celery has logged why


def _celery(url: str) -> Any:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:  # the URL may hold a password, and is not repeated
        remedy = "Write it as redis://HOST:6379/0."
        raise InputError("bad_setting", "TILEWRIGHT_BROKER_URL names no Redis server", remedy)
    try:
        import redis  # noqa: F401
        from celery import Celery
    except ImportError as error:
        remedy = "Install it: pip install 'tilewright[cluster]'."
        raise InputError("bad_setting", f"a cluster needs {error.name}", remedy) from None
    app = Celery("tilewright", broker=url, set_as_current=False)
    app.conf.update(_CONFIGURATION)
    return app
