"""Exported libraries, called as a C program would."""

import ctypes
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.lookup_programs import CASES
from support.onnx_plans import MLP, MLP_WEIGHTS, normal, oracle, save_model

import tilewright
from tilewright.cli.main import main
from tilewright.synthesis.export import library

QUICK = "--strategy", "heuristic"


def export(*words):
    with pytest.raises(SystemExit) as exit:
        main(["export", *map(str, words), *QUICK])
    return exit.value.code


class Library:
    def __init__(self, folder, name="model"):
        shared, self.folder = ctypes.CDLL(folder / f"lib{name}.so"), folder
        self._open, self._run, self.error = (
            shared[f"{name}_{f}"] for f in ("open", "run", "error")
        )
        self._open.restype, self.error.restype = ctypes.c_void_p, ctypes.c_char_p

    def open(self, folder=None):
        self.handle = ctypes.c_void_p(self._open(bytes(folder or self.folder), 0))
        return self.handle.value

    def run(self, sizes, inputs, outputs):
        lists = (np.uintp([array.ctypes.data for array in some]) for some in (inputs, outputs))
        return self._run(self.handle, np.int64(sizes).ctypes, *(one.ctypes for one in lists))


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    path = save_model((folder := tmp_path_factory.mktemp("mlp")) / "mlp.onnx", MLP, MLP_WEIGHTS)
    given = {"target": "cpu", "strategy": "heuristic", "dims": {"batch": "1:40"}}
    tilewright.optimize(path, **given).save(folder / "plan")
    assert not export(folder / "plan/plan.json", "--out", folder / "built", "--name", "net")
    return folder


def test_threads_share_a_library_at_every_size(mlp):
    (net := Library(mlp / "built", "net")).open()

    def called(rows):
        x, y = normal(rows, 6), np.empty((rows, 6), np.float32)
        assert net.run([rows], [x], [y]) == 0
        np.testing.assert_allclose(y, oracle(mlp / "mlp.onnx", {"x": x})[0], 1e-4, 1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(called, [1, 40, 7, 33] * 4))
    assert net.run([41], [normal(41, 6)], [normal(41, 6)]) == 2
    assert net.error() == b"size 0 is not within 1 to 40"


def test_other_weights_are_refused(mlp, tmp_path):
    net, content = Library(mlp / "built", "net"), (mlp / "built/net.weights").read_bytes()
    assert not net.open(tmp_path) and b"cannot open" in net.error()
    for other in (content[:-1], content + b"\0", bytes([content[0] ^ 1]) + content[1:]):
        (tmp_path / "net.weights").write_bytes(other)
        assert not net.open(tmp_path) and b"is damaged" in net.error()


def test_a_plan_that_has_run_needs_no_compiler(mlp):
    np.savez(mlp / "in.npz", x=(x := normal(5, 6)))
    run = "-m", "tilewright", "run", "plan/plan.json", "--inputs", "in.npz", "--outputs", "out.npz"
    subprocess.run([sys.executable, *run], cwd=mlp, env=os.environ | {"PATH": ""}, check=True)
    (wanted,) = oracle(mlp / "mlp.onnx", {"x": x})
    np.testing.assert_allclose(np.load(mlp / "out.npz")["arr_0"], wanted, 1e-4, 1e-5)


def test_the_makefile_builds_a_library_that_updates_in_place_and_checks_indices(tmp_path):
    (path := tmp_path / "f.py").write_text((case := CASES["write_then_read"]).source)
    assert not export(path, "--out", tmp_path / "built", "--inplace", "c")
    subprocess.run(["make", "-sB"], cwd=tmp_path / "built", check=True)
    (step := Library(tmp_path / "built")).open()
    cache, _, position = arrays = case.arrays()
    wanted, scores = case.by_numpy(arrays), np.empty((3, 50), np.float32)
    assert step.run([], arrays, [cache.copy(), scores]) == 2
    assert step.run([], arrays, [cache, scores]) == 0
    np.testing.assert_array_equal(cache, wanted[0])
    np.testing.assert_allclose(scores, wanted[1], 1e-4, 1e-5)
    position[...] = 50
    assert step.run([], arrays, [cache, scores]) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a feature of x86")
def test_a_processor_that_lacks_an_instruction_gets_an_error(mlp, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "needed_features", lambda _: ["xop"])  # gone since 2015
    assert not export(mlp / "plan/plan.json", "--out", tmp_path)
    assert not (net := Library(tmp_path)).open() and net.error() == b"the processor lacks xop"


def test_what_cannot_be_exported_is_refused_with_its_cause(mlp, tmp_path, capsys):
    text = "g (float[3, 3] x) => (float y) { y = Det(x) }"
    for words, cause in {
        (save_model(tmp_path / "det.onnx", text),): "these steps need Python:\n  Det",
        (mlp / "mlp.onnx", "--target", "trn1"): "only kernels for cpu",
        (mlp / "mlp.onnx", "--name", "a;b"): "cannot name a library",
        (mlp / "mlp.onnx", "--name", "FILE"): "already uses it",
        (mlp / "mlp.onnx", "--name", "m"): "already uses it",
    }.items():
        assert export(*words, "--out", tmp_path / "built") == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "built").exists()


def test_a_library_may_have_the_name_of_a_variable_in_its_source(mlp, tmp_path):
    assert not export(mlp / "plan/plan.json", "--out", tmp_path, "--name", "threads")
    assert Library(tmp_path, "threads").open()
