"""Opening the database, and its transactions. All that differs between dialects is here."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import TYPE_CHECKING, Self

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Table,
    create_engine,
    event,
    func,
    inspect,
    literal,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tilewright.program.errors import InputError
from tilewright.server.settings import Settings
from tilewright.server.store.tables import REVISION, metadata

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

_PATIENCE_SECONDS, _MOMENT_MS = 30, 100  # for another process's write
# A server that has gone must give an error within seconds, not after TCP's quarter of an hour.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "tcp_user_timeout": "15000",
}
_FILE = "tilewright.db"
_DISK_FULL = ("SQLITE_FULL", "53100")
_REMEDY = "Set TILEWRIGHT_HOME to a folder that you can write, or correct TILEWRIGHT_DATABASE_URL."


class Lock(IntEnum):
    """Work that only one transaction may do at a time. PostgreSQL names its locks by numbers."""

    MIGRATION = 0x54494C45
    QUEUE = 0x54494C46


class StoreError(InputError):
    """The database cannot be used: bad input to a command, and an outage to the service."""

    @classmethod
    def about(cls, where: object, reason: object, remedy: str = _REMEDY) -> StoreError:
        return cls("store_unavailable", f"cannot use {where}: {reason}", remedy)


class Database:
    """A migrated database. Any number of threads and processes may share it."""

    def __init__(self, settings: Settings) -> None:
        self._engine = _engine(settings)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        # SQLite has one writer, and makes the others sleep and retry. A lock is a fairer queue.
        self._writer = threading.Lock() if self._is_sqlite else nullcontext()
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            reason = error.orig if isinstance(error, DBAPIError) else error
            if getattr(reason, "sqlite_errorname", getattr(reason, "sqlstate", "")) in _DISK_FULL:
                remedy = "Free some space on it; `tilewright cache prune` deletes old runs."
                raise StoreError(
                    "store_full", f"the disk of {self._name} is full", remedy
                ) from error
            raise StoreError.about(self._name, str(reason).strip()) from error

    @contextmanager
    def writing(self, lock: Lock | None = None) -> Iterator[Connection]:
        """A transaction, committed unless the block raises."""
        with self._writer, self.reading() as connection:
            if self._is_sqlite:
                # A transaction that began by reading would fail at its first write, not wait.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock:
                connection.execute(select(func.pg_advisory_xact_lock(int(lock))))
            yield connection
            connection.commit()

    @contextmanager
    def writing_if_free(self) -> Iterator[Connection]:
        """As `writing`, for what is not worth a wait: raises `StoreError` if others keep it."""
        with self.reading() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_MOMENT_MS}")
                try:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {_MOMENT_MS}")
            yield connection
            connection.commit()

    def now(self) -> ColumnElement[float]:
        """The time by the database's clock, on which all machines agree."""
        if self._is_sqlite:
            return literal(time.time(), Double())
        return func.extract("epoch", func.clock_timestamp()).cast(Double[float]())

    def compact(self) -> None:
        """Give the space of deleted rows back to the file system. Writers wait meanwhile."""
        with self._writer, self.reading() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            else:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                connection.exec_driver_sql("VACUUM FULL runs, chunks")

    @property
    def _name(self) -> str:
        url = self._engine.url
        return f"the database {url.database if self._is_sqlite else url.set(query={})}"

    def _migrate(self) -> None:
        with self.reading() as connection:
            found = _revision(connection)
        if found == REVISION or (found is None and self._created()):
            return
        from tilewright.server.store import migrations  # Alembic is slow to import

        if found and found not in migrations.revisions():
            reason = f"its schema, {found}, is from a newer Tilewright"
            remedy = "Upgrade Tilewright, or set TILEWRIGHT_HOME to another folder."
            raise StoreError.about(self._name, reason, remedy)
        with self.writing(Lock.MIGRATION) as connection:
            migrations.upgrade(connection)

    def _created(self) -> bool:
        """Give an empty database today's tables, which is quicker than going through history."""
        with self.writing(Lock.MIGRATION) as connection:
            if found := _revision(connection):
                return found == REVISION  # another process came first
            metadata.create_all(connection, checkfirst=False)
            connection.exec_driver_sql(
                "CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"
            )
            connection.execute(text("INSERT INTO alembic_version VALUES (:it)"), {"it": REVISION})
        return True


def exists(settings: Settings) -> bool:
    """False if opening the database would create it in the data folder."""
    return bool(settings.database_url) or os.path.exists(os.path.expanduser(settings.home / _FILE))


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that takes an `ON CONFLICT` clause."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _engine(settings: Settings) -> Engine:
    try:
        url = make_url(settings.database_url) if settings.database_url else _home_url(settings)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return _postgresql_engine(url)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _sqlite_engine(url)
    except StoreError:
        raise
    except ImportError as error:
        remedy = "Install its driver: pip install 'tilewright[cluster]'."
        raise StoreError.about("TILEWRIGHT_DATABASE_URL", error, remedy) from error
    except (SQLAlchemyError, ValueError):
        pass  # the message could repeat a password
    remedy = "Write it as sqlite:///FILE or postgresql+psycopg://USER@HOST/NAME."
    raise StoreError.about("TILEWRIGHT_DATABASE_URL", "it names no database of ours", remedy)


def _home_url(settings: Settings) -> URL:
    try:
        home = settings.home.expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StoreError.about(f"the data folder {settings.home}", reason) from error
    return URL.create("sqlite", database=str(home / _FILE))


def _postgresql_engine(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_TIMEOUTS | dict(url.query))
    return create_engine(url, pool_pre_ping=True, pool_size=8, max_overflow=4, hide_parameters=True)


def _sqlite_engine(url: URL) -> Engine:
    options = {"timeout": _PATIENCE_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=options, pool_size=16, max_overflow=-1)
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When two processes switch a new file to WAL, one fails at once instead of waiting.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA foreign_keys = ON")
