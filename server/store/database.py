"""Opening the database, its transactions and its size, in each dialect."""

from __future__ import annotations

import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    RowMapping,
    Select,
    Table,
    func,
    inspect,
    literal,
    select,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tilewright.program.data_folder import DATABASE
from tilewright.server import passwords
from tilewright.server.settings import Settings
from tilewright.server.store.engines import PATIENCE_SECONDS, engine_for
from tilewright.server.store.tables import REVISION, metadata
from tilewright.synthesis.driver.cache import DAMAGED, FULL, StoreError

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

Value = TypeVar("Value")
_MOMENT_MS = 100
_DELETING_PATIENCE_MS = 5000  # on PostgreSQL, every writer waits behind a deletion that waits
_SHRINK_PAGES = 256  # in one transaction
_DISK_FULL, _DISK_FAILED = ("SQLITE_FULL", "53100"), ("SQLITE_IOERR", "SQLITE_CANTOPEN")
_CORRUPT = ("SQLITE_CORRUPT", "XX001")
_SQLITE_BYTES = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
# Its files do not shrink when rows are deleted, so the rows are summed, with 500 bytes for the
# small columns and the indexes of each. That reads every row, so it is done only now and then.
_POSTGRESQL_BYTES = (
    "SELECT (SELECT coalesce(sum(500 + pg_column_size(deflated)), 0) FROM chunks) + "
    "(SELECT coalesce(sum(500 + pg_column_size(artifacts) + coalesce(pg_column_size(report), 0) "
    "+ coalesce(pg_column_size(error), 0)), 0) FROM runs)"
)
_POSTGRESQL_SUM_SECONDS = 10


class Lock(IntEnum):
    """Work that only one transaction may do at a time. PostgreSQL names its locks by numbers."""

    MIGRATION = 0x54494C45
    QUEUE = 0x54494C46
    DELETION = 0x54494C47  # excludes every writer, since any may start to need a blob


