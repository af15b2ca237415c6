"""The reader's graphs have the forms that the search relies on."""

from fractions import Fraction

import pytest

from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.operators import Constant, Contract, Map, Reshape, View


def graph_of(result, x="f32[4, 6]", w="f32[6, 5]"):
    head = f'import math\nimport numpy as np\ndef f(x: "{x}", w: "{w}"):\n'
    return read_source(f"{head}    return {result}").graph


def operators(graph, kind):
    return [node.operator for node in graph.nodes if isinstance(node.operator, kind)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("x @ w", "np.einsum('ab,bc->ac', x, w)"),
        ("x @ w", "np.tensordot(x, w, 1)"),
        ("x @ w", "x.dot(w)"),
        ("x", "x.T[::-1].T[:, ::-1]"),
        ("x", "x.reshape(3, 8).reshape(24).reshape(4, 6)"),
        ("x[:, None]", "x.reshape(4, 1, 6)"),
        ("x.mean(1)", "x.sum(-1) / 6"),
        ("x.sum(1, keepdims=True)", "x.sum(1)[:, None]"),
        ("x * 0.3", "x * (0.1 + 0.2)"),
        ("x / 8.0", "x / np.sqrt(64)"),
        ("x * 0.1", "x * np.float32(0.1)"),
        ("x**2", "np.square(x)"),
        ("x**0.5", "np.sqrt(x)"),
        ("x**-1", "np.reciprocal(x)"),
        ("x + x", "sum([x, x])"),
    ],
)
def test_spellings_share_a_key(left, right):
    assert graph_of(left).key == graph_of(right).key


def test_floats_are_their_shortest_decimals():
    assert [c.value for c in operators(graph_of("x + 1e-6"), Constant)] == [Fraction(1, 10**6)]


def test_an_irrational_constant_stays_an_expression():
    [root] = [node for node in graph_of("x / math.sqrt(128)").nodes if node.operator == Map("sqrt")]
    assert (root.shape, root.dtype, root.operands[0].operator.value) == ((), "real", 128)


def test_a_broadcast_batch_axis_is_left_off_its_operand():
    graph = graph_of("x @ w", x="f32[3, 4, 6]", w="f32[1, 6, 5]")
    assert operators(graph, Contract) == [Contract((0, 1, 2), (2, 3), (0, 1, 3))]
    assert [view.shape for view in operators(graph, View)] == [(6, 5)]


def test_reshapes_merge():
    assert operators(graph_of("x.reshape(24).reshape(3, 8)"), Reshape) == [Reshape((3, 8))]


def test_filling_a_buffer_row_by_row_is_one_concatenation():
    source = """import numpy as np
def f(x: "f32[3, 2]"):
    z = np.empty((3, 2))
    for n in range(3):
        z[n] = x[2 - n]
    return z
"""
    stacked = "np.stack([x[2], x[1], x[0]])"
    assert read_source(source).graph.outputs == graph_of(stacked, x="f32[3, 2]").outputs


@pytest.mark.parametrize(
    ("result", "x", "w", "dtype"),
    [
        ("x * 2.5", "bf16[2]", "bf16[2]", "bf16"),
        ("x * np.float32(2.5) / np.sqrt(2)", "bf16[2]", "bf16[2]", "bf16"),
        ("x * np.ones(2, np.float32)", "bf16[2]", "bf16[2]", "bf16"),
        ("x * np.arange(2).astype(np.float32)", "bf16[2]", "bf16[2]", "bf16"),
        ("x", "bf16[2]", "f32[2]", "f32"),
        ("x + w", "bf16[2]", "f16[2]", "f32"),
        ("x / w", "i32[2]", "i8[2]", "f32"),
        ("x.astype(np.float16) * 2", "f32[2]", "f32[2]", "f16"),
        ("x.astype(np.float32).sum()", "bf16[2]", "bf16[2]", "f32"),
        ("(x * w).astype(x.dtype)", "bf16[2]", "f32[2]", "bf16"),
        ("x > w", "f32[2]", "f32[2]", "bool"),
        ("(x > w).sum()", "f32[2]", "f32[2]", "i64"),
        ("x + np.arange(2)", "i8[2]", "i8[2]", "i64"),
        ("x + 1", "i8[2]", "i8[2]", "i8"),
    ],
)
def test_result_dtype(result, x, w, dtype):
    assert graph_of(result, x, w).outputs[0].dtype == dtype
