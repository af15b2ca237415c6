"""Measures the service from outside, on servers that it starts on loopback."""

from __future__ import annotations

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from sqlalchemy import insert, select

from tilewright.server.settings import Settings
from tilewright.server.store import tables
from tilewright.server.store.database import Database

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import servers  # noqa: E402

SOURCE = (ROOT / "examples/rmsnorm_matmul.py").read_text()
HEAD = 'import numpy as np\ndef f(x: "f32[4, 8]"):\n'
MIB = 1 << 20
LOGGED = {"log_level": "info", "options": {"stderr": subprocess.DEVNULL}}


def hits(stack: ExitStack, size: int | None, settings: dict) -> None:
    """The time of a cache hit, alone and among 32 clients, with and without searches running."""
    service = stack.enter_context(servers.serving(_home(stack), 2, **settings, **LOGGED))
    service.ended(service.submit(source=SOURCE).json())
    count = size or 1000
    print("| Searches | Request | Clients | Median (ms) | p99 (ms) |\n|--:|---|--:|--:|--:|")
    for searches in (0, 2):
        for step in range(100 * searches):
            service.submit(source=SOURCE, dims={"M": 1000 + step})
        for name, hit in (("repeated", _hit), ("new names", _renamed_hit)):
            for clients, requests in ((1, count // 10), (32, count)):
                times = _timed(lambda hit=hit: hit(service), requests, clients)
                figures = f"{statistics.median(times):.1f} | {times[requests * 99 // 100]:.1f}"
                print(f"| {searches} | {name} | {clients} | {figures} |", flush=True)
    assert service.get("/v1/runs?status=queued").json()["runs"], "the searches ended too soon"


def workers(stack: ExitStack, size: int | None, settings: dict) -> None:
    """The throughput of one and of two `tilewright worker` processes, on PostgreSQL and Redis."""
    postgres, redis = stack.enter_context(servers.Postgres()), stack.enter_context(servers.Redis())
    count, rates = size or 12, []
    print("| Workers | Runs a minute | Against one | Cores busy |\n|--:|--:|--:|--:|")
    for slots in (1, 2):
        shared = {"database_url": postgres.new_database(), "broker_url": redis.url}
        with ExitStack() as cluster:
            service = cluster.enter_context(servers.serving(_home(stack), 0, **shared))
            for _ in range(slots):
                cluster.enter_context(servers.tilewright(["worker", "--workers", 1], shared))
            started, busy = time.monotonic(), _busy_seconds()
            bodies = [{"source": SOURCE, "dims": {"M": 512 + 128 * n}} for n in range(count)]
            runs = [service.submit(**body, cache=False).json() for body in bodies]
            assert all(service.ended(run)["status"] == "succeeded" for run in runs)
            seconds = time.monotonic() - started
            cores = (_busy_seconds() - busy) / seconds
        rates.append(60 * count / seconds)
        print(
            f"| {slots} | {rates[-1]:.1f} | {rates[-1] / rates[0]:.2f} | {cores:.2f} |", flush=True
        )


def stored(stack: ExitStack, size: int | None, settings: dict) -> None:
    """Listing and cache hits with few runs stored, and with 100,000."""
    home, count = _home(stack), size or 100_000
    service = stack.enter_context(servers.serving(home, 1, **settings, **LOGGED))
    service.ended(service.submit(source=SOURCE).json())

    def listed(query: str):
        return lambda: service.get(f"/v1/runs?{query}").raise_for_status()

    def medians() -> dict[str, float]:
        requests = {
            "Cache hit": lambda: _hit(service),
            "Cache hit, new names": lambda: _renamed_hit(service),
            "First page": listed(""),
            "A page far back": listed(f"cursor={middle}"),
            "By status": listed("status=failed"),
            "By target": listed("target=trn2"),
            "By text": listed("q=layer_1"),
            "By text that nothing has": listed("q=nothing"),
            "`/metrics`": lambda: service.get("/metrics").raise_for_status(),
        }
        return {name: statistics.median(_timed(ask, 40)) for name, ask in requests.items()}

    with Database(Settings(home=home, **settings)) as database:
        middle = _fill(database, 1000)
        few = medians()
        middle = _fill(database, count - 1000) if count > 1000 else middle
        many = medians()
    print(f"| Request | 1,000 runs (ms) | {count:,} runs (ms) | Ratio |\n|---|--:|--:|--:|")
    for name in few:
        print(f"| {name} | {few[name]:.1f} | {many[name]:.1f} | {many[name] / few[name]:.2f} |")


def limits(stack: ExitStack, size: int | None, settings: dict) -> None:
    """How soon each limit is refused by a service that may allocate 1 GiB."""
    cap = (size or 1024) * MIB
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))}
    capped = servers.serving(_home(stack), 0, options=options, max_queued_runs=1, **settings)
    service = stack.enter_context(capped)
    service.submit(source=HEAD + "    return x + 1").raise_for_status()
    print("| Request | Status | Code | Seconds | Peak memory (MiB) |\n|---|--:|---|--:|--:|")
    for name, body in _excesses().items():
        content = body if isinstance(body, str) else json.dumps(body, separators=(",", ":"))
        started, headers = time.monotonic(), {"Content-Type": "application/json"}
        reply = service.post("/v1/runs", content=content, headers=headers)
        seconds, code = time.monotonic() - started, reply.json().get("code")
        peak = _peak_mib(service.process.pid)
        print(f"| {name} | {reply.status_code} | `{code}` | {seconds:.2f} | {peak} |", flush=True)


