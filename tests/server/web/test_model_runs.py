"""Models and batches through the client and `--server`, against a service that does the work."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import onnx
import pytest
from support.onnx_plans import normal, oracle
from support.onnx_uploads import save_with_data
from support.servers import eventually, searches

from tilewright import Client, InputError, optimize
from tilewright.cli.main import main
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.uploaded_model import UploadedModel
from tilewright.server.workers.loop import WorkerLoop
from tilewright.synthesis.policy import Policy

QUICK = {"dims": {"batch": 4}, "strategy": "heuristic"}
FLAGS = ["--dim", "batch=4", "--strategy", "heuristic"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model_runs")


@pytest.fixture(scope="module")
def service(serving, folder):
    with serving(folder / "home") as running:
        yield running


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def model(folder):
    return save_with_data(folder / "zoo/2 layers.onnx", "data/w.bin")


@pytest.fixture(scope="module")
def result(client, model):
    return client.optimize(model, **QUICK)


@pytest.fixture
def both_ways(service, folder, result, tmp_path, capsys, monkeypatch):
    """A command's exit status, JSON and files: from this process, then from the service."""
    monkeypatch.setenv("TILEWRIGHT_HOME", str(folder / "home"))  # the same cache, so the same plan

    def outcome(out, *words):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, words), *FLAGS, "--json", "--out", str(out)])
        files = {p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("*.*")}
        timed = ("report.json", "plan.json", ".sha256", "batch.json", "batch.csv")
        kept = {name: name.endswith(timed) or content for name, content in files.items()}
        return exit.value.code, json.loads(capsys.readouterr().out), kept

    return lambda *words: (
        outcome(tmp_path / "here", *words),
        outcome(tmp_path / "there", *words, "--server", service.url),
    )


def test_a_remote_plan_agrees_with_onnx_runtime(result, model):
    x = normal(4, 6)
    np.testing.assert_allclose(result(x), oracle(model, {"x": x})[0], rtol=1e-4, atol=1e-5)
    assert result.report["covered"] == 1 and "@nki.jit" in result.source


def looked_up(table: "f32[9, 4]", at: "i64[3]"):
    return table[at]


def test_a_program_that_needs_the_host_gets_a_plan(client):
    result, table = client.optimize(looked_up), normal(9, 4)
    assert [step["op"] for step in result.report["host_ops"]] == ["Gather"]
    np.testing.assert_array_equal(result(table, [8, 0, 3]), table[[8, 0, 3]])


def test_optimize_gives_the_same_with_a_server(both_ways, model):
    here, there = both_ways("optimize", model)
    assert here == there and here[0] == 0 and "weights.bin" in here[2]


def test_batch_gives_the_same_with_a_server(both_ways, client, model, scaled_file):
    zoo = model.parent
    (zoo / "cut.onnx").write_bytes(model.read_bytes()[:-9])
    listed = [model.name, "cut.onnx", "absent.onnx", {"path": str(scaled_file), "name": "=sum"}]
    (zoo / "zoo.json").write_text(json.dumps({"models": listed, "dims": {"spare": 1}}))
    optimize(scaled_file, strategy="heuristic")
    here, there = both_ways("batch", zoo / "zoo.json")
    codes = [row["error_code"] for row in there[1]["rows"]]
    assert (there[0], codes) == (1, [None, "truncated_model", "file_not_found", None])
    here[1]["rows"][1]["error"] = here[1]["rows"][1]["error"].replace(f"{zoo}{os.sep}", "")
    assert here == there and "=sum/kernel.py" in there[2]
    batch = client.get_batch(next(client.batches())["id"])
    assert (batch["name"], batch["runs"][0]["dims"]) == ("zoo", {"batch": 4})
    assert client.batch(scaled_file, strategy="heuristic")["rows"] == [
        there[1]["rows"][3] | {"name": "scaled"}
    ]


