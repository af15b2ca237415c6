"""The queue of runs: each ends exactly once, whichever worker dies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.server.store import runs
from tilewright.server.store.runs import Failure, Order, QueueFull, Status, Success

ORDER = Order("0" * 64, "f", "trn1", {"budget": 1.0}, b"{}")
SUCCESS = Success({"verdict": "proved"}, {"kernel.py": b"pass"})
CRASH = Failure("worker_crashed", "it crashed")
EXPIRED, LONG = -1, 3600


def test_run_goes_from_queued_to_succeeded(database):
    run = runs.enqueue(database, ORDER, 10)
    assert runs.get(database, run.id) == run and run.status is Status.QUEUED
    lease = runs.claim(database, LONG)
    assert runs.get(database, run.id).status is Status.RUNNING
    assert runs.order_of(database, lease.run) == ORDER
    assert runs.end(database, lease, SUCCESS)
    ended = runs.get(database, run.id)
    assert (ended.status, ended.report) == (Status.SUCCEEDED, SUCCESS.report)
    assert list(ended.artifacts) == ["kernel.py"]


def test_oldest_run_is_claimed_first(database):
    queued = [runs.enqueue(database, ORDER, 10).id for _ in range(3)]
    assert [runs.claim(database, LONG).run for _ in queued] == queued
    assert runs.claim(database, LONG) is None


def test_rival_workers_claim_each_run_once(database):
    queued = [runs.enqueue(database, ORDER, 100).id for _ in range(20)]
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: runs.claim(database, LONG), range(40)))
    assert sorted(lease.run for lease in leases if lease) == sorted(queued)


def test_run_cannot_end_twice(database):
    run, lease = runs.enqueue(database, ORDER, 10), runs.claim(database, LONG)
    assert runs.end(database, lease, SUCCESS)
    assert not runs.end(database, lease, CRASH)
    runs.retry(database, lease, CRASH, 3)
    runs.release(database, lease)
    assert runs.get(database, run.id).status is Status.SUCCEEDED


def test_silent_worker_loses_its_run(database):
    runs.enqueue(database, ORDER, 10)
    silent = runs.claim(database, EXPIRED)
    runs.recover(database, 3)
    heir = runs.claim(database, LONG)
    assert not runs.renew(database, silent, LONG) and not runs.end(database, silent, CRASH)
    assert runs.end(database, heir, SUCCESS)


def test_renewed_lease_is_left_alone(database):
    run, lease = runs.enqueue(database, ORDER, 10), runs.claim(database, EXPIRED)
    assert runs.renew(database, lease, LONG)
    runs.recover(database, 3)
    assert runs.get(database, run.id).status is Status.RUNNING


def test_third_crash_fails_the_run_but_a_release_does_not_count(database):
    run = runs.enqueue(database, ORDER, 10)
    runs.release(database, runs.claim(database, LONG))
    for _ in range(3):
        runs.retry(database, runs.claim(database, LONG), CRASH, 3)
    failed = runs.get(database, run.id)
    assert (failed.status, failed.error, failed.attempts) == (Status.FAILED, CRASH, 3)


def test_full_queue_refuses_runs_but_not_cache_hits(database):
    runs.enqueue(database, ORDER, 1)
    with pytest.raises(QueueFull):
        runs.enqueue(database, ORDER, 1)
    assert runs.record(database, ORDER, SUCCESS).status is Status.SUCCEEDED
