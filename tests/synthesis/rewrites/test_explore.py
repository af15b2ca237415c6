import numpy as np
import pytest
from support.kernels import example, graph_of, random_inputs

from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.operators import Contract, Map
from tilewright.synthesis.rewrites.explore import proved_variants


def variants_of(graph, target, solver, memo=None):
    return [variant.graph for variant in proved_variants(graph, target, solver, memo)]


@pytest.mark.parametrize("name", ["rmsnorm_matmul", "softmax_matmul"])
def test_scale_moves_past_matmul(trn1, solver, name):
    results = [
        graph.outputs[0] for graph in variants_of(read_source(example(name)).graph, trn1, solver)
    ]
    assert isinstance(results[0].operator, Contract)
    assert any(
        r.operator == Map("divide") and isinstance(r.operands[0].operator, Contract)
        for r in results
    )


@pytest.mark.parametrize(
    ("arguments", "source", "cheaper"),
    [
        ("a: f32[90, 4], b: f32[4, 90], c: f32[90, 4]", "(a @ b) @ c", "a @ (b @ c)"),
        ("x: f32[9, 8], u: f32[8, 7], v: f32[8, 7]", "x @ u + x @ v", "x @ (u + v)"),
        (
            "x: f32[2, 90], w: f32[90, 90], a: f32[90, 3], b: f32[3, 90]",
            "x @ (w + a @ b)",
            "x @ w + (x @ a) @ b",
        ),
        ("x: f32[9, 8], s: f32[]", "(x * s).sum(1)", "x.sum(1) * s"),
    ],
)
def test_cheaper_forms_are_discovered(trn1, solver, arguments, source, cheaper):
    assert graph_of(arguments, cheaper) in variants_of(graph_of(arguments, source), trn1, solver)


@pytest.mark.parametrize("name", ["attention", "softmax_matmul", "rmsnorm_matmul", "lora"])
def test_every_variant_has_the_sources_values(trn1, solver, name):
    source = example(name, H=2, S=5, D=3, M=4, K=6, N=7, R=2)
    graph, scope = read_source(source).graph, {}
    exec(source, scope)
    inputs = [array.astype(np.float64) for array in random_inputs(graph)]
    variants = variants_of(graph, trn1, solver)
    assert len(variants) > 1
    for variant in variants:
        np.testing.assert_allclose(interpret(variant, inputs)[0], scope[name](*inputs), rtol=1e-9)


def test_a_law_that_holds_only_for_some_signs_is_not_used(trn1, solver):
    graph = graph_of("x: f32[9, 8], s: f32[9, 1]", "(x * s).max(1)")
    assert variants_of(graph, trn1, solver) == [graph]


def test_remembered_steps_are_not_proved_again_while_exploring(trn1, solver):
    class Notes(dict):
        recall, remember = dict.get, dict.__setitem__

    graph, memo = read_source(example("softmax_matmul")).graph, Notes()
    found = variants_of(graph, trn1, solver, memo)
    assert variants_of(graph, trn1, None, memo) == found
