"""The commands of `docker-compose.yml` as processes, on PostgreSQL and Redis, under faults."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import servers
import yaml
from onnx_plans import normal, oracle
from onnx_uploads import save_with_data
from servers import eventually, require, searches

from tilewright import Client, ServiceError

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
        self.database_url, self.port, self.accepted = (
            postgres.new_database(),
            servers.free_port(),
            [],
        )
        self.client = Client(f"http://127.0.0.1:{self.port}", TOKEN, patience=servers.PATIENCE)

    def start_api(self):
        self.api = self._start("api", "--host", "127.0.0.1", "--port", self.port)

    def start_worker(self):
        return self._start("worker", "--health-file", self.folder / "healthy")

    def _start(self, service, *local):
        here = {"database_url": self.database_url, "broker_url": self.redis.url, "token": TOKEN}
        names = (
            name.removeprefix("TILEWRIGHT_").lower() for name in SERVICES[service]["environment"]
        )
        settings = {name: here[name] for name in names} | {"home": self.folder / "unused"}
        program, *words = SERVICES[service]["command"]
        assert program == "tilewright"
        quick = {"lease_seconds": 2, "drain_seconds": servers.PATIENCE, "max_attempts": 10}
        return self.enter_context(servers.tilewright([*words, *local], settings | quick))[0]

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


@pytest.fixture
def cluster(redis, tmp_path):
    require(servers.Postgres.INITDB, "PostgreSQL")
    with servers.Postgres() as postgres, Cluster(postgres, redis, tmp_path) as started:
        started.start_api()
        started.sql(AUDIT)
        yield started
        started.close()
        endings = [run for (run,) in started.sql("SELECT run FROM endings")]
    assert sorted(endings) == sorted(started.accepted), "each run ends once"
    assert not (tmp_path / "unused").exists()


def frozen_search(worker):
    """Stops the worker's search, so that a fault surely finds it under way."""
    (search,) = eventually(lambda: searches(worker))
    os.kill(search, signal.SIGSTOP)
    return search


def test_a_model_reaches_a_worker_that_shares_no_disk(cluster):
    cluster.start_worker()
    path, x = save_with_data(cluster.folder / "mlp.onnx", "w.bin"), normal(4, 6)
    result = cluster.client.optimize(path, dims={"batch": 4}, strategy="heuristic")
    cluster.accepted += [run["id"] for run in cluster.client.runs()]
    np.testing.assert_allclose(result(x), oracle(path, {"x": x})[0], rtol=1e-4, atol=1e-5)


def test_runs_outlive_a_killed_worker_a_silent_one_and_a_killed_api(cluster):
    first = cluster.start_worker()
    assert cluster.is_healthy("api") and cluster.is_healthy("worker")
    run = cluster.submit()
    search = frozen_search(first)
    first.send_signal(signal.SIGSTOP)
    heir = cluster.start_worker()
    orphan = frozen_search(heir)
    heir.kill()
    cluster.api.kill()
    heir.wait(), cluster.api.wait()
    with suppress(ProcessLookupError):
        os.kill(orphan, signal.SIGCONT)
    assert not cluster.is_healthy("api")

    # The silent worker wakes to find its lease gone, and then takes the run anew.
    os.kill(search, signal.SIGCONT)
    first.send_signal(signal.SIGCONT)
    cluster.start_api()
    assert cluster.succeeded(run)["attempts"] >= 3


def test_runs_outlive_restarts_of_redis_and_postgresql_and_sigterm_drains(cluster):
    worker = cluster.start_worker()
    cluster.redis.kill()
    unannounced = cluster.submit()
    cluster.redis.start()
    search = frozen_search(worker)

    cluster.postgres.kill()
    os.kill(search, signal.SIGCONT)
    with pytest.raises(ServiceError) as refusal:
        Client(f"http://127.0.0.1:{cluster.port}", TOKEN, patience=0).get(unannounced)
    assert (refusal.value.status, refusal.value.code) == (503, "store_unavailable")
    assert not cluster.is_healthy("api")
    cluster.postgres.start()
    cluster.succeeded(unannounced)

    eventually(lambda: not searches(worker))
    last = cluster.submit()
    eventually(lambda: searches(worker))
    worker.terminate()
    assert worker.wait(servers.PATIENCE) == 0
    assert cluster.client.get(last)["status"] == "succeeded"


def test_compose_file_is_valid_and_needs_a_token():
    commands = [c for c in (["docker", "compose"], ["docker-compose"]) if shutil.which(c[0])]
    working = [
        c for c in commands if not subprocess.run([*c, "version"], capture_output=True).returncode
    ]
    require(working, "Docker Compose")

    def config(token):
        environment = os.environ | {"TILEWRIGHT_TOKEN": token}
        command = [*working[0], "config"]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert config("").returncode and "TILEWRIGHT_TOKEN" in config("").stderr
    services = yaml.safe_load(config(TOKEN).stdout)["services"]
    assert all("healthcheck" in service for service in services.values())
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
