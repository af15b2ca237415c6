"""Blobs and submissions of models, on a service whose runs stay queued."""

import hashlib
import io
import json
import socket
import time
from pathlib import Path

import pytest
from support.onnx_plans import MLP, MLP_WEIGHTS, save_model
from support.onnx_uploads import save_with_data

from tilewright.program.errors import InputError
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, listing, retention, uploads
from tilewright.server.store.holds import Hold
from tilewright.server.store.uploaded_model import UploadedModel
from tilewright.server.workers.inspection import inspect_apart

LIMIT = 96 << 20
SIZED = {"dims": json.dumps({"batch": 4})}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def service(serving, folder):
    with serving(folder, workers=0, max_upload_bytes=LIMIT) as running:
        yield running


@pytest.fixture(scope="module")
def model(folder):
    return save_model(folder / "mlp.onnx", MLP, MLP_WEIGHTS).read_bytes()


def refusal(reply):
    return reply.status_code, reply.json()["code"]


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def test_a_blob_is_named_by_its_content_however_it_is_sent(service):
    content = bytes(range(256)) * 20_000  # past the limit on other bodies
    wanted = {"digest": hashlib.sha256(content).hexdigest(), "size": len(content)}
    assert refusal(service.get(f"/v1/blobs/{wanted['digest']}")) == (404, "blob_not_found")
    reply = service.post("/v1/blobs", content=content)
    assert reply.json() == wanted == service.get(reply.headers["location"]).json()
    assert service.post("/v1/blobs", files={"file": content}).json() == wanted
    assert refusal(service.post("/v1/runs", content=content)) == (413, "body_too_large")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads /proc")
def test_an_upload_is_never_held_in_memory(service):
    service.post("/v1/blobs", content=bytes(3 << 20))
    before = peak_bytes(service.process)
    assert service.post("/v1/blobs", content=iter([bytes(1 << 20)] * 96)).json()["size"] == LIMIT
    past = service.post("/v1/blobs", content=iter([bytes(1 << 20)] * 97))
    assert refusal(past) == (413, "body_too_large") and "MAX_UPLOAD_BYTES" in past.text
    assert peak_bytes(service.process) - before < LIMIT / 3


@pytest.mark.parametrize("route", ["blobs", "runs"])
def test_a_declared_length_past_the_limit_is_refused_before_the_body_is_sent(service, route):
    head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LIMIT + 1}\r\n"
    head += "Expect: 100-continue\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.base_url.port), 60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_form_and_its_digests_are_one_request(service, folder):
    path = save_with_data(folder / "split.onnx", "data/w.bin")
    content, data = path.read_bytes(), (folder / "data/w.bin").read_bytes()
    files = {"model": ("split.onnx", content), "external_data": ("data/w.bin", data)}
    key = {"Idempotency-Key": "split"}
    first = service.post("/v1/runs", files=files, data=SIZED, headers=key)
    run = first.json()
    assert (first.status_code, run["kind"], run["function"]) == (202, "model", "split")
    assert run["policy"]["budget"] == 600
    body = {"model": blobs.digest(content), "filename": "split.onnx", "dims": {"batch": 4}}
    body["external_data"] = {"data/w.bin": blobs.digest(data)}
    assert service.post("/v1/runs", json=body, headers=key).json() == run

    # The file is in the service's own data folder, and is still not found.
    missing = service.submit(**body | {"external_data": {}})
    assert refusal(missing) == (422, "external_data_missing")
    assert missing.json()["detail"].startswith("split.onnx: ")
    outside = service.submit(**body | {"external_data": {"../w.bin": blobs.digest(data)}})
    assert refusal(outside) == (422, "external_data_outside")


def test_a_model_that_cannot_be_read_makes_no_run(service, model):
    before = service.get("/v1/runs").json()
    reply = service.post("/v1/runs", files={"model": model[:-40]}, data=SIZED)
    assert refusal(reply) == (422, "truncated_model")
    assert service.get("/v1/runs").json() == before
    maps = Path(f"/proc/{service.process.pid}/maps")
    assert not maps.exists() or "onnx_cpp2py" not in maps.read_text()


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"target": "/etc/chip.toml"}, "unknown_target"),
        ({"dims": "batch=4"}, "invalid_json"),
        ({"dims": "[" * 100_000}, "invalid_json"),
        ({"dim": "{}"}, "invalid_request"),
        ({"source": "def f(x): return x"}, "invalid_request"),
        ({"external_data": "w.bin"}, "invalid_request"),
        ({"filename": "a\0"}, "invalid_request"),
        ({"policy": '{"const": ["x"]}'}, "bad_argument"),
        ({"policy": '{"budget": 1e9}'}, "limit_budget"),
    ],
)
def test_a_form_with_a_bad_field_stores_nothing(service, fields, code):
    assert refusal(service.post("/v1/runs", files={"model": b"new"}, data=fields)) == (422, code)
    assert service.get(f"/v1/blobs/{blobs.digest(b'new')}").status_code == 404


def test_other_malformed_requests_are_explained(service):
    form = {"Content-Type": "multipart/form-data"}
    for reply in (
        service.post("/v1/runs", content=b"--", headers=form),
        service.post("/v1/runs", files={"file": b"x"}),
        service.post("/v1/blobs", files={"a": b"x", "b": b"y"}),
        service.submit(model="m.onnx"),
        service.submit(source="def f(x): return x", filename="m.onnx"),
    ):
        assert refusal(reply) == (422, "invalid_request")
    assert refusal(service.submit(model="0" * 64)) == (422, "unknown_blob")


def stored(database, content, dims):
    return UploadedModel(uploads.add(database, io.BytesIO(content)), "m.onnx", {}, dims, {}, False)


def test_a_model_past_the_memory_cap_is_refused_and_a_slow_one_left_to_its_run(sqlite, model):
    upload = stored(sqlite, model, {"batch": 4})
    with pytest.raises(InputError, match="MAX_MEMORY_BYTES"):
        inspect_apart(upload, Settings(max_memory_bytes=1 << 20), lambda: False)
    slow = Settings(max_reading_seconds=0.001)
    assert inspect_apart(stored(sqlite, b"no model", {}), slow, lambda: False) is None


def test_an_upload_is_kept_from_when_a_run_last_named_it(database, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 40 * retention.DAY)
        named, forgotten = (stored(database, content, {}) for content in (b"a", b"b"))
    named.claim(database, Hold("a"))
    assert retention.delete_blobs(database, now - 30 * retention.DAY) == 1
    assert listing.count_blobs(database) == (1, 1)
    with pytest.raises(InputError, match="no blob"):
        forgotten.claim(database, Hold("b"))
