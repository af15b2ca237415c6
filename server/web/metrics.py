"""Prometheus metrics, and the log line of each request."""

from __future__ import annotations

import logging
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.server import logs
from tilewright.server.store import listing
from tilewright.server.store.database import Database
from tilewright.synthesis.driver.cache import StoreError

log = logging.getLogger("tilewright.http")
_BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300)
_PROBES = ("/healthz", "/metrics")


class Metrics:
    """Counters are this process's. Gauges come from the database, and are the whole cluster's."""

    def __init__(self, database: Database) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "tilewright_http_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "tilewright_http_request_seconds",
            "Time to answer, with any wait that was asked for.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.submissions = Counter(
            "tilewright_submissions",
            "Runs accepted: a cache hit, queued, or replayed for an idempotency key.",
            ["outcome"],
            registry=registry,
        )
        for outcome in ("hit", "queued", "replayed"):
            self.submissions.labels(outcome)
        registry.register(_Store(database))
        ProcessCollector(registry=registry)


@dataclass(eq=False)
class _Store(Collector):
    database: Database

    def collect(self) -> Iterator[Metric]:
        try:
            gauges = list(self._gauges())
        except StoreError:
            gauges = []
        yield GaugeMetricFamily("tilewright_store_up", "Whether it answers.", int(bool(gauges)))
        yield from gauges

    def _gauges(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("tilewright_runs", "Runs that are stored.", labels=["status"])
        for status, count in listing.count_runs(self.database).items():
            runs.add_metric([status.value], count)
        yield runs
        oldest, cache = listing.oldest_queued(self.database), listing.count_cache(self.database)
        waited = max(0, time.time() - oldest) if oldest else 0
        yield GaugeMetricFamily("tilewright_queue_wait_seconds", "Of the oldest queued.", waited)
        yield GaugeMetricFamily("tilewright_cache_winners", "Winners stored.", cache.winners)
        yield GaugeMetricFamily("tilewright_cache_hits", "Hits on those winners.", cache.hits)


@dataclass
class Observe:
    """Counts, times and logs each request, under an id that the reply carries too."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        name = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else uuid.uuid4().hex
        status, started = 500, time.perf_counter()

        async def noted(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name.encode())]
            await send(message)

        try:
            await self.app(scope, receive, noted)
        finally:
            self._record(scope, name, status, time.perf_counter() - started)

    def _record(self, scope: Scope, name: str, status: int, seconds: float) -> None:
        # Labels come from short fixed lists, or callers could make series without end.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        self.metrics.requests.labels(method, route, status).inc()
        self.metrics.seconds.labels(method, route).observe(seconds)
        level = logging.DEBUG if route in _PROBES and status < 400 else logging.INFO
        facts = {"method": method, "path": scope["path"][:200], "status": status}
        logs.event(log, "request", level, request=name, ms=round(1e3 * seconds, 1), **facts)
