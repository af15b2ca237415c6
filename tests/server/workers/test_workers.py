"""Attempts in real child processes, and what stops them."""

import os
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from starlette.testclient import TestClient
from support.servers import eventually, searches

from tilewright.hardware.backend import load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.store import leases, runs
from tilewright.server.store.outcomes import queued_job
from tilewright.server.store.runs import Status
from tilewright.server.web.service import Service
from tilewright.server.workers.attempt import attempt
from tilewright.server.workers.loop import WorkerLoop
from tilewright.synthesis.driver.children import child_process, memory_cap
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.policy import Policy


@pytest.fixture
def queued_run(scaled_source):
    return queued_job(Job(read_source(scaled_source), load_target("trn1"), Policy()))


def attempted(database, queued_run, stopped=False, **settings):
    run = runs.enqueue(database, queued_run, 10)
    attempt(
        database, leases.claim(database, 3600), Settings(**settings), lambda: stopped, lambda: None
    )
    return runs.get(database, run.id)


def test_deadline_stops_the_search(database, queued_run):
    run = attempted(
        database, replace(queued_run, policy={"budget": 1e-3}), max_overrun_seconds=1e-3
    )
    assert (run.status, run.error.code) == (Status.FAILED, "deadline_exceeded")


def test_stopping_returns_the_run_to_the_queue(database, queued_run):
    run = attempted(database, queued_run, stopped=True)
    assert (run.status, run.attempts) == (Status.QUEUED, 0)


def test_lasting_outage_fails_the_run_on_its_last_attempt(sqlite, queued_run):
    run = attempted(
        sqlite, queued_run, database_url="nonsense", max_attempts=1, outage_seconds=0.01
    )
    assert (run.status, run.error.code) == (Status.FAILED, "store_unavailable")


def test_search_yields_to_the_service():
    own = os.getpriority(os.PRIO_PROCESS, 0)
    with child_process("json.tool", 5) as child:
        assert os.getpriority(os.PRIO_PROCESS, child.process.pid) == min(own + 5, 19)
        assert os.getsid(child.process.pid) == os.getsid(0)  # or Linux would not heed its niceness


def test_refusal_in_the_worker_is_the_runs_error(sqlite, queued_run):
    run = attempted(sqlite, replace(queued_run, target="retired"))
    assert run.status is Status.FAILED and "retired" in run.error.detail


@pytest.mark.skipif("sys.platform != 'linux'", reason="only Linux enforces the cap")
def test_memory_cap_makes_allocations_fail_and_is_lifted():
    with pytest.raises(MemoryError), memory_cap(1 << 30):
        np.empty(1 << 30, np.uint8)
    assert np.empty(1 << 30, np.uint8).size


@pytest.mark.skipif("sys.platform != 'linux'", reason="only Linux enforces the cap")
def test_no_work_starts_in_a_process_that_is_past_the_cap():
    with pytest.raises(MemoryError), memory_cap(1):
        pytest.fail("it started")


def test_rust_panic_for_want_of_memory_is_a_memory_error():
    panic = type("PanicException", (BaseException,), {})
    with pytest.raises(MemoryError), memory_cap(1 << 40):
        raise panic("PyObject pointer is null")


@pytest.mark.skipif("sys.platform != 'linux'", reason="only Linux enforces the cap")
def test_search_past_the_memory_cap_fails_and_names_it(sqlite, queued_run):
    run = attempted(sqlite, queued_run, max_memory_bytes=1)
    assert run.error.code == "out_of_memory" and "MAX_MEMORY_BYTES" in run.error.detail


def test_third_crash_fails_a_run_and_sigterm_returns_one_that_outlasts_the_drain(
    serving, sqlite, home, scaled_source
):
    def signal_next(number):
        (search,) = eventually(lambda: set(searches(service.process)) - seen)
        seen.add(search)
        os.kill(search, number)

    seen = set()
    with serving(home, drain_seconds=0.2) as service:
        crashing = service.submit(source=scaled_source).json()
        for _ in range(3):
            signal_next(signal.SIGKILL)
        failed = service.ended(crashing)
        slow = service.submit(source=scaled_source).json()
        signal_next(signal.SIGSTOP)
        service.process.terminate()
        assert service.process.wait(120) == 0
    assert (failed["status"], failed["attempts"]) == ("failed", 3)
    assert failed["error"]["code"] == "worker_crashed" and "signal 9" in failed["error"]["detail"]
    returned = runs.get(sqlite, slow["id"])
    assert (returned.status, returned.attempts) == (Status.QUEUED, 0)


def test_a_worker_loop_is_healthy_only_while_it_can_take_runs(sqlite, queued_run, monkeypatch):
    loop, now = WorkerLoop(sqlite, Settings()), [time.monotonic()]
    clock = SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr("tilewright.server.workers.loop.time", clock)
    client = TestClient(
        create_app(Service(Settings(), sqlite, print, lambda: False, lambda: loop.can_work)),
        "http://localhost",
    )
    loop.work()
    assert client.get("/healthz").status_code == 200
    runs.enqueue(sqlite, queued_run, 10)
    with sqlite.writing() as connection:  # it can still be read
        refusal = "BEFORE UPDATE ON runs BEGIN SELECT RAISE(ABORT, 'no'); END"
        connection.exec_driver_sql(f"CREATE TRIGGER stuck {refusal}")
    now[0] += 60
    loop.work()
    assert client.get("/healthz").json()["code"] == "workers_unavailable"
