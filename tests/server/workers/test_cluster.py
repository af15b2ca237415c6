"""A cluster on PostgreSQL and Redis, under faults."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import yaml
from kombu.exceptions import OperationalError
from redis import Redis
from support import servers
from support.clusters import AUDIT, ROOT, TOKEN, Cluster
from support.onnx_plans import normal, oracle
from support.onnx_uploads import save_with_data
from support.servers import eventually, require, searches

from tilewright import Client, ServiceError
from tilewright.server.workers.cluster import _CONFIGURATION, Broker


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    require(servers.Postgres.INITDB and servers.Redis.PROGRAM, "PostgreSQL or Redis")
    folder = tmp_path_factory.mktemp("cluster")
    with (
        servers.Postgres() as postgres,
        servers.Redis() as redis,
        Cluster(postgres, redis, folder) as started,
    ):
        started.start_api()
        started.sql(AUDIT)
        yield started


@pytest.fixture
def cluster(shared_cluster):
    """Each test has workers of its own, and leaves the API, PostgreSQL and Redis running."""
    yield shared_cluster
    shared_cluster.workers.close()
    endings = [run for (run,) in shared_cluster.sql("SELECT run FROM endings")]
    assert sorted(endings) == sorted(shared_cluster.accepted), "each run ends once"
    assert not (shared_cluster.folder / "unused").exists()


def frozen_search(worker):
    """Stops the worker's search, so that a fault surely finds it under way."""
    (search,) = eventually(lambda: searches(worker))
    os.kill(search, signal.SIGSTOP)
    return search


def test_a_model_reaches_a_worker_that_shares_no_disk(cluster):
    cluster.start_worker()
    path, x = save_with_data(cluster.folder / "mlp.onnx", "w.bin"), normal(4, 6)
    result = cluster.client.optimize(path, dims={"batch": 4}, strategy="heuristic")
    cluster.accepted.append(next(cluster.client.runs())["id"])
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


def test_a_worker_takes_runs_during_and_after_an_outage_of_redis(cluster):
    worker = cluster.start_worker()
    run = cluster.submit()
    search = frozen_search(worker)
    cluster.redis.kill()
    os.kill(search, signal.SIGCONT)
    cluster.succeeded(run)
    cluster.succeeded(cluster.submit())
    cluster.redis.start()
    with Redis.from_url(cluster.redis.url) as redis:
        eventually(redis.pubsub_numpat)
        cluster.succeeded(cluster.submit())
        calls = redis.info("commandstats")
    # It heard a hint, and did not subscribe anew, as it does after an error.
    assert calls["cmdstat_hdel"]["calls"] and calls["cmdstat_psubscribe"]["calls"] == 1
    assert cluster.is_healthy("worker")


def heard(url):
    """Whether a hint that is sent to this URL reaches a subscriber of the server."""
    with Redis.from_url(url) as client, client.pubsub() as listener:
        listener.psubscribe("*")
        assert listener.get_message(timeout=servers.PATIENCE)["type"] == "psubscribe"
        Broker(url).send()
        return listener.get_message(timeout=servers.PATIENCE)["type"] == "pmessage"


def test_celerys_own_variables_do_not_override_the_broker(redis, monkeypatch):
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_WRITE_URL", "CELERY_BROKER_READ_URL"):
        monkeypatch.setenv(name, "memory://")
    assert heard(redis.url)


def test_rediss_checks_the_certificate_and_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(_CONFIGURATION["broker_transport_options"], "max_retries", 0)
    require(servers.Redis.PROGRAM and shutil.which("openssl"), "Redis or OpenSSL")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    with servers.Redis(tls=(certificate, key)) as redis:
        trusted = f"{redis.url}?ssl_ca_certs={certificate}"
        assert heard(trusted)
        # Connections are pooled by server and database, whatever their certificates.
        for url in (redis.url.replace("/0", "/1"), trusted.replace("127.0.0.1", "localhost")):
            with pytest.raises(OperationalError, match="certificate verify failed"):
                Broker(url).send()
