"""The cpu target as its users meet it: results, files, saved plans, the cache and the pages."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from starlette.testclient import TestClient
from support.onnx_plans import MLP, MLP_WEIGHTS, normal, oracle, save_model
from support.openapi import report_faults

import tilewright
from tilewright.cli.main import main
from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.runtime.compiler import find_compiler
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database
from tilewright.server.store.outcomes import queued_job, success_of
from tilewright.server.web.service import Service

SOURCE = 'def layer(x: "bf16[5, 19]", w: "bf16[19, 21]"):\n    return x @ w\n'
ASKED = {"target": "cpu", "const": ["w"], "strategy": "heuristic", "threads": 1}
FLAGS = "--target", "cpu", "--strategy", "heuristic", "--threads", 1
ARRAYS = "--inputs", "in.npz", "--outputs", "out.npz"
X, W = np.sign(normal(5, 19)), np.sign(normal(19, 21))  # so that every sum is exact


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpu") / "layer.py"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def result(program):
    return tilewright.optimize(program, **ASKED)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*words, status=0):
        with pytest.raises(SystemExit) as exit:
            main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return json.loads(out) if "--json" in words else out

    return run


def test_a_result_runs_natively_and_sees_weights_change_unless_they_are_bound(result):
    w = W.astype(ml_dtypes.bfloat16)
    bound, y = result.bind(w=w), result(X, w)
    assert y.dtype == ml_dtypes.bfloat16 and (y == X @ W).all()
    w *= -1
    assert (result(X, w) == -X @ W).all() and (bound(X) == X @ W).all()
    assert result.report["timing"] == "measured" and result.report["machine"]["threads"] == 1


def test_the_command_writes_c_and_saves_bf16_as_float32(result, program, cli):
    summary = cli("optimize", program, *FLAGS, "--const", "w", "--out", "saved")
    assert "from the cache" in summary and "us measured" in summary and "simulated" not in summary
    assert Path("saved/kernel.c").read_text() == result.source
    assert Path("saved/candidates/1.c").exists() and not list(Path("saved").rglob("*.py"))
    subprocess.run([*find_compiler().command, "-fsyntax-only", "saved/kernel.c"], check=True)
    np.savez("in.npz", x=X, w=W)
    cli("run", program, *FLAGS, "--const", "w", *ARRAYS)
    y = np.load("out.npz")["arr_0"]
    assert y.dtype == np.float32 and (y == X @ W).all()


def test_the_report_is_as_the_service_describes_it(result):
    assert report_faults(result.report) == []


def test_threads_are_checked_and_are_part_of_the_key(result, program):
    for bad in ({"threads": 0}, {"threads": 1.5}, {"target": "trn1"}):
        with pytest.raises(tilewright.InputError, match="threads"):
            tilewright.optimize(program, **ASKED | bad)
    job = result._compiled.job
    assert replace(job, target=load_target("cpu", 3)).cache_key.digest != job.cache_key.digest


def test_a_model_without_a_compiler_is_refused_and_not_left_to_numpy(cli, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    save_model("mlp.onnx", MLP, MLP_WEIGHTS)
    refusal = cli("optimize", "mlp.onnx", *FLAGS, "--dim", "batch=4", "--json", status=2)
    assert refusal["error"]["code"] == "no_compiler"


def test_a_saved_plan_packs_its_weights_and_keeps_its_threads(cli):
    save_model("mlp.onnx", MLP, MLP_WEIGHTS)
    np.savez("in.npz", x=normal(4, 6))
    report = cli("optimize", "mlp.onnx", *FLAGS, "--dim", "batch=4", "--out", "saved", "--json")
    (kernel,) = report["kernels"]
    assert kernel["file"].endswith(".c") and "prepare_" in Path("saved", kernel["file"]).read_text()
    assert len(json.loads(Path("saved/plan.json").read_text())["setup"]) == 2
    assert "1 thread," in " ".join(cli("run", "saved/plan.json", *ARRAYS).split())
    (wanted,) = oracle("mlp.onnx", {"x": normal(4, 6)})
    np.testing.assert_allclose(np.load("out.npz")["arr_0"], wanted, rtol=1e-4, atol=1e-5)
    assert "us measured" in cli("explain", "saved/plan.json")


def test_an_import_takes_another_processor_but_not_other_vectors(result, program, cli, monkeypatch):
    cli("cache", "export", "all.jsonl", "--target", "cpu")
    header, *records = map(json.loads, Path("all.jsonl").read_text().splitlines())
    record = next(record for record in records if record["title"].startswith("layer(x: bf16"))
    lines, machine = [json.dumps(header | {"winners": 2})], record["winner"]["report"]["machine"]
    for change in ({"model": "another"}, {"isa": "other"}):
        machine |= change
        lines.append(json.dumps(record))
    Path("two.jsonl").write_text("\n".join(lines))
    monkeypatch.setenv("TILEWRIGHT_DATABASE_URL", f"sqlite:///{Path('empty.db').absolute()}")
    outcome = cli("cache", "import", "two.jsonl", "--json", status=1)
    assert outcome["imported"] == 1 and "tuned for other" in outcome["refused"][0]["reason"]
    again = tilewright.optimize(program, **ASKED)
    assert again.report["cached"] and again.report["machine"] == result.report["machine"]
    assert (again(X, W) == X @ W).all()


def test_an_import_asks_for_a_target_file_that_is_named_cpu(program, cli, monkeypatch):
    Path("chip.toml").write_text('version = 1\nname = "cpu"\ndescription = ""\nextends = "trn1"')
    monkeypatch.setenv("TILEWRIGHT_DATABASE_URL", f"sqlite:///{Path('own.db').absolute()}")
    cli("optimize", program, "--target", "chip.toml", "--strategy", "heuristic")
    cli("cache", "export", "all.jsonl")
    [refused] = cli("cache", "import", "all.jsonl", "--json", status=1)["refused"]
    assert refused["reason"].endswith("give that by --target")
    assert cli("cache", "import", "all.jsonl", "--target", "chip.toml", "--json")["present"] == 1


def test_weights_are_named_by_a_name_a_list_or_a_mapping(result, program):
    for const in ("w", ["w"], {"w": W}):
        assert tilewright.optimize(program, **ASKED | {"const": const}).source == result.source


def test_every_page_of_a_run_opens_and_none_says_simulated(result, home):
    with Database(Settings()) as database:
        run = runs.record(database, queued_job(result._compiled.job), success_of(result._compiled))
        app = create_app(Service(Settings(), database, lambda: None, lambda: False))
        client = TestClient(app, "http://localhost:8000", headers={"Accept": "text/html"})
        here = f"/runs/{run.id}"
        tabs = set(re.findall(f'href="({here}/[a-z]+)"', client.get(here).text))
        assert f"{here}/kernel" in tabs
        for path in (here, *tabs, f"{here}/compare?a=1&b=1", f"{here}/lanes/trace.json", "/"):
            page = client.get(path)
            assert page.is_success and "simulat" not in page.text, path
        assert '<span class="kt">void</span>' in client.get(f"{here}/kernel").text
        assert "lanes of f32" in client.get("/targets").text