def test_a_crashed_run_is_retried_and_its_twin_shares_the_result(client, service, result, model):
    data = {"data/w.bin": client.upload(model.parent / "data/w.bin")}
    run = {"model": client.upload(model), "external_data": data, "dims": QUICK["dims"]}
    eventually(lambda: not searches(service.process))
    batch = client.submit_batch([run | {"policy": {"strategy": "heuristic"}}] * 2)
    os.kill(eventually(lambda: searches(service.process))[0], signal.SIGKILL)
    assert "progress" in dict(client.events(batch["runs"][0]["id"]))
    first, twin = client.wait_batch(batch["id"])["runs"]
    assert [(r["status"], r["attempts"]) for r in (first, twin)] == [
        ("succeeded", 2),
        ("succeeded", 0),
    ]
    assert sorted(first["artifacts"]) == sorted(twin["artifacts"])


def test_cancel_kills_the_processes_of_a_model(client, service, result, model):
    def running(*selection):
        words = ["ps", "-o", "pid=,stat=", *map(str, selection)]
        listed = subprocess.run(words, capture_output=True, text=True).stdout.splitlines()
        return [int(line.split()[0]) for line in listed if "Z" not in line]

    eventually(lambda: not searches(service.process))
    run = client.submit(model, cache=False, **QUICK)
    (child,) = eventually(lambda: searches(service.process))
    search, *_ = eventually(lambda: running("--ppid", child))
    assert client.cancel(run["id"])["status"] == "cancelled"
    eventually(lambda: not running("-p", f"{child},{search}"))


def test_a_refusal_is_raised_as_it_is_locally(client, model):
    with pytest.raises(InputError, match="batch") as refusal:
        client.submit(model)
    assert refusal.value.code == "unbound_dim"


def test_sending_a_model_loads_neither_onnx_nor_z3(service, result, model):
    script = f"""
import sys, tilewright
import tilewright.api.client.batches, tilewright.cli.commands.optimize
tilewright.Client({service.url!r}).optimize({str(model)!r}, **{QUICK}).source
assert not {{"onnx", "z3"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_is_held_to_its_deadline(sqlite):
    limits = Settings(max_budget_seconds=0.01, max_overrun_seconds=0.01)
    upload = UploadedModel("0" * 64, "m.onnx", {}, {}, {}, False)
    run = runs.enqueue(sqlite, upload.to_queued("trn1", Policy(budget=0.01)), 1)
    WorkerLoop(sqlite, limits).work()
    assert runs.get(sqlite, run.id).error.code == "deadline_exceeded"


def test_a_model_that_is_damaged_in_the_store_is_sent_again(client, folder, model, result):
    address = client.upload(model)
    with closing(sqlite3.connect(folder / "home/tilewright.db")) as connection, connection:
        connection.execute("DELETE FROM chunks WHERE digest = ?", [address])
    assert client.optimize(model, **QUICK).report["cached"]
    failed = next(client.runs(status="failed"))
    assert (failed["error"]["code"], failed["attempts"]) == ("store_damaged", 1)


def test_a_model_in_memory_is_planned_here_and_a_pickle_is_never_read(client, service, model):
    x, result = normal(4, 6), client.optimize(onnx.load(model), **QUICK)
    np.testing.assert_allclose(result(x), oracle(model, {"x": x})[0], rtol=1e-4, atol=1e-5)
    refused = httpx.post(f"{service.url}/v1/runs", json={"model": "0" * 64, "filename": "a.pt2"})
    assert refused.json()["code"] == "unsupported_format"
    with pytest.raises(InputError, match=r"(?s)no program or model.*StableHLO"):
        client.optimize(x)


def test_stablehlo_is_read_by_the_service(client, tmp_path):
    from support.jaxes import jax  # skips this test alone without JAX

    x, path = normal(4, 6), tmp_path / "doubled.mlir"
    path.write_text(jax.jit(lambda x: x * 2).lower(x).as_text())
    np.testing.assert_array_equal(client.optimize(path, strategy="heuristic")(arg0=x), x * 2)
