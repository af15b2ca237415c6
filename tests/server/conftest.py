"""Real databases, and a real service on a loopback port."""

import json

import pytest
import servers
from fastapi.testclient import TestClient
from servers import require

from tilewright.cli.main import main
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database
from tilewright.server.web.app import create_app
from tilewright.server.web.service import Service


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


@pytest.fixture
def command(capsys):
    """Runs a command in this process, and gives its exit status and its JSON."""

    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, words), "--json"])
        return exit.value.code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture(scope="session")
def api():
    """`api(database)` is a client of the routes in this process, with no workers behind them."""
    app = None

    def client(database, **settings):
        nonlocal app
        service = Service(Settings(**settings), database, lambda _: None, lambda: False)
        app = app or create_app(service)
        app.state.service = service
        return TestClient(app, "http://localhost")

    return client
