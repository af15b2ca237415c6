"""Batches in the store and over HTTP. No worker runs: the tests end the runs themselves."""

import csv
import time

import pytest

from tilewright import Client
from tilewright.program.errors import InputError
from tilewright.server.settings import Settings
from tilewright.server.store import batches, blobs, holds, leases, listing, retention, runs
from tilewright.server.store.batches import NewEntry
from tilewright.server.store.runs import Failure, QueuedRun, Status, Success
from tilewright.server.store.turns import QueueFull
from tilewright.server.web.batching import accept_batch
from tilewright.server.web.schemas import BatchRequest

FIGURES = {"time_us": 2.0, "baseline_us": 6.0, "floor_us": 1.0, "search": {"seconds": 1.0}}
DONE = Success({"verdict": "proved", "timing": "simulated", "cached": False, **FIGURES}, {})


def entry(name, factor=2):
    return {"name": name, "source": f'def f(x: "f32[4, 8]"): return x * {factor}'}


def new(name, outcome=None):
    return NewEntry(name, QueuedRun(name, name, "trn1", {}, name.encode()), outcome)


def test_a_batch_over_http(api, database):
    bad = [
        {"name": "=1+1", "source": "def f(:"},
        entry("elsewhere") | {"target": "\0"},
        {"model": "0" * 64, "filename": "lost.onnx"},
    ]
    body, key = {"name": "zoo", "runs": [entry("é"), *bad, entry("last", 3)]}, "nightly"
    with api(database, max_queued_runs=3) as service:

        def post(body, key=None):
            return service.post("/v1/batches", json=body, headers=key and {"Idempotency-Key": key})

        reply = post(body, key)
        batch, path = reply.json(), reply.headers["location"]
        assert (reply.status_code, batch["name"], batch["counts"]["queued"]) == (202, "zoo", 2)
        assert [(run["name"], run["error"] and run["error"]["code"]) for run in batch["runs"]] == [
            ("é", None),
            ("=1+1", "syntax_error"),
            ("elsewhere", "unknown_target"),
            ("lost", "unknown_blob"),
            ("last", None),
        ]
        first = batch["runs"][0]
        assert service.get(f"/v1/runs/{first['id']}").json() | {"name": "é"} == first

        # A repeat is answered though the queue has no room for it, and a refusal stores nothing.
        again = post(body, key)
        assert (again.json(), again.headers["idempotent-replayed"]) == (batch, "true")
        assert post({"runs": bad}, key).json()["code"] == "idempotency_key_reused"
        assert (post(body).status_code, post(body, "other").json()["code"]) == (429, "queue_full")
        for runs_ in ([], [entry("\0")], [entry("a") | {"dim": 1}]):
            assert post({"runs": runs_}).json()["code"] == "invalid_request"
        assert sum(listing.count_runs(database).values()) == 5

        leases.end(database, leases.claim(database, 60), DONE)
        waited = service.get(path, params={"wait": 0.2, "reports": False}).json()
        assert (waited["status"], waited["runs"][0]["report"]) == ("running", None)
        ended = service.post(f"{path}/cancel").json()
        assert ended == service.post(f"{path}/cancel").json() == service.get(path).json()
        assert (ended["status"], ended["runs"][0]["report"]) == ("cancelled", DONE.report)

        rows = service.get(f"{path}/batch.json").json()["rows"]
        assert [(r["status"], r["speedup"]) for r in rows[::4]] == [
            ("succeeded", 3),
            ("cancelled", None),
        ]
        text = service.get(f"{path}/batch.csv").content.decode("utf-8-sig")
        names = [row["name"] for row in csv.DictReader(text.splitlines())]
        assert names == ["é", "'=1+1", "elsewhere", "lost", "last"] and rows[1]["name"] == "=1+1"

        halves = b'{"runs": [{"source": "\\ud800", "function": "\\ud800", "target": "\\ud800"}]}'
        as_json = {"Content-Type": "application/json"}
        failed = service.post("/v1/batches", content=halves, headers=as_json)
        assert (failed.status_code, failed.json()["status"]) == (200, "failed")
        assert service.post(f"{failed.headers['location']}/cancel").status_code == 409
        page = service.get("/v1/batches", params={"limit": 1}).json()
        older = service.get("/v1/batches", params={"cursor": page["next"]}).json()
        listed = [found["id"] for found in page["batches"] + older["batches"]]
        assert listed == [failed.json()["id"], batch["id"]]
        assert service.get("/v1/batches/nothing").json()["code"] == "batch_not_found"


def test_entries_that_have_ended_need_no_room_in_the_queue(database):
    batches.add(database, None, [new("a")], 1)
    with pytest.raises(QueueFull):
        batches.add(database, None, [new("b", DONE), new("c")], 1)
    batch, queued = batches.add(database, None, [new("b", DONE)], 1)
    assert (batches.get(database, batch).status, queued) == (Status.SUCCEEDED, [])


def test_no_run_of_a_batch_is_pruned_before_the_last_may_be(database):
    batch, (last,) = batches.add(database, None, [new("a", Failure("c", "d")), new("b")], 9)
    assert retention.delete_runs(database, time.time() + 1) == 0
    runs.cancel(database, last)
    assert retention.delete_runs(database, time.time() + 1) == 2
    assert batches.get(database, batch) is None


def test_large_files_are_stored_before_the_run_ends(database):
    files = {"weights.bin": bytes(range(256)) * 9000, "plan.json": b"{}"}
    _, (run_id,) = batches.add(database, None, [new("a")], 9)
    with holds.holding(database) as hold:
        stowed = runs.stowed(database, Success({}, files), hold)
        leases.end(database, leases.claim(database, 60), stowed)
    artifacts = runs.get(database, run_id).artifacts.items()
    assert {name: blobs.get(database, at) for name, at in artifacts} == files


def test_a_batch_too_large_to_send_is_told_to_split(sqlite, api, monkeypatch):
    monkeypatch.setattr("tilewright.api.client.http.Channel._connected", lambda _: api(sqlite))
    with pytest.raises(InputError, match="Split the batch"):
        Client("http://localhost").submit_batch([{"source": "#" * (4 << 20)}])


def test_a_batch_is_limited_by_the_work_of_reading_it_and_not_by_the_clock(sqlite, monkeypatch):
    hours = iter(range(0, 10**12, 3600))
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    tight = Settings(max_reading_seconds=0.001)
    alike = BatchRequest(runs=[entry(f"entry {number}") for number in range(300)])
    assert len(accept_batch(alike, None, sqlite, tight).queued) == 300
    distinct = BatchRequest(runs=[entry(f"entry {number}", number + 2) for number in range(300)])
    assert len(accept_batch(distinct, None, sqlite, Settings()).queued) == 300
    with pytest.raises(InputError, match="at most") as refusal:
        accept_batch(distinct, None, sqlite, tight)
    assert refusal.value.code == "limit_reading"
