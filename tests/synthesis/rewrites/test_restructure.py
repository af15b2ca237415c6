"""Moves that see through what only moves or masks elements."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.kernels import random_inputs

from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.operators import Reshape
from tilewright.program.ir.sizes import guessing
from tilewright.synthesis.rewrites.cost_model import work_ns
from tilewright.synthesis.rewrites.explore import proved_variants
from tilewright.synthesis.rewrites.restructure import restructurings

XW = 'x: "f32[96, 200]", w: "f32[200, 160]"'
SEQUENCE = 'q: "f32[1024, 4]", k: "f32[1024, 4]", v: "f32[1024, 6]"'
ONES = "np.ones((512, 512), np.float32)"
PAIRS = {
    "repeated rows": (XW, "np.tanh(np.repeat(x, 4, 0) @ w)", "np.repeat(np.tanh(x @ w), 4, 0)"),
    "tiled columns": (
        'x: "f32[900, 25]", w: "f32[200, 160]"',
        "np.tile(x, (1, 8)) @ w",
        "x @ w.reshape(8, 25, 160).sum(0)",
    ),
    "one head": (XW, "(x @ w).reshape(96, 8, 20)[:, 3]", "x @ w[:, 60:80]"),
    "a cast": (XW, "(x @ w).astype(np.float32)[:2]", "x[:2] @ w"),
    "inside padding": (XW, "np.pad(x @ w, ((8, 8), (0, 0)))[8:12]", "x[:4] @ w"),
    "one piece": (XW, "np.concatenate([x @ w, np.tanh(x)], 1)[:, 4:8]", "x @ w[:, 4:8]"),
    "padded rows": (XW, "np.pad(x, ((9, 300), (0, 0))) @ w", "np.pad(x @ w, ((9, 300), (0, 0)))"),
    "padded sum": (XW, "np.pad(x[:, :20], ((0, 0), (30, 150))) @ w", "x[:, :20] @ w[30:50]"),
    "a shared piece": (
        XW,
        "np.concatenate([x[:, :9], np.broadcast_to(x[0, 9:], (96, 191))], 1) @ w",
        "x[:, :9] @ w[:9] + x[0, 9:] @ w[9:]",
    ),
    "a Kronecker product": (
        'a: "f32[20, 20]", b: "f32[30, 30]", x: "f32[600, 7]"',
        "(a[:, None, :, None] * b[None, :, None, :]).reshape(600, 600) @ x",
        "np.einsum('ij,jkm->ikm', a, b @ x.reshape(20, 30, 7)).reshape(600, 7)",
    ),
    "a scan first": (XW, "np.cumsum(x[:, :8] @ w[:8], 0)", "np.cumsum(x[:, :8], 0) @ w[:8]"),
    "a scan's end": (XW, "np.cumsum(x[:, :8] @ w[:8], 0)[-1]", "x[:, :8].sum(0) @ w[:8]"),
    "a lower triangle": ('x: "f32[512, 9]"', f"np.tril({ONES}) @ x", "np.cumsum(x, 0)"),
    "a strict upper triangle": (
        'x: "f32[512, 9]"',
        f"np.triu({ONES}, 1) @ x",
        "np.pad(np.cumsum(x[::-1], 0)[-2::-1], ((0, 1), (0, 0)))",
    ),
    "a separable filter": (
        'x: "f32[60, 70]", u: "f32[9]", v: "f32[9]"',
        "np.einsum('hwij,ij->hw', sliding_window_view(x, (9, 9)), u[:, None] * v)",
        "sliding_window_view(sliding_window_view(x, 9, axis=1) @ v, 9, axis=0) @ u",
    ),
    "a wide pool": (
        'x: "f32[60, 70]"',
        "sliding_window_view(x, (9, 9)).max((2, 3))",
        "sliding_window_view(sliding_window_view(x, 9, axis=1).max(2), 9, axis=0).max(2)",
    ),
    "a largest gap": (XW, "(x[:, :, None] - x[:, None]).max(2)", "x - x.min(1)[:, None]"),
    "a maximum of a repeat": (XW, "np.repeat(x, 4, 1).max(1)", "x.max(1)"),
}  # fmt: skip


def graph_of(arguments, result):
    header = "import numpy as np\nfrom numpy.lib.stride_tricks import sliding_window_view\n"
    return read_source(f"{header}def f({arguments}):\n    return {result}\n").graph


def least_work(arguments, result, target, solver):
    """Of the proved variants, each of which must have NumPy's values."""
    graph = graph_of(arguments, result)
    inputs = [array.astype(np.float64) for array in random_inputs(graph)]
    names = [part.split()[-1] for part in arguments.split(":")[:-1]]
    scope = {"np": np, "sliding_window_view": sliding_window_view}
    wanted = eval(result, scope, dict(zip(names, inputs, strict=True)))
    variants = [variant.graph for variant in proved_variants(graph, target, solver)]
    for variant in variants:
        np.testing.assert_allclose(interpret(variant, inputs)[0], wanted, rtol=1e-5, atol=1e-5)
    return min(work_ns(variant, target) for variant in variants)


@pytest.mark.parametrize("name", PAIRS)
def test_the_search_finds_the_experts_form(trn1, solver, name):
    arguments, written, expert = PAIRS[name]
    wanted = work_ns(graph_of(arguments, expert), trn1)
    assert work_ns(graph_of(arguments, written), trn1) > 1.25 * wanted
    assert least_work(arguments, written, trn1, solver) <= 1.1 * wanted


@pytest.mark.parametrize("mask", ["np.tril({})", "np.triu({}, 1)"])
def test_a_masked_product_is_taken_in_chunks(trn1, solver, mask):
    written = mask.format("q @ k.T") + " @ v"
    before = work_ns(graph_of(SEQUENCE, written), trn1)
    assert least_work(SEQUENCE, written, trn1, solver) < before / 4


def test_a_head_split_that_saves_nothing_is_left_alone(trn1, solver):
    graph = graph_of(XW, "np.tanh(x @ w).reshape(96, 8, 20).transpose(1, 0, 2) @ w[:20]")
    for variant in proved_variants(graph, trn1, solver):
        assert any(isinstance(node.operator, Reshape) for node in variant.graph.nodes)


@pytest.mark.parametrize("shape", ["N, 2 * M", "2 * N, M", "M * N, 2"])
def test_an_axis_is_split_only_by_what_divides_it_at_all_sizes(shape):
    source = f'def f(x: "f32[2 * M, N]"):\n    return x.reshape({shape}).sum(0)\n'
    graph = read_source(source, dims={"M": "1:20", "N": "1:40"}).graph
    with guessing():
        proposals = [*restructurings(graph.outputs[0])]
    x, sizes = np.arange(42.0).reshape(6, 7), {"M": 3, "N": 7}
    for proposal in proposals:
        variant = replace(graph, outputs=(proposal[1],)).at(sizes)[0]
        np.testing.assert_allclose(*(interpret(g, [x]) for g in (variant, graph.at(sizes)[0])))
