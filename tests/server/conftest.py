"""A real broker, and a real service on a loopback port."""

import json

import pytest
from fastapi.testclient import TestClient
from support import servers
from support.servers import require

from tilewright.cli.main import main
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.web.service import Service


@pytest.fixture
def redis():
    require(servers.Redis.PROGRAM, "Redis")
    with servers.Redis() as server:
        yield server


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
        service = Service(Settings(**settings), database, lambda: None, lambda: False)
        app = app or create_app(service)
        app.state.service = service
        return TestClient(app, "http://localhost")

    return client
