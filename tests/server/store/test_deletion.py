"""Deleting frees what nothing else needs, and nothing more."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright
from tilewright.server.store import (
    batches,
    blobs,
    deletion,
    holds,
    leases,
    listing,
    retention,
    runs,
)
from tilewright.server.store.batches import NewEntry
from tilewright.server.store.runs import QueuedRun, Success
from tilewright.server.web import watching

QUEUED_RUN = QueuedRun("0" * 64, "f", "trn1", {}, b"{}")
QUICK = {"policy": {"strategy": "heuristic"}}


def code(reply):
    return reply.status_code, reply.json()["code"]


def upload(service, content):
    return service.post("/v1/blobs", content=content).json()["digest"]


def batch_of(service, *entries):
    return service.post("/v1/batches", json={"runs": entries}).json()


def test_a_models_files_go_with_the_last_run_that_names_them(database, api):
    service = api(database)
    model, data = (upload(service, os.urandom(size)) for size in (10, 3 << 20))
    first, second = (
        batch_of(service, {"model": model, "external_data": {"w": data}}) for _ in "ab"
    )
    before = database.used_bytes()
    assert code(service.delete(f"/v1/blobs/{data}")) == (409, "blob_in_use")
    assert code(service.delete(f"/v1/runs/{first['runs'][0]['id']}")) == (409, "run_in_batch")
    assert service.delete(f"/v1/batches/{first['id']}").status_code == 204
    assert code(service.delete(f"/v1/batches/{first['id']}")) == (404, "batch_not_found")
    assert service.get(f"/v1/blobs/{data}").json()["size"] == 3 << 20
    service.delete(f"/v1/batches/{second['id']}")
    assert code(service.delete(f"/v1/blobs/{data}")) == (404, "blob_not_found")
    assert listing.count_blobs(database) == (0, 0) and not any(
        listing.count_runs(database).values()
    )
    assert database.used_bytes() < before - 3_000_000


def test_nothing_of_a_deleted_run_stays_on_the_disk(sqlite, home):
    secret = os.urandom(3 << 20)
    run = runs.record(sqlite, QUEUED_RUN, Success({"of": "proprietary"}, {"weights.bin": secret}))
    deletion.delete_run(sqlite, run.id)
    left = b"".join(path.read_bytes() for path in home.iterdir())
    assert secret[5000:5032] not in left and b"proprietary" not in left and len(left) < 2 << 20


def test_an_upload_outlasts_other_runs_until_its_own_comes(database, api):
    service = api(database)
    model = upload(service, b"model")
    earlier = batch_of(service, {"model": model})
    service.get(f"/v1/blobs/{model}", params={"reserve": True})
    service.delete(f"/v1/batches/{earlier['id']}")
    assert blobs.get(database, model) == b"model"
    assert service.delete(f"/v1/blobs/{model}").status_code == 204
    assert listing.count_blobs(database) == (0, 0)


def test_a_batch_that_is_being_read_keeps_the_files_of_its_hits(database):
    done = Success({}, {"kernel.py": b"shared"})
    earlier = runs.record(database, QUEUED_RUN, done)
    with holds.holding(database) as hold:
        entry = NewEntry("hit", QUEUED_RUN, runs.stowed(database, done, hold))
        deletion.delete_run(database, earlier.id)
        retention.delete_blobs(database, 10**12)
        batch, _ = batches.add(database, None, [entry], 1)
    assert blobs.get(database, earlier.artifacts["kernel.py"]) == b"shared"
    deletion.delete_batch(database, batch)
    assert listing.count_blobs(database) == (0, 0)


def test_a_remembered_hit_whose_files_were_deleted_is_stored_again(
    database, api, scaled_source, scaled_file
):
    tilewright.optimize(scaled_file, strategy="heuristic")
    service = api(database)
    for _ in range(2):
        run = service.post("/v1/runs", json={"source": scaled_source} | QUICK).json()
        assert "def scaled" in service.get(f"/v1/runs/{run['id']}/artifacts/kernel.py").text
        assert service.delete(f"/v1/runs/{run['id']}").status_code == 204
        assert listing.count_blobs(database)[0] == 1
    winner = listing.list_cache(database).items[0].winner
    assert code(service.delete(f"/v1/blobs/{winner}")) == (409, "blob_in_use")


def test_deleting_beside_storing_never_takes_a_needed_blob(database):
    def store_and_delete(_):
        run = runs.record(database, QUEUED_RUN, Success({}, {"a": b"shared"}))
        content = blobs.get(database, run.artifacts["a"])
        deletion.delete_run(database, run.id)
        return content

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(store_and_delete, range(16))) == {b"shared"}
    assert listing.count_blobs(database) == (0, 0)


def test_a_deleted_run_is_lost_to_its_worker_and_ends_for_its_watchers(sqlite, api, monkeypatch):
    def deleting_first(*arguments, states=runs.states):
        deletion.delete_run(sqlite, run.id)
        return states(*arguments)

    run, lease = runs.enqueue(sqlite, QUEUED_RUN, 1), leases.claim(sqlite, 60)
    monkeypatch.setattr(watching.runs, "states", deleting_first)
    assert '"cancelled"' in api(sqlite).get(f"/v1/runs/{run.id}/events").text
    assert not leases.renew(sqlite, lease, 60) and not leases.end(sqlite, lease, Success({}, {}))


@pytest.mark.parametrize("where", [[], ["--server", "http://localhost"]])
def test_the_command_deletes_each_kind_here_or_through_the_client(
    where, sqlite, api, command, monkeypatch
):
    monkeypatch.setattr("tilewright.api.client.http.Channel._connected", lambda _: api(sqlite))
    names = {
        "run": runs.enqueue(sqlite, QUEUED_RUN, 1).id,
        "batch": batches.add(sqlite, None, [NewEntry("a", QUEUED_RUN)], 1)[0],
        "blob": upload(api(sqlite), b"model"),
    }
    for kind, name in names.items():
        assert command("cache", "delete", name, *where) == (0, {"deleted": kind, "id": name})
        assert command("cache", "delete", name, *where)[1]["error"]["code"] == "not_found"
    assert listing.count_blobs(sqlite) == (0, 0)
