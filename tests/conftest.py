"""Keeps every test away from the user's own data, and shares one small real search."""

import gc
import os

import pytest
from support import servers
from support.servers import require

from tilewright.hardware.gpu.driver import present_gpu
from tilewright.hardware.measure import contention
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database

SCALED = """\
import numpy as np

M, N = 8, 16


def scaled(x: "f32[M, N]", y: "f32[M, N]"):
    return np.exp(x) * y + 0.5
"""


if isinstance(present_gpu(), str):  # Triton reads this when it is imported, as torch may do
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    """Every library is loaded by now, and the garbage collector would keep walking them all."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.lower() in {f"tilewright_{field}" for field in Settings.model_fields}:
                patch.delenv(name)
        patch.setenv("TILEWRIGHT_HOME", str(tmp_path_factory.mktemp("home")))
        # On a busy machine, searches that yield would wait for every other test.
        patch.setenv("TILEWRIGHT_SEARCH_NICENESS", "0")
        patch.setenv("PYTHONWARNINGS", "error:a candidate met a bug")  # for child processes
        # The other tests are load that comes and goes, which would leave cache hits to luck.
        patch.setattr(contention, "is_busy", lambda threads: False)
        # A pool's process takes longer to start than these searches take. Tests of it ask for one.
        patch.setattr("tilewright.api.models.cores", lambda: 0)
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A data folder of the test's own, which does not exist yet."""
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def scaled_source():
    """A program that is quick to search. The session's data folder caches its winner."""
    return SCALED


@pytest.fixture(scope="session")
def scaled_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "scaled.py"
    path.write_text(SCALED)
    return path


@pytest.fixture(scope="session")
def trn1():
    from tilewright.hardware.backend import load_target

    return load_target("trn1")


@pytest.fixture(scope="session")
def solver():
    from tilewright.verifier.smt.solver import Solver

    with Solver() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    require(servers.Postgres.INITDB, "PostgreSQL")
    with servers.Postgres() as server:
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
