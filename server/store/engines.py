"""From the settings to an engine that is ready to connect."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import SQLAlchemyError

from tilewright.program import data_folder
from tilewright.server.passwords import ESCAPING
from tilewright.server.settings import Settings
from tilewright.server.store.disk import NO_ROOM, Disk
from tilewright.synthesis.driver.cache import StoreError

PATIENCE_SECONDS = 30  # for another process's write
# A server that has gone must give an error within seconds, not after TCP's quarter of an hour.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "tcp_user_timeout": "15000",
}
_LOG_BYTES = 8 << 20  # a log that one large transaction has grown is cut back to this
_VARIABLE = "TILEWRIGHT_DATABASE_URL"


def engine_for(settings: Settings) -> tuple[Engine, Disk | None]:
    """Only SQLite's disk is ours to look after."""
    try:
        url = make_url(settings.database_url) if settings.database_url else _home_url(settings)
        is_misread = "@" in f"{url.host}{url.database}"  # the rest of a password
        if url.get_backend_name() in ("postgresql", "postgres") and not is_misread:
            return _postgresql_engine(url), None
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _sqlite_engine(url), _private_disk(url, is_named=bool(settings.database_url))
    except StoreError:
        raise
    except ImportError as error:
        remedy = "Install its driver: pip install 'tilewright[cluster]'."
        raise StoreError.about(_VARIABLE, error, remedy) from error
    except (SQLAlchemyError, ValueError):
        pass  # the message could repeat a password
    remedy = f"Write it as sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME. {ESCAPING}"
    raise StoreError.about(_VARIABLE, "it names no database of ours", remedy)


def _home_url(settings: Settings) -> URL:
    with _explained(f"the data folder {settings.home}"):
        home = settings.home.expanduser().absolute()
        data_folder.prepare(home)
    return URL.create("sqlite", database=str(home / data_folder.DATABASE))


def _private_disk(url: URL, is_named: bool) -> Disk:
    name = str(url.database)
    disk = Disk(Path(unquote(urlsplit(name).path) if "uri" in url.query else name))
    with _explained(f"the database {name}"):
        disk.make_private(unless_shared=is_named)
    return disk


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StoreError.about(where, error) from error
    except OSError as error:
        if error.errno in NO_ROOM:
            raise StoreError.full(where) from error
        raise StoreError.about(where, error.strerror) from error


def _postgresql_engine(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query=_POSTGRESQL_TIMEOUTS | dict(url.query))
    return create_engine(url, pool_pre_ping=True, pool_size=8, max_overflow=4, hide_parameters=True)


def _sqlite_engine(url: URL) -> Engine:
    options = {"timeout": PATIENCE_SECONDS, "isolation_level": None}
    engine = create_engine(
        url, connect_args=options, pool_size=16, max_overflow=-1, hide_parameters=True
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # it can shrink without a copy
    give_up = time.monotonic() + PATIENCE_SECONDS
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
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
