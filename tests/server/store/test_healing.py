"""Whatever is damaged in the store is dropped, and found or stored again."""

import ctypes
import json
import os
import shutil
import zlib

import pytest
from sqlalchemy import delete, text, update
from support.onnx_uploads import save_with_data

import tilewright
from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.runtime.compiler import compiled
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, listing, runs, tables
from tilewright.server.store.cache import sql
from tilewright.server.store.cache.memo import SqlMemo
from tilewright.server.store.database import Database
from tilewright.server.store.runs import QueuedRun, Success

QUICK = {"strategy": "heuristic"}
QUEUED_RUN = QueuedRun("0" * 64, "f", "trn1", {}, b"{}")
chunks = tables.chunks


def altered(connection, address):
    changed = update(chunks).where(chunks.c.digest == address, chunks.c.position == 0)
    connection.execute(changed.values(deflated=zlib.compress(b"other")))


def truncated(connection, address):
    connection.execute(delete(chunks).where(chunks.c.digest == address))


def unreadable(connection, address):
    nonsense = blobs.put(connection, json.dumps({"version": 2}).encode())
    connection.execute(
        update(tables.winners).where(tables.winners.c.winner == address).values(winner=nonsense)
    )


def damage(database, how, address=None):
    """The blob, or else that of the newest winner."""
    address = address or listing.list_cache(database).items[0].winner
    with database.writing() as connection:
        how(connection, address)
    sql._load.cache_clear()


@pytest.fixture(scope="module")
def searched(tmp_path_factory, scaled_file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_HOME", str(folder := tmp_path_factory.mktemp("searched")))
        tilewright.optimize(scaled_file, **QUICK)
    return folder


@pytest.fixture
def cache(searched, home):
    with Database(Settings(home=shutil.copytree(searched, home))) as database:
        yield database


@pytest.mark.parametrize("how", [altered, truncated, unreadable])
def test_a_damaged_winner_is_searched_again(cache, how, scaled_file):
    damage(cache, how)
    hits = [tilewright.optimize(scaled_file, **QUICK).report["cached"] for _ in range(2)]
    assert hits == [False, True]


def test_a_damaged_winner_is_no_nearest_shape(cache, scaled_file):
    damage(cache, altered)
    result = tilewright.optimize(scaled_file, dims={"M": 12}, reuse_shapes=True, **QUICK)
    assert result.report["search"]["stop"] == "heuristic"


def test_the_service_queues_what_a_damaged_winner_would_have_answered(cache, api, scaled_source):
    damage(cache, unreadable)
    batch = {"runs": [{"source": scaled_source, "policy": QUICK}]}
    assert api(cache).post("/v1/batches", json=batch).json()["status"] == "queued"


def test_an_export_names_what_it_leaves_out_and_an_import_mends_it(cache, command, tmp_path):
    command("cache", "export", tmp_path / "before")
    damage(cache, truncated)
    assert command("cache", "import", tmp_path / "before")[1]["imported"] == 1
    damage(cache, altered)
    status, told = command("cache", "export", tmp_path / "after")
    assert (status, told["winners"]) == (0, 0) and told["damaged"][0].startswith("scaled(")


def test_a_model_outlasts_a_damaged_winner_and_record(sqlite, tmp_path):
    def planned():
        return tilewright.optimize(model, dims={"batch": 4}, **QUICK).report["cached"]

    model = save_with_data(tmp_path / "model.onnx", "w.bin")
    planned()
    damage(sqlite, altered)
    with sqlite.writing() as connection:
        connection.execute(update(tables.verdicts).values(verdict='{"budgets": 7}'))
    assert [planned(), planned()] == [False, True]


def test_a_verdict_that_is_no_text_is_replaced(sqlite):
    def remembered():
        (memo := SqlMemo(sqlite)).remember("step", "proved")
        memo.save()
        return memo.recall("step")

    remembered()
    with sqlite.writing() as connection:
        connection.execute(text("UPDATE verdicts SET verdict = CAST(x'ff' AS TEXT)"))
    assert (SqlMemo(sqlite).recall("step"), remembered()) == (None, "proved")


@pytest.mark.parametrize("how", [altered, truncated])
def test_the_same_bytes_mend_a_blob_before_anyone_has_met_the_damage(database, api, how):
    weights, done = os.urandom(blobs.CHUNK_BYTES + 1), Success({}, {"kernel.py": b"pass"})
    for store, content in [
        (lambda: api(database).post("/v1/blobs", content=weights), weights),
        (lambda: runs.record(database, QUEUED_RUN, done), b"pass"),
    ]:
        store()
        damage(database, how, blobs.digest(content))
        store()
        assert blobs.get(database, blobs.digest(content)) == content


def test_damage_that_was_met_is_disowned_and_the_next_hit_mends_it(cache, api, scaled_source):
    service, body = api(cache), {"source": scaled_source, "policy": QUICK}
    run = runs.get(cache, service.post("/v1/runs", json=body).json()["id"])
    path, address = f"/v1/runs/{run.id}/artifacts/kernel.py", run.artifacts["kernel.py"]
    damage(cache, altered, address)
    assert service.get(path).json()["code"] == "store_damaged"
    assert service.get(f"/v1/blobs/{address}").status_code == 404
    assert service.get(f"/v1/runs/{run.id}/artifacts.zip").json()["code"] == "store_damaged"
    service.post("/v1/runs", json=body)
    assert "def scaled" in service.get(path).text


def test_a_winner_whose_page_meets_damage_is_searched_again(cache, api, scaled_source):
    service, body = api(cache), {"source": scaled_source, "policy": QUICK}
    assert service.post("/v1/runs", json=body).json()["status"] == "succeeded"
    (entry,) = listing.list_cache(cache).items
    damage(cache, altered)
    assert service.get(f"/cache/{entry.key}").status_code == 503
    assert service.post("/v1/runs", json=body).json()["status"] == "queued"


def test_a_damaged_shared_object_is_compiled_again(home):
    source, cpu = "int eight(void) { return 8; }", load_target("cpu")
    built = compiled(source, cpu)
    built.write_bytes(built.read_bytes()[:1000])
    assert ctypes.CDLL(compiled(source, cpu)).eight() == 8
