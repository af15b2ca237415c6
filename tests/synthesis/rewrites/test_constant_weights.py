"""Work on const arguments moves to `prepare`, and the two kernels together are the program."""

import ast
import json

import numpy as np
import pytest
from support.kernels import graph_of, source_of

import tilewright
from tilewright.program.ir.dtypes import DType
from tilewright.synthesis.rewrites.constant_weights import composes, split

LORA = "x: f32[256, 64], w: f32[64, 96], a: f32[64, 4], b: f32[4, 96]"


def optimized(tmp_path, arguments, result, const, **policy):
    """The result, once it has given NumPy's values."""
    (path := tmp_path / "program.py").write_text(source := source_of(arguments, result))
    found = tilewright.optimize(
        path, const=const, cache=False, **{"strategy": "heuristic"} | policy
    )
    random, scope = np.random.default_rng(0), {}
    exec(source, scope)
    nodes = graph_of(arguments, result).inputs
    arrays = [node.dtype.round(random.standard_normal(node.shape, np.float32)) for node in nodes]
    wanted = scope[found.report["function"]](*arrays)
    np.testing.assert_allclose(found(*arrays), wanted, rtol=1e-3, atol=1e-3)
    return found


def signatures(result):
    functions = (s for s in ast.parse(result.source).body if isinstance(s, ast.FunctionDef))
    return [[argument.arg for argument in function.args.args] for function in functions]


def test_products_of_weights_are_regrouped_into_prepare(tmp_path):
    result = optimized(tmp_path, LORA, "x @ w + (x @ a) @ b", ["b", "w", "a"])
    report = result.report
    kernel, prepare = signatures(result)
    assert (len(kernel), kernel[0], prepare) == (2, "x", ["w", "a", "b"])
    assert report["program"]["after"].count("@") == report["program"]["prepare"].count("@") == 1
    assert report["policy"]["const"] == ["a", "b", "w"] and report["prepare"]["time_us"] > 0
    result.save(tmp_path / "out")
    index = json.loads((tmp_path / "out/proof/index.json").read_text())["queries"]
    assert any(entry.get("function") == "prepare" for entry in index)
    assert all((tmp_path / "out" / step["proofs"][0]).exists() for step in report["derivation"])


@pytest.mark.parametrize("product", ["x @ w.T", "np.einsum('mk,nk->mn', x, w)"])
def test_a_weight_is_transposed_once(product, tmp_path):
    result = optimized(tmp_path, "x: f32[16, 256], w: f32[384, 256]", product, ["w"])
    assert "# w_prepared: f32[256, 384]" in result.source


@pytest.mark.parametrize(
    ("arguments", "result", "const", "kernel"),
    [
        ("w: f32[9], x: f32[4, 9]", "x + w", ["w"], ["x", "w_prepared"]),
        ("x: f32[4, 9], w: f32[9]", "x * 2", ["w"], ["x", "w_prepared"]),
        ("w: f32[4, 9]", "np.tanh(w)", ["w"], ["w_prepared"]),
        ("x: f32[4, 9], w: bf16[9]", "x * np.tanh(w)", ["w"], ["x", "w_prepared"]),
        ("w_prepared: f32[9], w: f32[9]", "w_prepared * w", "w", ["w_prepared", "w_prepared2"]),
    ],
)
def test_prepared_values_are_the_last_arguments(arguments, result, const, kernel, tmp_path):
    assert signatures(optimized(tmp_path, arguments, result, const)) == [kernel, ["w"]]


def test_a_broadcast_is_not_stored_and_no_precision_is_lost():
    parts = split(graph_of("x: f32[64, 9], w: bf16[9]", "x * (w * w)"), [1])
    assert [node.type for node in parts.preparing.outputs] == [(DType.F32, (9,))]


def test_parts_of_another_program_do_not_compose():
    graph, other = (graph_of("x: f32[9], w: f32[9]", f"x * np.{f}(w)") for f in ("exp", "tanh"))
    assert composes(split(graph, [1]), graph, [1])
    assert not composes(split(other, [1]), graph, [1])


def test_an_unknown_const_name_is_refused(scaled_file):
    with pytest.raises(tilewright.InputError, match="Choose among: x, y") as refusal:
        tilewright.optimize(scaled_file, const=["z"])
    assert refusal.value.code == "unknown_input"
