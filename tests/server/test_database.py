"""Opening and migrating the database, and the blobs in it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select
from sqlalchemy.dialects import postgresql
from sqlalchemy.schema import CreateTable

from tilewright.server.settings import Settings
from tilewright.server.store import blobs, migrations, tables
from tilewright.server.store.database import Database, StoreError

OPEN_ON_CUE = """
import sys
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, migrations
from tilewright.server.store.database import Database
print(flush=True)
sys.stdin.read()
with Database(Settings()) as database, database.writing() as connection:
    blobs.put(connection, sys.argv[1].encode())
"""


def count(database, table):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_migrations_yield_the_declared_tables(database):
    assert migrations.revisions()[0] == tables.REVISION
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_sqlite_readers_do_not_wait_for_writers(database):
    with database.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_tables_can_be_spelt_for_postgresql():
    for table in tables.metadata.sorted_tables:
        assert table.name in str(CreateTable(table).compile(dialect=postgresql.dialect()))


def test_processes_may_create_one_database_at_once(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", OPEN_ON_CUE, n], **pipes) for n in "abc"]
    for racer in racers:
        with racer.stdout:
            racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    with Database(Settings()) as database:
        assert count(database, tables.blobs) == 3


def test_newer_schema_is_refused(database, home):
    with closing(sqlite3.connect(home / "tilewright.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer Tilewright"):
        Database(Settings())


def test_damaged_file_is_explained(home):
    home.mkdir()
    (home / "tilewright.db").write_text("no database " * 100)
    with pytest.raises(StoreError, match="not a database"):
        Database(Settings())


@pytest.mark.parametrize("url", ["nonsense", "sqlite://", "oracle://me:secret@/x"])
def test_unusable_url_is_refused_without_repeating_it(url):
    with pytest.raises(StoreError, match="TILEWRIGHT_DATABASE_URL") as refusal:
        Database(Settings(database_url=url))
    assert "secret" not in str(refusal.value)


def test_url_replaces_the_data_folder(home, tmp_path):
    Database(Settings(database_url=f"sqlite:///{tmp_path / 'team.db'}")).close()
    assert (tmp_path / "team.db").exists() and not home.exists()


def test_failed_transaction_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError), database.writing() as connection:
        blobs.put(connection, b"half")
        raise ZeroDivisionError
    assert count(database, tables.blobs) == count(database, tables.chunks) == 0


@pytest.mark.parametrize("size", [0, 1, blobs.CHUNK_BYTES, 2 * blobs.CHUNK_BYTES + 1])
def test_blob_comes_back_whole_and_is_stored_once(database, size):
    content = os.urandom(size)
    with database.writing() as connection:
        digests = blobs.put_all(connection, {"a": content, "b": content})
        assert digests["a"] == digests["b"] == blobs.put(connection, content)
        assert blobs.get(connection, digests["a"]) == content
    assert count(database, tables.blobs) == 1
