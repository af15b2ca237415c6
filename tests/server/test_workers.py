"""Attempts in real child processes, and what stops them."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from tilewright.hardware.target_file import load_target
from tilewright.program.reader import read_source
from tilewright.server.job import Job
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.runs import Status
from tilewright.server.workers.attempt import attempt
from tilewright.server.workers.process import memory_cap
from tilewright.synthesis.policy import Policy


@pytest.fixture
def order(scaled_source):
    return Job(read_source(scaled_source), load_target("trn1"), Policy()).to_order()


def attempted(database, order, stopped=False, **settings):
    run, stop = runs.enqueue(database, order, 10), threading.Event()
    if stopped:
        stop.set()
    attempt(database, runs.claim(database, 3600), Settings(**settings), stop)
    return runs.get(database, run.id)


def test_deadline_stops_the_search(database, order):
    run = attempted(database, replace(order, policy={"budget": 1e-3}), max_overrun_seconds=1e-3)
    assert (run.status, run.error.code) == (Status.FAILED, "deadline_exceeded")


def test_stopping_returns_the_run_to_the_queue(database, order):
    run = attempted(database, order, stopped=True)
    assert (run.status, run.attempts) == (Status.QUEUED, 0)


def test_process_that_dies_fails_the_run_on_its_last_attempt(database, order):
    run = attempted(database, order, database_url="nonsense", max_attempts=1)
    assert (run.status, run.error.code) == (Status.FAILED, "worker_crashed")


def test_refusal_in_the_worker_is_the_runs_error(database, order):
    run = attempted(database, replace(order, target="retired"))
    assert run.status is Status.FAILED and "retired" in run.error.detail


@pytest.mark.skipif("sys.platform != 'linux'", reason="only Linux enforces the cap")
def test_memory_cap_makes_allocations_fail_and_is_lifted():
    with pytest.raises(MemoryError), memory_cap(1 << 30):
        np.empty(1 << 30, np.uint8)
    assert np.empty(1 << 30, np.uint8).size
