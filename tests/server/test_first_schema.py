"""A database that the first release wrote opens whole in this one. The fixture never changes."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, select

from tilewright.program.limits import Limits
from tilewright.server.job import Job
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, leases, listing, migrations, runs, tables
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Status
from tilewright.synthesis.winner import Winner

FIXTURE = Path(__file__).parent / "fixtures/schema_0001.db.gz"


@pytest.fixture
def old_rows(home):
    """Puts the fixture in the data folder, and gives the rows of each of its tables."""
    home.mkdir()
    (home / "tilewright.db").write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    with closing(sqlite3.connect(home / "tilewright.db")) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]
    engine, old = create_engine(f"sqlite:///{home / 'tilewright.db'}"), MetaData()
    old.reflect(engine, only=lambda name, _: name != "alembic_version")
    with engine.connect() as connection:
        rows = {t.name: connection.execute(select(t)).mappings().all() for t in old.sorted_tables}
    engine.dispose()
    return rows


@pytest.fixture
def migrated(old_rows, either_database):
    """PostgreSQL gets the first schema and the same rows."""
    if url := Settings().database_url:
        engine, old = create_engine(url), MetaData()
        with engine.begin() as connection:
            migrations.upgrade(connection, "0001")
            old.reflect(connection)
            for name, rows in old_rows.items():
                connection.execute(old.tables[name].insert(), list(map(dict, rows)))
        engine.dispose()
    with Database(Settings()) as database:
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
    with migrated.reading() as connection:
        for run in found:
            files = {name: blobs.get(connection, at) for name, at in run.artifacts.items()}
            assert json.loads(files.get("report.json", "null")) == run.report
        for row in old_rows["winners"]:
            winner = Winner.from_json(blobs.get(connection, row["winner"]).decode())
            assert winner.report["verdict"] == "proved" and winner.kernel.body


def test_runs_get_their_sizes_and_winners_their_runs(old_rows, migrated):
    found = [runs.get(migrated, row["id"]) for row in old_rows["runs"]]
    for run in found:
        program = Job.from_order(runs.order_of(migrated, run.id), Limits()).program
        types = (str(node.type) for node in program.graph.inputs)
        assert run.sizes == {"dims": {}, "inputs": dict(zip(program.arguments, types, strict=True))}
    pages = [listing.list_uses(migrated, row["key"]) for row in old_rows["winners"]]
    users = {run.id for page in pages for run, _ in page.items}
    assert users == {run.id for run in found if run.status is Status.SUCCEEDED}


def test_unfinished_runs_can_still_be_done(migrated):
    leases.recover(migrated, 3)
    held = [leases.claim(migrated, 60), leases.claim(migrated, 60)]
    jobs = [Job.from_order(runs.order_of(migrated, lease.run), Limits()) for lease in held]
    assert [job.program.graph.inputs[0].type.shape for job in jobs] == [(4, 16), (5, 16)]


def test_migrations_yield_the_declared_tables(migrated):
    assert migrations.revisions()[0] == tables.REVISION
    with migrated.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
