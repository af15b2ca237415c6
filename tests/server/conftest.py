"""Real databases, and a real service on a loopback port."""

import pytest
import servers
from servers import require

from tilewright.server.settings import Settings
from tilewright.server.store.database import Database


@pytest.fixture(scope="session")
def postgres():
    require(servers.Postgres.INITDB, "PostgreSQL")
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def redis():
    require(servers.Redis.PROGRAM, "Redis")
    with servers.Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request, home, monkeypatch):
    """Points the settings at an empty database of each kind in turn."""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("TILEWRIGHT_DATABASE_URL", url)


@pytest.fixture
def database(either_database):
    with Database(Settings()) as opened:
        yield opened


@pytest.fixture
def sqlite(home):
    """For what the kind of database cannot change, or holds of SQLite alone."""
    with Database(Settings()) as opened:
        yield opened


@pytest.fixture(scope="session")
def serving():
    """`with serving(home, workers, **settings) as service`."""
    return servers.serving
