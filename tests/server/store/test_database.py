"""Opening and migrating the database, and the blobs in it."""

import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import func, select

from tilewright.server.settings import Settings
from tilewright.server.store import blobs, tables, uploads
from tilewright.server.store.database import Database
from tilewright.synthesis.driver.cache import StoreError

OPEN_ON_CUE = """
import sys
from tilewright.server.settings import Settings
from tilewright.server.store import blobs
from tilewright.server.store.database import Database
print(flush=True)
sys.stdin.read()
with Database(Settings()) as database, database.writing() as connection:
    blobs.put(connection, sys.argv[1].encode())
"""


def count(database, table):
    with database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_sqlite_readers_do_not_wait_for_writers(sqlite):
    with sqlite.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_processes_may_create_one_database_at_once(either_database):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    openers = [subprocess.Popen([sys.executable, "-c", OPEN_ON_CUE, n], **pipes) for n in "abc"]
    for opener in openers:
        with opener.stdout:
            opener.stdout.readline()
    for opener in openers:
        opener.stdin.close()
    assert [opener.wait() for opener in openers] == [0, 0, 0]
    with Database(Settings()) as database:
        assert count(database, tables.blobs) == 3


def test_newer_schema_is_refused(sqlite, home):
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
    assert blobs.get(database, digests["a"]) == content
    assert count(database, tables.blobs) == 1


def test_file_is_no_blob_until_it_is_whole_and_an_upload_can_be_redone(database):
    class Broken(io.BytesIO):
        def read(self, size):
            if self.tell() and count(database, tables.chunks):
                raise OSError("the disk failed")
            return super().read(size)

    content = os.urandom(blobs.CHUNK_BYTES) + bytes(blobs.CHUNK_BYTES + 1)
    with pytest.raises(OSError):
        uploads.add(database, Broken(content))
    assert blobs.size(database, blobs.digest(content)) is None
    with pytest.raises(StoreError, match="damaged"):
        list(blobs.stream(database, blobs.digest(content)))
    address = uploads.add(database, io.BytesIO(content))
    assert b"".join(blobs.stream(database, address)) == content


def test_hurried_writer_gives_up_and_a_later_one_gets_in(database):
    with database.writing() as connection:
        blobs.put(connection, b"wanted by both")
        with pytest.raises(StoreError), database.writing_if_free() as other:
            blobs.put(other, b"wanted by both")
    with database.writing_if_free() as other:
        blobs.put(other, b"new")
    assert count(database, tables.blobs) == 2


def test_full_disk_is_named_and_corrupts_nothing(sqlite):
    with sqlite.writing() as connection:
        kept = blobs.put(connection, b"before")
    with pytest.raises(StoreError, match="is full") as refusal, sqlite.writing() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 100")
        blobs.put(connection, os.urandom(1 << 20))
    assert refusal.value.code == "store_full" and count(sqlite, tables.blobs) == 1
    with sqlite.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
    assert blobs.get(sqlite, kept) == b"before"
