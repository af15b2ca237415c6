"""The store at its size limit, and on a disk that is full."""

import io
import os
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import tilewright
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, deletion, listing, retention, runs, uploads
from tilewright.server.store.database import Database
from tilewright.server.store.runs import QueuedRun, Success
from tilewright.synthesis.driver.cache import StoreError

MIB = 1 << 20
QUEUED_RUN = QueuedRun("0" * 64, "f", "trn1", {}, b"{}")


def test_past_the_limit_new_work_is_refused_until_something_is_deleted(
    either_database, home, api, scaled_source
):
    with Database(Settings(max_store_bytes=MIB)) as database:
        service, body = api(database), {"source": scaled_source}
        assert service.post("/v1/blobs", content=os.urandom(MIB + 1)).status_code == 507
        large = runs.record(database, QUEUED_RUN, Success({}, {"a.bin": os.urandom(MIB)}))
        for route, sent in [
            ("runs", body),
            ("runs", {"model": "0" * 64}),
            ("batches", {"runs": [body]}),
        ]:
            reply = service.post(f"/v1/{route}", json=sent)
            assert (reply.status_code, reply.json()["code"]) == (507, "store_limit")
            assert "TILEWRIGHT_MAX_STORE_BYTES" in reply.text
        assert len(service.get(f"/v1/runs/{large.id}/artifacts/a.bin").content) == MIB
        service.delete(f"/v1/runs/{large.id}")
        assert service.post("/v1/runs", json=body).status_code == 202


def test_a_local_search_past_the_limit_gives_its_kernel(
    home, monkeypatch, scaled_file, caplog, command
):
    monkeypatch.setenv("TILEWRIGHT_MAX_STORE_BYTES", "1")
    assert "def scaled" in tilewright.optimize(scaled_file, strategy="heuristic").source
    assert "not cached" in caplog.text and "TILEWRIGHT_MAX_STORE_BYTES" in caplog.text
    stats = command("cache", "stats")[1]
    assert (stats["winners"], stats["limit_bytes"]) == (0, 1)


@pytest.mark.parametrize("exists", [False, True])
def test_a_file_that_cannot_grow_is_a_full_disk_though_sqlite_reports_a_fault(home, exists):
    if exists:
        Database(Settings()).close()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(StoreError, match="is full") as refusal:
            Database(Settings())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert refusal.value.code == "store_full"


def test_deleting_on_a_tight_disk_has_the_reserve_to_itself(sqlite, home, monkeypatch):
    reserve = home / "tilewright.db-reserve"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 0))
    with sqlite.deleting():
        with Database(Settings()):
            pass
        assert reserve.stat().st_size == 0
    assert reserve.stat().st_size > 0


def test_a_really_full_disk_says_so_and_pruning_gives_space_back(tmp_path):
    """In a namespace of its own, where no root is needed to mount a small file system."""
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=24m x "$0" && exec "$@"',
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    subprocess.run([*mounted, sys.executable, __file__, tmp_path], check=True)


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def on_a_small_disk(disk):
    settings = Settings(home=disk / "home", database_url=None)
    with Database(settings) as database:
        kept = runs.record(database, QUEUED_RUN, Success({}, {"a": b"kept"}))
        with pytest.raises(StoreError, match="is full"):
            uploads.add(database, io.BytesIO(os.urandom(30 * MIB)))
        assert shutil.disk_usage(disk).free > 20 * MIB
        made = []
        with pytest.raises(StoreError, match="is full"):
            while True:
                made.append(
                    runs.record(database, QUEUED_RUN, Success({}, {"a": os.urandom(200_000)}))
                )
        fill(disk)
        deletion.delete_run(database, made.pop().id)
    for _ in range(2):
        fill(disk)
        with Database(settings) as database:
            assert listing.count_runs(database)["succeeded"] == 1 + len(made)
            assert blobs.get(database, kept.artifacts["a"]) == b"kept"
    fill(disk)
    with pytest.raises(StoreError, match="is full"):
        Database(Settings(home=disk / "another", database_url=None))
    with Database(settings) as database:
        assert retention.delete_runs(database, 10**12) == 1 + len(made)
        retention.delete_blobs(database, 10**12)
    assert shutil.disk_usage(disk).free > 20 * MIB


if __name__ == "__main__":
    on_a_small_disk(Path(sys.argv[1]))