def _excesses() -> dict[str, object]:
    def source(body: str, head: str = HEAD) -> dict:
        return {"source": head + body}

    def graph(nodes: list, result: str = "x") -> dict:
        inputs = [{"name": "x", "dtype": "f32", "shape": [4, 8]}]
        parts = {"name": "f", "inputs": inputs, "nodes": nodes, "outputs": [result]}
        return {"graph": {"version": 1, **parts}}

    names = ["x", *(f"n{n}" for n in range(75_000))]
    chain = [{"name": b, "op": "exp", "operands": [a]} for a, b in pairwise(names)]
    return {
        "64 MiB of body": source("#" * (64 * MIB)),
        "Source nested 5,000 deep": source("    return " + "-(" * 5000 + "x" + ")" * 5000),
        "JSON nested 100,000 deep": '{"graph":' + "[" * 100_000 + "]" * 100_000 + "}",
        "200,001 nodes": graph([{}] * 200_001),
        "Rank 9": source("    return x.reshape(4, 8, 1, 1, 1, 1, 1, 1, 1)"),
        "2^41 elements": source("    return x", 'def f(x: "f32[2097152, 1048576]"):\n'),
        "A loop of 10^9 steps": source(
            "    for _ in range(10**9):\n        x = x + 1\n    return x"
        ),
        "Endless recursion": source("    return f(x)"),
        "9^9^9": source("    return x * 9**9**9"),
        "Nearly 4 MiB of statements": source(" x=x+1\n" * 520_000 + " return x"),
        "Nearly 4 MiB in one list": source(" return x+len([" + "1," * 2_090_000 + "])"),
        "Nearly 4 MiB of faulty nodes": graph([{"op": "exp", "z": 0}] * 199_000),
        "Nearly 4 MiB of graph, wrong at its end": graph(chain, "missing"),
        "Nearly 4 MiB of faulty sizes": source("") | {"dims": dict.fromkeys(range(350_000), "")},
        "A full queue": source("    return x + 2"),
    }


def _hit(service: servers.Service, source: str = SOURCE) -> None:
    assert service.submit(wait=60, source=source).json()["report"]["cached"]


def _renamed_hit(service: servers.Service) -> None:
    _hit(service, SOURCE.replace("rmsnorm_matmul", f"f{uuid.uuid4().hex}"))


def _timed(request, count: int, clients: int = 1) -> list[float]:
    def milliseconds(_: int) -> float:
        started = time.perf_counter()
        request()
        return 1e3 * (time.perf_counter() - started)

    with ThreadPoolExecutor(clients) as pool:
        return sorted(pool.map(milliseconds, range(count)))


def _fill(database: Database, count: int) -> str:
    """Copies a real run under other names, and gives the cursor of the middle copy."""
    with database.reading() as connection:
        oldest = select(tables.runs).order_by(tables.runs.c.created_at).limit(1)
        real = dict(connection.execute(oldest).mappings().one())
    choose = random.Random(0).choice
    for start in range(0, count, 1000):
        rows = [
            real
            | {"id": uuid.uuid4().hex, "created_at": real["created_at"] - 1 - n}
            | {"function": f"layer_{n % 100}", "target": choose(["trn1"] * 9 + ["trn2"])}
            | {"status": choose(["succeeded"] * 9 + ["failed"])}
            for n in range(start, min(start + 1000, count))
        ]
        with database.writing() as connection:
            connection.execute(insert(tables.runs), rows)
    return f"{real['created_at'] - count / 2!r}-{'0' * 32}"


def _home(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def _busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def _peak_mib(process: int) -> int:
    """Since this was last asked."""
    kib = Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]
    with suppress(OSError):
        Path(f"/proc/{process}/clear_refs").write_text("5")
    return int(kib) // 1024


def main() -> None:
    measures = {measure.__name__: measure for measure in (hits, workers, stored, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--size", type=int, help="requests, runs, or the cap in MiB")
    parser.add_argument("--postgresql", action="store_true", help="in place of SQLite")
    asked = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(servers.Postgres()) if asked.postgresql else None
        settings = {"database_url": postgres.new_database()} if postgres else {}
        measures[asked.measure](stack, asked.size, settings)
    print("\nTimes are measured.")


if __name__ == "__main__":
    main()