class Database:
    """A migrated database. Any number of threads and processes may share it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._engine, self._disk = engine_for(settings)
        self._url, self.most_bytes = settings.database_url or "", settings.max_store_bytes
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        # SQLite has one writer, and makes the others sleep and retry. A lock is a fairer queue.
        self._writer = threading.Lock() if self._is_sqlite else nullcontext()
        self._has_room_until = -math.inf
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._fill_reserve()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, sqlite3.Error) as error:
            reason = error.orig if isinstance(error, DBAPIError) else error
            raise self._explained(reason) from None  # a driver's words may hold a password

    def scalar(self, query: Select[Value]) -> Value | None:
        with self.reading() as connection:
            return connection.scalar(query)

    def scalars(self, query: Select[Value]) -> list[Value]:
        with self.reading() as connection:
            return list(connection.scalars(query))

    def rows(self, query: Select[*tuple[Any, ...]]) -> Sequence[RowMapping]:
        with self.reading() as connection:
            return connection.execute(query).mappings().all()

    @contextmanager
    def writing(self, lock: Lock | None = None, freeing: bool = False) -> Iterator[Connection]:
        """A transaction, committed unless the block raises. One that is `freeing` space works on
        a full disk too."""
        room = self._room_to_free() if freeing else nullcontext()
        with self._writer, room, self.reading() as connection:
            self._begin(connection, lock)
            yield connection
            connection.commit()
        self._fill_reserve()

    @contextmanager
    def deleting(self) -> Iterator[Connection]:
        with self.writing(Lock.DELETION, freeing=True) as connection:
            yield connection

    @contextmanager
    def writing_if_free(self) -> Iterator[Connection]:
        """As `writing`, for what is not worth a wait: raises `StoreError` if others keep it."""
        with self.reading() as connection:
            if self._is_sqlite:
                _hurriedly(connection, "BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {_MOMENT_MS}")
            yield connection
            connection.commit()

    def now(self) -> ColumnElement[float]:
        """The time by the database's clock, on which all machines agree."""
        if self._is_sqlite:
            return literal(time.time(), Double())
        return func.extract("epoch", func.clock_timestamp()).cast(Double[float]())

    def used_bytes(self) -> int:
        with self.reading() as connection:
            query = _SQLITE_BYTES if self._is_sqlite else _POSTGRESQL_BYTES
            return int(connection.exec_driver_sql(query).scalar_one())

    def require_room(self, more_bytes: int = 0) -> None:
        """For new work. What was accepted is always stored."""
        if not more_bytes and time.monotonic() < self._has_room_until:
            return
        if self.used_bytes() + more_bytes > self.most_bytes:
            self._has_room_until = -math.inf
            raise StoreError.past_limit(self._name, self.most_bytes)
        if not self._is_sqlite:
            self._has_room_until = time.monotonic() + _POSTGRESQL_SUM_SECONDS

    def shrink(self) -> None:
        """Give free pages back to the file system, a few at a time, and wipe the log."""
        if self._is_sqlite:
            with self.reading() as connection:
                free = _pragma(connection, "freelist_count") * _can_shrink(connection)
            for _ in range(0, free, _SHRINK_PAGES):
                with self._writer, self._room_to_free(), self.reading() as connection:
                    driver = connection.connection.driver_connection
                    assert driver  # only a script is run to its end
                    driver.executescript(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})")
            self._checkpoint()
            self._fill_reserve()

    def should_compact(self) -> bool:
        """Whether the disk is nearly full, and the file is from before it could `shrink`."""
        with self.reading() as connection:
            return bool(self._disk and self._disk.is_tight() and not _can_shrink(connection))

    def compact(self) -> None:
        """Rewrite the tables without gaps, which needs room for a copy. Writers wait meanwhile."""
        with self._writer, self._room_to_free(), self.reading() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            else:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                connection.exec_driver_sql("VACUUM FULL runs, chunks")

    @property
    def _name(self) -> str:
        url = self._engine.url
        if self._is_sqlite or passwords.is_plain(self._url):
            return f"the database {url.database if self._is_sqlite else url.set(query={})}"
        return "the database of TILEWRIGHT_DATABASE_URL"

    def _explained(self, reason: BaseException | None) -> StoreError:
        code = getattr(reason, "sqlite_errorname", None) or getattr(reason, "sqlstate", None) or ""
        # SQLite reports a quota, and any lack of room for its log's index, as a fault of the disk.
        has_failed = self._disk and code.startswith(_DISK_FAILED) and self._disk.is_full()
        if code in _DISK_FULL or has_failed:
            return StoreError.full(self._name)
        said = str(reason).strip()
        if code.startswith(_CORRUPT) or said.startswith("Could not decode"):
            remedy = "Restore it from a backup, or move it away to start with an empty one."
            return StoreError(DAMAGED, f"{self._name} is damaged: {said}", remedy)
        return StoreError.about(
            self._name, said if self._is_sqlite else passwords.redacted(said, self._url)
        )

    def _begin(self, connection: Connection, lock: Lock | None) -> None:
        if self._is_sqlite:
            # A transaction that began by reading would fail at its first write, not wait.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        elif lock is Lock.DELETION:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = {_DELETING_PATIENCE_MS}")
            connection.execute(select(func.pg_advisory_xact_lock(int(lock))))
        else:
            own = [func.pg_advisory_xact_lock(int(lock))] if lock else []
            connection.execute(select(func.pg_advisory_xact_lock_shared(int(Lock.DELETION)), *own))

    @contextmanager
    def _room_to_free(self) -> Iterator[None]:
        if not (self._disk and self._disk.is_tight()):
            yield
            return
        with self._disk.reserve_released():
            self._checkpoint()
            try:
                yield
            finally:
                self._checkpoint()

    def _checkpoint(self) -> None:
        """Empty SQLite's log, unless others are using it."""
        with suppress(StoreError), self.reading() as connection:
            _hurriedly(connection, "PRAGMA wal_checkpoint(TRUNCATE)")

    def _fill_reserve(self) -> None:
        if self._disk:
            self._disk.fill_reserve()

    def _open(self) -> None:
        """Even reading needs a little room, so that a full disk's database is opened on reserve."""
        try:
            self._migrate()
        except StoreError as error:
            if error.code != FULL or not self._disk:
                raise
            with self._disk.reserve_released():
                self._migrate()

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
    return bool(settings.database_url) or os.path.exists(
        os.path.expanduser(settings.home / DATABASE)
    )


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


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())


def _can_shrink(connection: Connection) -> bool:
    return _pragma(connection, "auto_vacuum") != 0


def _hurriedly(connection: Connection, statement: str) -> None:
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_MOMENT_MS}")
    try:
        connection.exec_driver_sql(statement).close()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * PATIENCE_SECONDS}")
