"""`on_device.py`, against a stand-in for NKI. Its NumPy is held against the program's own."""

import importlib
import json
import subprocess
import sys

import numpy as np
import pytest
from support.devices import STAND_IN, script_in
from support.lookup_programs import CASES, Case

import tilewright
from tilewright.hardware.accelerator.device import on_device
from tilewright.hardware.accelerator.device.reference import numpy_function
from tilewright.program.frontends.numpy import read_source

ROWS = {"x": "f32[5, 8]"}
PROGRAMS = {name: CASES[name] for name in ("paged", "labels", "two_axes", "rows_in_order")} | {
    "scans": Case(ROWS, "return x[::-1].cumsum(0).T, ops.linear_scan(np.tanh(x), ops.erf(x))"),
    "joins": Case(
        ROWS, "return np.concatenate([np.pad(x, 1), np.floor(x / 3)[:1, :1] > [[0] * 10]])"
    ),
}
PREPARED = """
M = 4

def ñ(self: "f32[M, 8]", np: "f32[8, 8]"):
    return self @ (np * 2)
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_printed_program_has_numpys_values(name):
    case, scope = PROGRAMS[name], dict(vars(on_device))
    exec("\n".join(numpy_function("f", read_source(case.source).graph)), scope)
    found = scope["f"](lambda x: x, *(x.astype(float) for x in case.arrays()))
    for one, wanted in zip(found, case.by_numpy(case.arrays()), strict=True):
        np.testing.assert_allclose(one, wanted, 1e-4, 1e-5)


def test_made_up_indices_stay_inside_each_axis():
    scope = dict(vars(on_device))
    exec("\n".join(numpy_function("f", read_source(CASES["two_axes"].source).graph)), scope)
    index = on_device.Argument("int32", (7,), integers=(0, 150))
    arguments = [on_device.Argument("float32", (3, 50, 24)), index, index]
    trial = on_device.Trial("f", "", scope["f"], arguments, [], {}, "float32", [0], False, [])
    assert 0 < on_device.Reference(trial).inputs[1].max() < 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With `prepare`, a run-time size, and names that the script has too."""
    folder = tmp_path_factory.mktemp("device")
    (folder / "f.py").write_text(PREPARED, "utf-8")
    options = {"strategy": "heuristic", "const": ["np"], "dims": {"M": "1:4:9"}, "cache": False}
    tilewright.optimize(folder / "f.py", **options).save(folder)
    return folder


def test_a_right_kernel_gets_its_median_time(folder, capsys):
    with script_in(folder) as script:
        assert script.main(["--json"]) == 0
    times, report = (json.loads((folder / f"{n}.json").read_text()) for n in ("times", "report"))
    assert times == json.loads(capsys.readouterr().out)
    assert times["kernels"][0]["name"] == "ñ"
    first = times["kernels"][0]["candidates"][0]
    assert first["time_us"] == pytest.approx(2 * report["time_us"], rel=0.05)


def test_a_kernel_with_other_results_is_wrong_and_is_not_timed(folder, capsys):
    with script_in(folder) as script:
        nki = importlib.import_module("nki")
        nki.execute = lambda *given, execute=nki.execute: np.multiply(execute(*given), 2)
        assert script.main(["--json"]) == 1
    first = json.loads(capsys.readouterr().out)["kernels"][0]["candidates"][0]
    assert first["status"] == "wrong" and "time_us" not in first


@pytest.mark.parametrize("error", [0.02, np.nan])
def test_one_wrong_element_is_named(folder, error):
    with script_in(folder) as script:
        reference = script.Reference(script.TRIALS[0])
    x, w = reference.inputs
    result = x @ (w * 2)
    assert reference.fault([result]) is None
    result[3, 7] += error
    assert reference.fault([result]).startswith("result 0 at [3, 7] is ")


def test_a_kernel_that_ends_its_process_has_failed_and_is_not_wrong(folder, tmp_path, monkeypatch):
    (tmp_path / "nki.py").write_text("raise RuntimeError('no NeuronCore is free')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with script_in(folder) as script:
        script.subprocess = subprocess
        status = script.main(["--out", str(out := tmp_path / "times.json")])
    first = json.loads(out.read_text())["kernels"][0]["candidates"][0]
    assert (status, first["status"]) == (1, "failed")
    assert first["detail"].endswith("no NeuronCore is free")


def test_it_refuses_what_would_lose_a_file_or_give_a_false_time(folder, capsys):
    kernel = folder / "candidates/1.py"
    with script_in(folder) as script:
        assert script.main(["--out", str(folder / "f.py")]) == 2
        kernel.write_text((text := kernel.read_text()).replace("2.0", "3.0"))
        assert script.main([]) == 2
        kernel.write_text(text, newline="\r\n")
        sys.path.remove(str(STAND_IN))
        assert script.main([]) == 2
    said = capsys.readouterr().err
    assert "would be lost" in said and "has been changed" in said and "has no nki" in said
    assert (folder / "f.py").read_text("utf-8") == PREPARED
