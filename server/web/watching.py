"""Waiting on runs, and their event streams. Any process may change a run, so we poll its row."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace

from fastapi.concurrency import run_in_threadpool

from tilewright.server.store import runs
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Run, State, Status
from tilewright.server.web.schemas import RunReply
from tilewright.synthesis.driver.cache import StoreError

_POLL_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 15  # proxies close a stream that is silent for long


class Watcher:
    """However many requests wait, they share one query a tick, and hold no thread."""

    def __init__(
        self, database: Database, longest_wait: float, is_stopping: Callable[[], bool]
    ) -> None:
        self._database, self._longest_wait, self._is_stopping = database, longest_wait, is_stopping
        self._wanted: set[str] = set()
        self._tick: asyncio.Task[dict[str, State] | None] | None = None

    async def awaited(self, run: Run, seconds: float) -> Run:
        """The run once it has ended, or as it stands after so long. It outlasts an outage."""
        until = time.monotonic() + min(seconds, self._longest_wait)
        while not (run.status.has_ended or self._is_stopping()) and time.monotonic() < until:
            run = await self._after_a_tick(run)
        return run

    async def events(self, run: Run) -> AsyncIterator[str]:
        """Server-sent events: the run's present state first, then each change, then `end`."""
        told: State | None = None
        yield "retry: 1000\n\n"
        spoke = time.monotonic()
        while True:
            if news := "".join(_news(told, run)):
                yield news
            elif time.monotonic() > spoke + _KEEP_ALIVE_SECONDS:
                yield (news := ": waiting\n\n")
            if run.status.has_ended or self._is_stopping():
                return
            told, spoke = _state(run), time.monotonic() if news else spoke
            run = await self._after_a_tick(run)

    async def _after_a_tick(self, run: Run) -> Run:
        self._wanted.add(run.id)
        self._tick = self._tick or asyncio.create_task(self._look())
        if (states := await asyncio.shield(self._tick)) is None:
            return run
        if run.id not in states:  # it was deleted, which stopped it
            return replace(run, status=Status.CANCELLED, ended_at=time.time())
        if states[run.id] != _state(run):
            with suppress(StoreError):
                return await run_in_threadpool(runs.get, self._database, run.id) or run
        return run

    async def _look(self) -> dict[str, State] | None:
        await asyncio.sleep(_POLL_SECONDS)
        wanted, self._wanted, self._tick = self._wanted, set(), None
        try:
            return await run_in_threadpool(runs.states, self._database, wanted)
        except StoreError:
            return None


def _state(run: Run) -> State:
    return State(run.status, run.attempts, run.progress)


def _news(told: State | None, run: Run) -> list[str]:
    news = []
    if run.progress and (told is None or told.progress != run.progress):
        news.append(_event("progress", json.dumps(run.progress)))
    if told is None or (told.status, told.attempts) != (run.status, run.attempts):
        status = _event("status", json.dumps({"status": run.status, "attempts": run.attempts}))
        news.insert(len(news) if run.status.has_ended else 0, status)
    if run.status.has_ended:
        news.append(_event("end", json.dumps(RunReply.of(run).model_dump(mode="json"))))
    return news


def _event(name: str, data: str) -> str:
    return f"event: {name}\ndata: {data}\n\n"
