"""The service, as a compiler uses it over HTTP."""

import sqlite3
from contextlib import closing

import pytest
from starlette.testclient import TestClient

from tilewright.program.frontends.numpy import read_source
from tilewright.program.json_graph import dump_program
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database
from tilewright.server.web.service import Service

HEAD = 'import numpy as np\ndef f(x: "f32[4, 8]"):\n'
GOOD = HEAD + "    return x + 1"
QUICK = {"policy": {"strategy": "heuristic"}}
JSON = {"Content-Type": "application/json"}


def code(reply, status):
    """The code of a problem, which must have the standard form."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == status and problem["title"] and problem["detail"]
    return problem["code"]


@pytest.fixture(scope="module")
def idle_home(tmp_path_factory):
    return tmp_path_factory.mktemp("idle")


@pytest.fixture(scope="module")
def idle(serving, idle_home):
    """A service that is sent only bad requests."""
    with serving(idle_home, workers=0, max_source_bytes=50_000) as service:
        yield service
    with closing(sqlite3.connect(idle_home / "tilewright.db")) as connection:
        for table in ("runs", "blobs", "winners", "verdicts"):
            assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_run_outlives_a_kill_and_its_winner_a_restart(serving, api, home, scaled_source):
    with serving(home, lease_seconds=1) as service:
        accepted = service.submit(source=scaled_source, **QUICK)
        assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
        while service.get(accepted.headers["location"]).json()["status"] == "queued":
            pass
        service.process.kill()

    with serving(home) as service:
        run = service.ended(accepted.json())
        assert (run["status"], run["report"]["verdict"]) == ("succeeded", "proved")
        files = {n: service.get(f"/v1/runs/{run['id']}/artifacts/{n}") for n in run["artifacts"]}
        assert files["report.json"].json() == run["report"] and files["trace.json"].json()
        assert "def scaled(x" in files["kernel.py"].text
        assert any("check-sat" in files[n].text for n in files if n.endswith(".smt2"))
        missing = service.get(f"/v1/runs/{run['id']}/artifacts/proof/none.smt2")
        assert code(missing, 404) == "artifact_not_found"
    assert service.process.returncode == 0

    renamed = scaled_source.replace("scaled", "gated").replace("(x", "(h")
    with Database(Settings()) as database:
        service = api(database)
        for body in ({"source": renamed}, {"graph": dump_program(read_source(renamed))}):
            hit = service.post("/v1/runs", json=body | QUICK)
            assert hit.status_code == 200 and hit.json()["report"]["cached"]
            kernel = service.get(f"/v1/runs/{hit.json()['id']}/artifacts/kernel.py")
            assert "def gated(h" in kernel.text


def test_token_guards_all_but_health_and_the_queue_has_a_limit(sqlite):
    settings = Settings(token="open sesame", max_queued_runs=1)
    app = create_app(Service(settings, sqlite, lambda: None, lambda: False))
    with TestClient(app) as service:
        assert service.get("/healthz").json() == {"status": "ok"}
        for path in ("/v1/targets", "/v1/runs/0", "/metrics", "/openapi.json", "/nowhere"):
            assert code(service.get(path), 401) == "unauthorized"
        service.headers["Authorization"] = "Bearer open barley"
        assert code(service.post("/v1/runs", json={"source": GOOD}), 401) == "unauthorized"
        service.headers["Authorization"] = "Bearer open sesame"
        assert service.post("/v1/runs?wait=0.1", json={"source": GOOD}).status_code == 202
        full = service.post("/v1/runs", json={"source": GOOD})
        assert code(full, 429) == "queue_full" and full.headers["retry-after"]


def test_without_a_token_only_loopback_names_are_answered(idle):
    assert idle.get("/v1/targets", headers={"Host": "[::1]:80"}).status_code == 200
    assert code(idle.get("/v1/targets", headers={"Host": "a.example"}), 403) == "loopback_only"


def test_targets_and_schema_are_published(idle):
    assert "trn1" in [target["name"] for target in idle.get("/v1/targets").json()["targets"]]
    assert "/v1/runs" in idle.get("/openapi.json").json()["paths"]


def test_bad_program_is_refused_with_its_place(idle):
    reply = idle.submit(source=HEAD + "    return x @ x")
    assert code(reply, 422) == "shape_mismatch" and reply.json()["line"] == 3


def test_source_is_never_executed(idle, tmp_path):
    reply = idle.submit(source=HEAD + f"    open({str(tmp_path / 'ran')!r}, 'w')\n    return x")
    assert code(reply, 422) and not (tmp_path / "ran").exists()


def test_target_cannot_be_a_path(idle, request):
    path = request.config.rootpath / "hardware/targets/trn1.toml"
    assert (
        path.exists() and code(idle.submit(source=GOOD, target=str(path)), 422) == "unknown_target"
    )


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"source": 1},
        {"source": GOOD, "graph": {}},
        {"source": GOOD, "dims": {"M": 1.5}},
        {"source": GOOD, "policy": {"budget": 0}},
        {"source": GOOD, "policy": {"speed": "ludicrous"}},
        {"source": GOOD, "policy": {"strategy": "guess"}},
        {"source": GOOD, "policy": {"const": [0] * 10_001}},
        {"graph": {}, "dims": {"M": 1}},
    ],
)
def test_malformed_request_is_refused(idle, body):
    assert code(idle.submit(**body), 422) == "invalid_request"


def test_a_policys_faults_are_told_in_jsons_terms(idle):
    detail = idle.submit(source=GOOD, policy={"const": "w", "speed": 1}).json()["detail"]
    assert "const: Input should be a valid list" in detail and "speed: Extra inputs" in detail


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"\xff\xfe\xfd",
        b"[" * 20_000 + b"]" * 20_000,
        b'{"source": ""}',
        b'{"source": "\\ud800"}',
        b'{"source": "\\u0000"}',
        b'{"\\ud800": 1}',
        b'{"graph": {"version": [[]]}}',
        b'{"source": "", "policy": {"budget": NaN}}',
        b'{"source": "", "policy": {"budget": 1e9}}',
        b'{"source": "", "dims": {"M": 1' + b"0" * 5000 + b"}}",
    ],
    ids=lambda content: content[:30],
)
def test_unreadable_body_is_refused(idle, content):
    assert code(idle.post("/v1/runs", content=content, headers=JSON), 422)


def test_large_body_is_refused_whether_or_not_it_declares_its_length(idle):
    for content in (b" " * 50_001, iter([b" " * 30_000] * 3)):
        reply = idle.post("/v1/runs", content=content, headers=JSON)
        assert code(reply, 413) == "body_too_large" and "50000" in reply.text


def test_routing_errors_are_problems_too(idle):
    assert code(idle.get("/v1/runs/" + "0" * 32), 404) == "run_not_found"
    assert code(idle.get("/nowhere"), 404) == "not_found"
    assert code(idle.get("/v1/runs", params={"cursor": "x"}), 422) == "invalid_request"
    assert code(idle.get("/v1/runs/0/events"), 404) == "run_not_found"
    assert code(idle.delete("/v1/targets"), 405) == "method_not_allowed"
    assert code(idle.submit(source=GOOD, wait=-1), 422) == "invalid_request"
    assert code(idle.post("/v1/runs", data={"source": GOOD}), 415) == "unsupported_media_type"
