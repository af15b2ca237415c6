"""Opening the database, and its transactions. All that differs between dialects is here."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Self

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tilewright.program.errors import InputError
from tilewright.server.settings import Settings
from tilewright.server.store.tables import REVISION

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

_PATIENCE_SECONDS = 30  # for another process's write
_MIGRATION_LOCK = 0x54494C45  # PostgreSQL's advisory locks are named by a number
_REMEDY = "Set TILEWRIGHT_HOME to a folder that you can write, or correct TILEWRIGHT_DATABASE_URL."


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
            raise StoreError.about(self._name, str(reason).strip()) from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction, committed unless the block raises."""
        with self._writer, self.reading() as connection:
            if self._is_sqlite:
                # A transaction that began by reading would fail at its first write, not wait.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @property
    def _name(self) -> str:
        url = self._engine.url
        return f"the database {url.database if self._is_sqlite else url.set(query={})}"

    def _migrate(self) -> None:
        with self.reading() as connection:
            found = _revision(connection)
        if found == REVISION:
            return
        from tilewright.server.store import migrations  # Alembic is slow to import

        if found and found not in migrations.revisions():
            reason = f"its schema, {found}, is from a newer Tilewright"
            remedy = "Upgrade Tilewright, or set TILEWRIGHT_HOME to another folder."
            raise StoreError.about(self._name, reason, remedy)
        with self.writing() as connection:
            if not self._is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            migrations.upgrade(connection)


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
        if url.get_backend_name() == "postgresql":
            return create_engine(url, pool_pre_ping=True)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _sqlite_engine(url)
    except StoreError:
        raise
    except ImportError as error:
        remedy = f"Install its driver, the package {error.name}."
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
    return URL.create("sqlite", database=str(home / "tilewright.db"))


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
