"""A database that the first release wrote opens whole in this one. The fixture never changes."""

import json
from pathlib import Path

import old_stores
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from tilewright.program.limits import Limits
from tilewright.server.job import Job
from tilewright.server.store import blobs, leases, migrations, runs, tables
from tilewright.server.store.runs import Status
from tilewright.synthesis.winner import Winner

FIXTURE = Path(__file__).parent / "fixtures/schema_0001.db.gz"


@pytest.fixture
def old_rows(home):
    return old_stores.unpack(FIXTURE, home, "0001")


@pytest.fixture
def migrated(old_rows, either_database):
    with old_stores.migrated(old_rows, "0001") as database:
        yield database


def test_every_value_survives(old_rows, migrated):
    with migrated.reading() as connection:
        for name, rows in old_rows.items():
            columns = [tables.metadata.tables[name].c[column] for column in rows[0]]
            kept = connection.execute(select(*columns)).mappings().all()
            assert sorted(map(repr, kept)) == sorted(map(repr, rows))


def test_runs_artifacts_and_winners_can_be_read(old_rows, migrated):
    found = [runs.get(migrated, row["id"]) for row in old_rows["runs"]]
    assert {run.status for run in found} == set(Status)
    for run in found:
        files = {name: blobs.get(migrated, at) for name, at in run.artifacts.items()}
        assert json.loads(files.get("report.json", "null")) == run.report
    for row in old_rows["winners"]:
        winner = Winner.from_json(blobs.get(migrated, row["winner"]).decode())
        assert winner.report["verdict"] == "proved" and winner.kernel.body


def test_unfinished_runs_can_still_be_done(migrated):
    leases.recover(migrated, 3)
    held = [leases.claim(migrated, 60), leases.claim(migrated, 60)]
    jobs = [Job.from_order(runs.order_of(migrated, lease.run), Limits()) for lease in held]
    assert [job.program.graph.inputs[0].type.shape for job in jobs] == [(4, 16), (5, 16)]


def test_migrations_yield_the_declared_tables(migrated):
    assert migrations.revisions()[0] == tables.REVISION
    with migrated.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
