"""Asking for gradients: `ops.grad` in programs and on arrays, `grad=` and `--grad`."""

import functools
import runpy

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tilewright
from tilewright import ops
from tilewright.program.errors import InputError
from tilewright.program.files import read_file
from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret

SOURCE = """
import numpy as np
from tilewright import ops

def fit(w: "f32[6, 3]", x: "f32[5, 6]", k: "i32[5]"):
    h = np.tanh(x @ w)
    return (h * h).sum(), h

def step(w: "f32[6, 3]", x: "f32[5, 6]", k: "i32[5]"):
    (loss, h), slopes = ops.value_and_grad(fit, argnums=(0, 1), has_aux=True)(w, x, k)
    return loss, h, *slopes
"""
RNG = np.random.default_rng(0)
W, X, K = RNG.standard_normal((6, 3)), RNG.standard_normal((5, 6)), np.arange(5)
H = np.tanh(X @ W)
INNER = 2 * H * (1 - H * H)
WANTED = (H * H).sum(), H, X.T @ INNER, INNER @ W.T


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "fit.py").write_text(SOURCE)
    return path


def assert_close(results, wanted=WANTED):
    for result, value in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-3, atol=1e-4)


def test_a_file_with_grad_means_the_same_read_or_run(file):
    assert_close(interpret(read_file(file, function="step").graph, [W, X, K]))
    assert_close(runpy.run_path(str(file))["step"](W, X, K))


def test_gradients_follow_the_results_of_a_proved_kernel(file):
    result = tilewright.optimize(
        file, function="fit", grad=["w", "x"], strategy="heuristic", cache=False
    )
    assert result.report["verdict"] == "proved"
    assert_close(result(W, X, K))


def test_a_model_is_differentiated_by_its_inputs(tmp_path):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [5, 3]) for n in ("in:0", "y"))
    graph = helper.make_graph([helper.make_node("Tanh", ["in:0"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph), path := tmp_path / "m.onnx")
    result = tilewright.optimize(path, grad="in:0", strategy="heuristic", cache=False)
    assert_close(result(X @ W), [H, 1 - H * H])


def test_arrays_may_be_captured_nested_or_equal():
    both = ops.grad(lambda a, b: a * b * b * X, (0, 1)), ops.grad(lambda a: a * X)
    assert_close([*both[0](X, X), both[1](X)], [X**3, 2 * X**3, X])
    found = ops.grad(lambda p: (X @ p["w"]) * p["scales"][0])({"w": W, "scales": [2.0]})
    assert_close([found["w"], found["scales"][0]], [2 * X.T @ np.ones((5, 3)), (X @ W).sum()])
    assert ops.grad(ops.grad(np.sin))(0.5) == pytest.approx(-np.sin(0.5))
    assert ops.grad(lambda a: a * ops.grad(lambda b: a + b)(a))(3.0) == 1
    single = ops.grad(functools.partial(np.multiply, 3))(X.astype(np.float32))
    assert single.dtype == np.float32 and (single == 3).all()


@pytest.mark.parametrize(
    ("grad", "code", "words"),
    [
        (["k"], "not_differentiable", "float arguments are: w, x"),
        (["ww"], "unknown_input", "no argument `ww`"),
        (["w", "w"], "bad_argument", "twice"),
        (0, "bad_argument", "names of arguments"),
    ],
)
def test_bad_names_are_refused(file, grad, code, words):
    with pytest.raises(InputError, match=words) as caught:
        tilewright.optimize(file, function="fit", grad=grad)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("ops.grad(fit, 2, True)(w, x, k)", "i32"),
        ("ops.grad(fit, 3, True)(w, x, k)", "3 positional"),
        ("ops.grad(fit)(w, x, k)", "has_aux"),
        ("ops.grad(lambda a: a > 0)(w)", "bool"),
        ("ops.grad(w)", "a function"),
    ],
)
def test_bad_calls_are_refused_at_their_line(call, words):
    source = f'{SOURCE}def bad(w: "f32[6, 3]", x: "f32[5, 6]", k: "i32[5]"):\n    return {call}\n'
    with pytest.raises(InputError, match=words) as caught:
        read_source(source, function="bad")
    assert call in caught.value.place.text


def test_an_error_on_arrays_points_into_the_callers_function():
    with pytest.raises(InputError, match="6 != 5") as caught:
        ops.grad(lambda a: a @ X)(X)
    assert "a @ X" in caught.value.place.text
