"""Convolutions as real kernels, and programs that become plans because they need the host."""

import json

import numpy as np
import pytest

import tilewright
from tilewright.cli.main import main
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.legalize.support import needs_host

LOOKUP = """\
import numpy as np


def lookup(table: "f32[9, 4]", at: "f32[3]"):
    return (table[np.floor(at).astype(np.int32)],)
"""
ARRAYS = {"table": np.arange(36, dtype=np.float32).reshape(9, 4), "at": np.float32([2.5, 8, -0.5])}


@pytest.fixture
def lookup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(LOOKUP)
    return "program.py"


@pytest.mark.parametrize(("kind", "target"), [("transposed", "trn1"), ("local", "cpu")])
def test_a_convolution_runs_as_proved_kernels(kind, target, tmp_path):
    from support.convolution_cases import case, largest_error  # skips this test alone without torch

    source, arguments, expected = case(kind, 4, most=2, rank=1).example(gradients=False)
    (path := tmp_path / "case.py").write_text(source)
    threads = 1 if target == "cpu" else None
    result = tilewright.optimize(path, target=target, strategy="heuristic", threads=threads)
    assert result.report["verdict"] == "proved"
    assert largest_error([result(**arguments)], expected) < 1e-5


def test_host_steps_are_listed_with_their_reasons(lookup):
    result = tilewright.optimize(lookup)
    assert [step["reason"] for step in result.report["host_ops"]] == [
        "trn1 has no instruction for floor",
        "trn1 cannot cast f32 to i32 as NumPy does",
    ]
    (rows,) = result(**ARRAYS)
    np.testing.assert_array_equal(rows, ARRAYS["table"][[2, 8, -1]])


def test_the_program_and_its_saved_plan_both_run(lookup):
    np.savez("in.npz", **ARRAYS)
    arrays = ["--inputs", "in.npz", "--outputs"]
    for words in (
        ["optimize", lookup],
        ["run", lookup, *arrays, "a.npz"],
        ["run", "out/lookup/plan.json", *arrays, "b.npz"],
    ):
        with pytest.raises(SystemExit) as exit:
            main(words)
        assert not exit.value.code
    for name in ("a.npz", "b.npz"):
        np.testing.assert_array_equal(np.load(name)["arr_0"], ARRAYS["table"][[2, 8, -1]])
    with open("out/lookup/report.json") as report:
        assert len(json.load(report)["host_ops"]) == 2


def test_const_is_refused_for_a_plan(lookup):
    with pytest.raises(tilewright.InputError, match="has steps on the host"):
        tilewright.optimize(lookup, const=["table"])


def test_the_floor_of_a_constant_needs_no_host(trn1):
    source = 'import numpy as np\ndef f(x: "f32[4]"):\n    return x * np.floor(np.exp(np.ones(4)))'
    assert not needs_host(read_source(source).graph, trn1)


@pytest.mark.parametrize("result", ["x[np.arange(4), at]", "np.take_along_axis(x, at[:, None], 1)"])
def test_each_index_is_checked_on_its_own_axis(result, tmp_path):
    source = f'import numpy as np\ndef f(x: "f32[4, 5]", at: "i32[4]"):\n    return {result}\n'
    (path := tmp_path / "labels.py").write_text(source)
    picked, x = tilewright.optimize(path), np.arange(20, dtype=np.float32).reshape(4, 5)
    np.testing.assert_array_equal(picked(x, np.int32([4, -5, -1, 0])).ravel(), [4, 5, 14, 15])
    for stray in (5, -6):
        with pytest.raises(tilewright.InputError, match="out of bounds"):
            picked(x, np.int32([0, stray, 0, 0]))
