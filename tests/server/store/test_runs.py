"""The queue of runs: each ends exactly once, whichever worker dies."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from tilewright.server.store import leases, listing, runs
from tilewright.server.store.listing import RunFilter
from tilewright.server.store.runs import (
    Failure,
    QueuedRun,
    Status,
    Success,
    Ticket,
    TicketUsed,
)
from tilewright.server.store.turns import QueueFull

QUEUED_RUN = QueuedRun("0" * 64, "f", "trn1", {"budget": 1.0}, b"{}")
SUCCESS = Success({"verdict": "proved"}, {"kernel.py": b"pass"})
CRASH = Failure("worker_crashed", "it crashed")
EXPIRED, LONG = -1, 3600


def queued_run(number, **changes):
    return replace(QUEUED_RUN, key=f"{number:064}", **changes)


def test_run_goes_from_queued_to_succeeded(database):
    run = runs.enqueue(database, QUEUED_RUN, 10)
    assert runs.get(database, run.id) == run and run.status is Status.QUEUED
    lease = leases.claim(database, LONG)
    assert runs.get(database, run.id).status is Status.RUNNING
    assert runs.queued_run_of(database, lease.run) == QUEUED_RUN
    assert leases.end(database, lease, SUCCESS)
    ended = runs.get(database, run.id)
    assert (ended.status, ended.report) == (Status.SUCCEEDED, SUCCESS.report)
    assert list(ended.artifacts) == ["kernel.py"]


def test_oldest_run_is_claimed_first(database):
    queued = [runs.enqueue(database, queued_run(n), 10).id for n in range(3)]
    assert [leases.claim(database, LONG).run for _ in queued] == queued
    assert leases.claim(database, LONG) is None


def test_concurrent_workers_claim_each_run_once(database):
    queued = [runs.enqueue(database, queued_run(n), 100).id for n in range(20)]
    with ThreadPoolExecutor(8) as pool:
        claimed = list(pool.map(lambda _: leases.claim(database, LONG), range(40)))
    assert sorted(lease.run for lease in claimed if lease) == sorted(queued)


def test_run_cannot_end_twice(database):
    run, lease = runs.enqueue(database, QUEUED_RUN, 10), leases.claim(database, LONG)
    assert leases.end(database, lease, SUCCESS)
    assert not leases.end(database, lease, CRASH)
    leases.retry(database, lease, CRASH, 3)
    leases.release(database, lease)
    assert runs.get(database, run.id).status is Status.SUCCEEDED


def test_silent_worker_loses_its_run(database):
    runs.enqueue(database, QUEUED_RUN, 10)
    silent = leases.claim(database, EXPIRED)
    leases.recover(database, 3)
    heir = leases.claim(database, LONG)
    assert not leases.renew(database, silent, LONG) and not leases.end(database, silent, CRASH)
    assert leases.end(database, heir, SUCCESS)


def test_renewed_lease_is_left_alone(database):
    run, lease = runs.enqueue(database, QUEUED_RUN, 10), leases.claim(database, EXPIRED)
    assert leases.renew(database, lease, LONG)
    leases.recover(database, 3)
    assert runs.get(database, run.id).status is Status.RUNNING


def test_third_crash_fails_the_run_but_a_release_does_not_count(database):
    run = runs.enqueue(database, QUEUED_RUN, 10)
    leases.release(database, leases.claim(database, LONG))
    for _ in range(3):
        leases.retry(database, leases.claim(database, LONG), CRASH, 3)
    failed = runs.get(database, run.id)
    assert (failed.status, failed.error, failed.attempts) == (Status.FAILED, CRASH, 3)


def test_full_queue_refuses_runs_but_not_cache_hits(database):
    runs.enqueue(database, QUEUED_RUN, 1)
    with pytest.raises(QueueFull):
        runs.enqueue(database, QUEUED_RUN, 1)
    assert runs.record(database, QUEUED_RUN, SUCCESS).status is Status.SUCCEEDED


def test_workers_never_search_one_key_at_once(database):
    for name in "abcdefgh":
        runs.enqueue(database, replace(QUEUED_RUN, function=name), 10)
    with ThreadPoolExecutor(8) as pool:
        (lease,) = filter(None, pool.map(lambda _: leases.claim(database, LONG), range(8)))
    leases.end(database, lease, SUCCESS)
    assert leases.claim(database, LONG)


def test_identical_runs_end_with_the_one_that_was_searched(database):
    others = replace(QUEUED_RUN, program=b"[]"), replace(QUEUED_RUN, policy={"budget": 2.0})
    queued = [
        runs.enqueue(database, asked, 10) for asked in (QUEUED_RUN, QUEUED_RUN, QUEUED_RUN, *others)
    ]
    runs.cancel(database, queued[2].id)
    leases.end(database, leases.claim(database, LONG), SUCCESS, Success({"cached": True}, {}))
    after = [runs.get(database, run.id) for run in queued]
    assert [run.status for run in after] == [*["succeeded"] * 2, "cancelled", *["queued"] * 2]
    assert (after[1].report, after[1].attempts) == ({"cached": True}, 0)


def test_cancelled_run_is_lost_to_its_worker(database):
    run, lease = runs.enqueue(database, QUEUED_RUN, 10), leases.claim(database, EXPIRED)
    assert runs.cancel(database, run.id) and not runs.cancel(database, run.id)
    assert not leases.renew(database, lease, LONG) and not leases.end(database, lease, SUCCESS)
    assert leases.recover(database, 3) == []
    assert runs.get(database, run.id).status is Status.CANCELLED


def test_concurrent_requests_with_one_ticket_make_one_run(database):
    def submit(number):
        with suppress(TicketUsed):
            if number % 2:
                return runs.record(database, QUEUED_RUN, SUCCESS, ticket)
            return runs.enqueue(database, QUEUED_RUN, 10, ticket)

    ticket = Ticket("1" * 64, "2" * 64)
    with ThreadPoolExecutor(8) as pool:
        (run,) = filter(None, pool.map(submit, range(8)))
    assert runs.with_ticket(database, ticket.idempotency_key) == (run, ticket)


def test_pages_hold_each_run_once_whatever_is_added_meanwhile(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1e9 + 0.1)  # ties must not confuse a cursor
        made = {runs.record(database, QUEUED_RUN, SUCCESS).id for _ in range(7)}
    pages = [listing.list_runs(database, RunFilter(), 3)]
    while pages[-1].next:
        runs.enqueue(database, QUEUED_RUN, 10)
        pages.append(listing.list_runs(database, RunFilter(), 3, pages[-1].next))
    assert [run.id for page in pages for run in page.items] == sorted(made, reverse=True)


def test_filters_combine_and_text_stays_text(database):
    def found(**which):
        return [run.function for run in listing.list_runs(database, RunFilter(**which)).items]

    runs.record(database, queued_run(1, function="soft_max"), SUCCESS)
    runs.enqueue(database, queued_run(2, function="SoftYmax", target="trn2"), 10)
    last = runs.enqueue(database, queued_run(3, function="norm" + os.urandom(4000).hex()), 10)
    assert found(text="soft") == ["SoftYmax", "soft_max"] and found(text="t_m") == ["soft_max"]
    assert found(text="soft", status=Status.QUEUED) == found(target="trn2") == ["SoftYmax"]
    assert found(text=last.id[:12]) == [last.function]
    assert found(text="%") == found(text="' OR ''='") == found(text="\0") == found(kind="x") == []
