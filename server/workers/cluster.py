"""Waking the workers of many machines through Celery.

A message is only a hint that a run is waiting. Workers take runs from the database, and look there
by themselves too, so the broker needs no durability and its outage stops nothing."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from tilewright.program.errors import InputError
from tilewright.server import logs, passwords
from tilewright.server.workers.loop import WorkerLoop

log = logging.getLogger("tilewright.cluster")
_TASK, _QUEUE = "tilewright.work", "tilewright.hints"
# Celery checks no certificate unless it is told to.
_TLS = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
_CONFIGURATION = {
    "task_default_queue": _QUEUE,
    "accept_content": ["json"],
    "task_ignore_result": True,
    "task_publish_retry": False,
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
        self._app, self._due, self._closed = _celery(url), threading.Event(), False

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_all, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._due.set()

    def wake(self) -> None:
        """One hint stands for all the runs that were queued since the last."""
        self._due.set()

    def send(self) -> None:
        # Unless it is declared, a sender does not know that the exchange is a fanout.
        self._app.send_task(_TASK, declare=[self._app.amqp.default_queue.exchange])

    def _send_all(self) -> None:
        while self._due.wait() and not self._closed:
            self._due.clear()
            try:
                self.send()
            except Exception as error:  # each layer under Celery has exceptions of its own
                logs.event(log, "broker error", logging.WARNING, cause=str(error))


def work(
    loop: WorkerLoop, url: str, slots: int, announce: Callable[[], None], beat: Callable[[], None]
) -> None:
    """Take runs until SIGINT or SIGTERM. `beat` is called each second that runs can be taken."""

    def report_health() -> None:
        if loop.can_work:
            beat()

    app = _celery(url)
    with loop.running(slots, report_health):
        from celery.worker import state

        def stop(number: int, _: object) -> None:
            loop.drain(patiently=number == signal.SIGTERM)
            state.should_stop = 0  # the exit status

        @app.task(name=_TASK, shared=False)  # type: ignore[untyped-decorator]
        def wake() -> None:
            loop.wake()

        app.set_default()  # Celery's pool looks for the task there
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        worker = app.WorkController(pool_cls="solo", **alone)
        announce()
        worker.start()
        if worker.exitcode:
            raise SystemExit(worker.exitcode)  # Celery has logged why


def _celery(url: str) -> Any:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        usable = usable and passwords.is_in_place(parts)
    except ValueError:
        usable = False
    if not usable:  # the URL may hold a password, and is not repeated
        remedy = f"Write it as redis://:PASSWORD@HOST:6379/0. {passwords.ESCAPING}"
        raise InputError("bad_setting", "TILEWRIGHT_BROKER_URL names no Redis server", remedy)
    try:
        import redis  # noqa: F401
        from celery import Celery
        from kombu.common import Broadcast
    except ImportError as error:
        remedy = "Install it: pip install 'tilewright[cluster]'."
        raise InputError("bad_setting", f"a cluster needs {error.name}", remedy) from None
    if parts.scheme == "rediss":
        url = parts._replace(query=urlencode(_TLS | dict(parse_qsl(parts.query)))).geturl()
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # they are another program's, and Celery prefers them to any setting
    app = Celery("tilewright", broker=url, set_as_current=False)
    # Every worker hears each hint, since the first to hear it may be busy.
    everyone = Broadcast(_QUEUE)  # type: ignore[no-untyped-call, unused-ignore]
    app.conf.update(_CONFIGURATION, task_queues=[everyone])
    return app
