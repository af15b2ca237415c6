"""What release 0.1.0 (commit f2a2da0) stored opens whole, and none of it hides a new search.

That release wrote the fixtures, which never change: its service ran `programs.txt`, the model and
a batch, and left a second batch and a run queued."""

import gzip
import json
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select
from support import old_stores
from support.onnx_plans import normal, oracle

import tilewright
from tilewright.program.limits import Limits
from tilewright.server.store import (
    blobs,
    deletion,
    leases,
    listing,
    migrations,
    retention,
    runs,
    tables,
)
from tilewright.server.store.uploaded_model import UploadedModel
from tilewright.synthesis.results.winner import Winner

FIXTURES = Path(__file__).parents[1] / "fixtures/release_0.1.0"
SOURCE = (FIXTURES / "programs.txt").read_text()


@pytest.fixture
def old_rows(home):
    return old_stores.unpack(FIXTURES / "tilewright.db.gz", home, "0003")


@pytest.fixture
def migrated(old_rows, either_database):
    with old_stores.migrated(old_rows, "0003") as database:
        yield database


@pytest.fixture
def optimize(tmp_path):
    (file := tmp_path / "programs.py").write_text(SOURCE)
    return lambda function, **options: tilewright.optimize(file, function=function, **options)


def export_of(folder, *functions):
    header, *lines = gzip.decompress((FIXTURES / "export.jsonl.gz").read_bytes()).splitlines()
    lines = [line for line in lines if json.loads(line)["title"].startswith(functions)]
    header = json.dumps(json.loads(header) | {"winners": len(lines)}).encode()
    (folder / "export").write_bytes(b"\n".join([header, *lines]))
    return folder / "export"


def test_every_value_survives_and_every_file_outlasts_pruning(old_rows, migrated, api):
    with migrated.reading() as connection:
        for name, rows in old_rows.items():
            columns = [c for c in rows[0] if c != "artifacts"]  # a model's runs gain its uploads
            kept = connection.execute(select(*tables.metadata.tables[name].c[*columns])).all()
            old = [tuple(row[column] for column in columns) for row in rows]
            assert sorted(repr(tuple(row)) for row in kept) == sorted(map(repr, old))
    retention.delete_blobs(migrated, time.time() + 10**9)
    service = api(migrated)
    for row in old_rows["runs"]:
        assert service.get(f"/v1/runs/{row['id']}").json()["report"] == row["report"]
        run = runs.get(migrated, row["id"])
        assert run.artifacts.items() >= row["artifacts"].items()
        assert all(blobs.get(migrated, at) for at in run.artifacts.values())
    (model,) = (row["id"] for row in old_rows["runs"] if row["kind"] == "model")
    upload = UploadedModel.from_json(runs.queued_run_of(migrated, model).program)
    assert len(upload.read(migrated, Limits()).inputs) == 1
    for row in old_rows["winners"]:
        winner = Winner.from_json(blobs.get(migrated, row["winner"]).decode())
        assert winner.report["time_us"] == row["time_us"]
    (nightly,) = (row["id"] for row in old_rows["batches"] if row["name"] == "nightly")
    table = service.get(f"/v1/batches/{nightly}/batch.json").json()["rows"]
    assert [row["status"] for row in table] == ["succeeded", "succeeded", "failed"]


def test_its_queue_is_served_in_turns_and_its_runs_can_be_deleted(old_rows, migrated):
    claimed = [runs.get(migrated, leases.claim(migrated, 60).run) for _ in range(3)]
    assert [run.batch_name for run in claimed] == ["waiting", None, "waiting"]
    for batch in old_rows["batches"]:
        deletion.delete_batch(migrated, batch["id"])
    for run in listing.list_runs(migrated, listing.RunFilter()).items:
        deletion.delete_run(migrated, run.id)
    assert listing.count_blobs(migrated)[0] == len(old_rows["winners"])


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "heuristic"},
        {"strategy": "cached"},
        {"strategy": "heuristic", "reuse_shapes": True, "dims": {"M": 96}},
    ],
)
def test_its_winners_are_outdated_and_answer_nothing(options, old_rows, command, optimize):
    stats = command("cache", "stats")[1]
    assert stats["winners"] == stats["outdated"] == 7
    report = optimize("product", **options).report
    assert (report["cached"], report["search"]["stop"]) == (False, "heuristic")


def test_its_export_is_imported_but_for_what_todays_rules_refuse(home, command):
    status, told = command("cache", "import", FIXTURES / "export.jsonl.gz")
    # The one for `cpu` is refused on a machine with other vectors.
    refused = [one for one in told["refused"] if "was tuned for" not in one["reason"]]
    assert (status, told["imported"] + len(told["refused"])) == (1, 7)
    assert [one["title"].partition("(")[0] for one in refused] == ["flipped", "scaled", "product"]
    assert all("dma_transpose: trn1 lacks it" in one["reason"] for one in refused)


@pytest.mark.parametrize("either_database", ["postgresql"], indirect=True)
def test_an_inherited_winner_answers_only_until_there_is_a_search(
    either_database, command, optimize, tmp_path
):
    old = export_of(tmp_path, "softmax")
    assert [command("cache", "import", old)[1]["imported"] for _ in range(2)] == [1, 0]
    command("cache", "export", tmp_path / "again")
    assert b'"stop":"inherited"' in (tmp_path / "again").read_bytes()
    inherited, x = optimize("softmax", strategy="cached"), normal(64, 128)
    assert (inherited.report["cached"], inherited.report["search"]["stop"]) == (True, "inherited")
    np.testing.assert_allclose(inherited(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-4)
    searched = [optimize("softmax", budget=0.01).report["cached"] for _ in range(2)]
    assert searched == [False, True]
    assert command("cache", "import", old)[1]["present"] == 1


@pytest.mark.parametrize("target", ["trn1", "cpu"])
def test_its_plans_agree_with_onnx_runtime(target, command, tmp_path):
    with tarfile.open(FIXTURES / "folders.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    plan, x = tmp_path / f"plan_{target}/plan.json", normal(4, 6)
    np.savez(tmp_path / "in.npz", x=x)
    files = ["--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"]
    assert command("explain", plan)[0] == command("run", plan, *files)[0] == 0
    (result,) = np.load(tmp_path / "out.npz").values()
    expected = oracle(tmp_path / "model/layers.onnx", {"x": x})[0]
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def test_migrations_yield_the_declared_tables(migrated):
    assert migrations.revisions()[0] == tables.REVISION
    with migrated.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
