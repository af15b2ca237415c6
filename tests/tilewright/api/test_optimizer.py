"""`tilewright.optimize` and its result."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy import exp as exponential

import tilewright
from tilewright.api.live_function import read_function
from tilewright.program.frontends.numpy import read_source
from tilewright.program.limits import Limits

ROWS = 8


def top_level(a: "f32[ROWS, 16]", b: "f32[ROWS, 16]"):
    return np.exp(a) * b + 0.5


def test_result_runs_like_the_program(scaled_file, tmp_path):
    result = tilewright.optimize(scaled_file)
    x, y = np.random.default_rng(0).standard_normal((2, 8, 16))
    np.testing.assert_allclose(result(x, y), np.exp(x) * y + 0.5, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(result(x, y=y), result(x, y))
    result.save(tmp_path)
    assert (tmp_path / "kernel.py").read_text() == result.source
    assert json.loads((tmp_path / "report.json").read_text()) == result.report
    assert isinstance(result, tilewright.Result) and "simulated" in repr(result)


def test_wrong_arguments_are_refused(scaled_file):
    result, x = tilewright.optimize(scaled_file), np.ones((8, 16))
    for positional, named in [([x], {}), ([x] * 3, {}), ([x, x], {"x": x}), ([x, x.T], {})]:
        with pytest.raises(tilewright.InputError):
            result(*positional, **named)


def test_function_shares_the_cache_with_a_file(scaled_file):
    tilewright.optimize(scaled_file)
    result = tilewright.optimize(top_level)
    assert result.report["cached"] and "def top_level(a" in result.source


def test_tuple_of_bf16_comes_back_as_float32():
    def pair(x):
        return x + x, x * x

    result = tilewright.optimize(pair, inputs={"x": "bf16[4, 4]"}, cache=False)
    double, square = result(np.full((4, 4), 3, ml_dtypes.bfloat16))
    assert double.dtype == np.float32 and (double == 6).all() and (square == 9).all()


def test_closure_is_read_with_its_helpers_and_constants(scaled_source):
    offset = 0.5

    def shifted(v):
        return v + offset

    def closure(x: "f32[ROWS, N]", y: "f32[ROWS, N]"):
        return shifted(exponential(x) * y)

    program = read_function(closure, {"N": 16}, {}, Limits())
    assert program.graph.key == read_source(scaled_source).graph.key


def test_error_in_a_closure_points_into_its_real_file():
    def wrong(x: "f32[2, 3]"):
        return np.exp(x @ x)

    with pytest.raises(tilewright.InputError) as refusal:
        tilewright.optimize(wrong)
    place = refusal.value.place
    assert (place.file, place.line) == (__file__, wrong.__code__.co_firstlineno + 1)
    assert place.text[place.column - 1 :][: place.width] == "x @ x"


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (lambda x: x, {}),
        (np.exp, {}),
        (None, {}),
        (top_level, {"function": "other"}),
        (top_level, {"dims": {"ROWS": 2.5}}),
        (top_level, {"inputs": {"a": np.ones(2)}}),
        (top_level, {"budget": -1}),
    ],
)
def test_bad_request_is_an_input_error(program, options):
    with pytest.raises(tilewright.InputError):
        tilewright.optimize(program, **options)
