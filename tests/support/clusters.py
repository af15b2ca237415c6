"""The commands of `docker-compose.yml` as processes, for tests and benchmarks."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml
from support import servers

from tilewright import Client

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TOKEN = "for these tests"
# The database itself notes each time that a run is written as ended.
AUDIT = """
CREATE TABLE endings (run text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO endings VALUES (NEW.id); RETURN NEW; END';
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON runs
    FOR EACH ROW WHEN (NEW.ended_at IS NOT NULL) EXECUTE FUNCTION note();
"""


class Cluster(ExitStack):
    """Each process has a data folder of its own, which must stay unused."""

    def __init__(self, postgres, redis, folder):
        super().__init__()
        self.postgres, self.redis, self.folder = postgres, redis, folder
        self.database_url, self.port = postgres.new_database(), servers.free_port()
        self.workers, self.accepted = self.enter_context(ExitStack()), []
        self.client = Client(f"http://127.0.0.1:{self.port}", TOKEN, patience=servers.PATIENCE)

    def start_api(self):
        self.api = self._start(self, "api", "--host", "127.0.0.1", "--port", self.port)

    def start_worker(self):
        (self.folder / "healthy").unlink(missing_ok=True)  # that of an earlier one
        return self._start(self.workers, "worker", "--health-file", self.folder / "healthy")

    def _start(self, stack, service, *local):
        here = {"database_url": self.database_url, "broker_url": self.redis.url, "token": TOKEN}
        names = (
            name.removeprefix("TILEWRIGHT_").lower() for name in SERVICES[service]["environment"]
        )
        settings = {name: here[name] for name in names} | {"home": self.folder / "unused"}
        program, *words = SERVICES[service]["command"]
        assert program == "tilewright"
        quick = {"lease_seconds": 2, "drain_seconds": servers.PATIENCE, "max_attempts": 100}
        return stack.enter_context(servers.tilewright([*words, *local], settings | quick))[0]

    def is_healthy(self, service):
        *_, check = SERVICES[service]["healthcheck"]["test"]
        check = check.replace("8000", str(self.port)).replace("/tmp", str(self.folder))
        direct = os.environ | {"no_proxy": "*"}
        return not subprocess.run(
            [sys.executable, "-c", check], env=direct, capture_output=True
        ).returncode

    def submit(self):
        """A run that no other is like."""
        program = self.folder / "program.py"
        program.write_text(f'def f(x: "f32[4, 8]"): return x * {len(self.accepted) + 2}')
        self.accepted.append(self.client.submit(program, strategy="heuristic")["id"])
        return self.accepted[-1]

    def succeeded(self, run_id):
        run = self.client.wait(run_id, servers.PATIENCE)
        assert run["status"] == "succeeded", run
        assert b"def f(x" in self.client.artifact(run_id, "kernel.py")
        return run

    def sql(self, text):
        import psycopg

        with psycopg.connect(self.database_url) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None
