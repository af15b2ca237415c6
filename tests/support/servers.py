"""Private PostgreSQL, Redis and Tilewright processes on loopback, for tests and benchmarks."""

import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

PATIENCE = 120  # seconds; only a failing test waits that long


def require(program, name):
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def eventually(condition):
    """The first true value that it gives."""
    give_up = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server:
    """Runs while it is entered. After `kill`, `start` brings it back on its port."""

    def __enter__(self):
        self.port = free_port()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def _launch(self, command, **options):
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        eventually(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, f"{command[0]} did not start"


class Postgres(_Server):
    # Debian keeps the server's programs off the PATH.
    INITDB = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
    )

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="tilewright-postgres-")
        self._as = {"cwd": self._folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        command = [self.INITDB, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8"]
        subprocess.run(
            [*command, "--no-sync", "--no-locale"], check=True, capture_output=True, **self._as
        )
        return super().__enter__()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        program = Path(self.INITDB).resolve().with_name("postgres")
        # Only the server is killed, never the machine, so nothing need reach the disk.
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._launch([program, *flags], **self._as)

    def kill(self):
        """Its immediate shutdown, after which it recovers as from a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        """The URL of an empty schema. A whole database would be hundreds of files."""
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"postgresql://test@127.0.0.1:{self.port}/postgres?options=-csearch_path%3D{name}"

    def _connect(self):
        import psycopg

        return psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres", autocommit=True)

    def _answers(self):
        import psycopg

        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(_Server):
    PROGRAM = shutil.which("redis-server")

    def __init__(self, tls=None):
        """`tls` is the files of a certificate and of its key."""
        self._tls = tls

    @property
    def url(self):
        return f"redis{'s' * bool(self._tls)}://127.0.0.1:{self.port}/0"

    def start(self):
        listening = ["--port", str(self.port)]
        if self._tls:
            listening = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            listening += ["--tls-cert-file", self._tls[0], "--tls-key-file", self._tls[1]]
        self._launch([self.PROGRAM, "--bind", "127.0.0.1", *listening, "--save", ""])

    def kill(self):
        """It forgets everything."""
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Service(httpx.Client):
    def __init__(self, process, url):
        super().__init__(base_url=url, timeout=300, trust_env=False)
        self.process, self.url = process, url

    def submit(self, wait=0, **body):
        return self.post("/v1/runs", params={"wait": wait}, json=body)

    def run(self, run):
        return self.get(f"/v1/runs/{run['id']}").json()

    def ended(self, run):
        return self.get(f"/v1/runs/{run['id']}", params={"wait": 240}).json()


@contextmanager
def tilewright(words, settings, **options):
    """A command that runs until it is stopped, and the JSON with which it says that it is ready."""
    variables = {f"TILEWRIGHT_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "tilewright", *map(str, words), "--json"]
    environment = os.environ | {"TILEWRIGHT_LOG_LEVEL": "warning"} | variables
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


@contextmanager
def serving(home, workers=1, port=0, options=None, **settings):
    words, settings = ["serve", "--port", port, "--workers", workers], settings | {"home": home}
    with (
        tilewright(words, settings, **options or {}) as (process, ready),
        Service(process, ready["url"]) as service,
    ):
        yield service


def searches(process):
    """The ids of the processes in which a worker does its runs."""
    rows = _processes()
    return [pid for up, pid, line in rows if up == process.pid and line.endswith("workers.child")]


def solvers(ancestor):
    """The ids of the Z3 processes below a process."""
    rows, below = _processes(), {ancestor}
    while more := {pid for up, pid, _ in rows if up in below} - below:
        below |= more
    return [pid for _, pid, line in rows if pid in below and "import z3" in line]


def _processes():
    listed = subprocess.check_output(["ps", "-Aww", "-o", "ppid=,pid=,args="], text=True)
    rows = (line.strip().split(maxsplit=2) for line in listed.splitlines())
    return [(int(up), int(pid), " ".join(line)) for up, pid, *line in rows]
