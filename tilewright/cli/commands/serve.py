"""What `serve` and `worker` do."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path

from tilewright.api.folder import explained
from tilewright.program.errors import InputError
from tilewright.server import logs
from tilewright.server.settings import Settings, read_settings
from tilewright.server.store.database import Database
from tilewright.server.workers import cluster
from tilewright.server.workers.loop import WorkerLoop

log = logging.getLogger("tilewright.service")


def serve(host: str, port: int, workers: int | None, as_json: bool) -> None:
    from tilewright.server import app  # a worker needs no web framework

    settings = _settings()
    usual = 0 if settings.broker_url else _usual_workers()
    count = usual if workers is None else workers

    def announce(url: str) -> None:
        access = "the token is required" if settings.token else "this machine only"
        crew = _counted(count) + (" and a broker" if settings.broker_url else "")
        line = f"Serving {url} with {crew}; {access}. Ctrl-C stops it."
        print(json.dumps({"url": url, "workers": count}) if as_json else line, flush=True)

    app.serve(settings, host, port, count, announce)


def work(workers: int | None, health_file: Path | None, as_json: bool) -> None:
    settings, count = _settings(), workers or _usual_workers()
    if not settings.broker_url:
        remedy = "Set it and TILEWRIGHT_DATABASE_URL, or use `tilewright serve` on its own."
        raise InputError("bad_setting", "a worker needs TILEWRIGHT_BROKER_URL", remedy)
    line = f"Taking runs with {_counted(count)}. Ctrl-C stops it."
    said = [json.dumps({"workers": count}) if as_json else line]

    def announce() -> None:
        while said:  # once, however often the broker is reconnected
            print(said.pop(), flush=True)

    def beat() -> None:
        if health_file:
            with explained(health_file):
                health_file.touch()

    with Database(settings) as database:
        beat()
        cluster.work(WorkerLoop(database, settings), settings.broker_url, count, announce, beat)


def _settings() -> Settings:
    settings = read_settings()
    logs.configure(settings)
    if settings.broker_url and not settings.database_url:
        log.warning("without TILEWRIGHT_DATABASE_URL, only this data folder's runs are shared")
    return settings


def _usual_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 4)


def _counted(workers: int) -> str:
    return f"{workers} worker{'s' * (workers != 1)}"
