"""A real database, and a real service on a loopback port."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tilewright.server.settings import Settings
from tilewright.server.store.database import Database


@pytest.fixture
def database(home):
    with Database(Settings()) as opened:
        yield opened


class Service(httpx.Client):
    def __init__(self, process, url):
        super().__init__(base_url=url, timeout=300, trust_env=False)
        self.process = process

    def submit(self, wait=0, **body):
        return self.post("/v1/runs", params={"wait": wait}, json=body)

    def ended(self, run):
        return self.get(f"/v1/runs/{run['id']}", params={"wait": 240}).json()


@contextmanager
def _serving(home, workers=1, **settings):
    variables = {f"TILEWRIGHT_{k.upper()}": str(v) for k, v in (settings | {"home": home}).items()}
    flags = ["--port", "0", "--workers", str(workers), "--json"]
    command = [sys.executable, "-m", "tilewright", "serve", *flags]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            with Service(process, json.loads(process.stdout.readline())["url"]) as service:
                yield service
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serving():
    """`with serving(home, workers, **settings) as service`."""
    return _serving
