"""How a model is cut into regions, and how its plan uses memory. Nothing here searches."""

from dataclasses import replace

import numpy as np
import pytest
from support.random_programs import random_program

from tilewright.program.frontends.numpy.entry import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.model import Model, Port
from tilewright.synthesis.plans.assembly import assemble
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.placement import Placement
from tilewright.synthesis.plans.plan import Alias
from tilewright.synthesis.plans.regions import cut, in_order, recomposes, without_kernel

LAYERS = 3
WEIGHTS = ", ".join(f'{w}{n}: "f32[32, 32]"' for n in range(LAYERS) for w in "qkvo")
ENCODER = f"""
import numpy as np

def layer(x, wq, wk, wv, wo):
    q, k, v = [(x @ w).reshape(2, 5, 4, 8).transpose(0, 2, 1, 3) for w in (wq, wk, wv)]
    s = q @ k.transpose(0, 1, 3, 2)
    p = np.exp(s - s.max(-1, keepdims=True))
    y = x + ((p / p.sum(-1, keepdims=True)) @ v).transpose(0, 2, 1, 3).reshape(2, 5, 32) @ wo.T
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + 1e-5)

def encoder(ids: "i64[2, 5]", table: "f32[9, 32]", {WEIGHTS}):
    return layer(layer(layer(table[ids], q0, k0, v0, o0), q1, k1, v1, o1), q2, k2, v2, o2)
"""


def model_of(source, arguments=1, function=None):
    """A NumPy program whose later arguments are weights, and values for the others."""
    program = read_source(source.encode(), file="model.py", function=function)
    rng, graph = np.random.default_rng(0), program.graph
    arrays = [rng.uniform(-1.9, 1.9, node.shape).astype(node.dtype.numpy) for node in graph.inputs]
    inputs, outputs = (
        tuple(Port(f"port{n}", node.dtype.numpy.name) for n, node in enumerate(nodes))
        for nodes in (graph.inputs[:arguments], graph.outputs)
    )
    weights = dict(list(enumerate(arrays))[arguments:])
    return Model(program, inputs, outputs, weights, {}), arrays[:arguments]


def regions_of(model, target):
    placement = Placement(model.program.graph, len(model.inputs), target)
    return in_order(cut(placement), placement), placement


def products(region):
    return sum(bool(node.multiply_adds) for node in region.members)


def on_the_host(model, target):
    """The plan for a target that refuses every kernel, checked after each round of splitting."""
    regions, placement = regions_of(model, target)
    while any(region.host_reason is None for region in regions):
        assert recomposes(regions, placement)
        parts = ([r] if r.host_reason else without_kernel(r, "no", placement) for r in regions)
        regions = in_order([part for some in parts for part in some], placement)
    assert recomposes(regions, placement)
    return assemble(model, placement, regions, {})


def test_equal_layers_are_the_same_three_regions(trn1):
    regions, _ = regions_of(model_of(ENCODER, function="encoder")[0], trn1)
    lookup, *kernels = regions
    assert "cannot store i64" in lookup.host_reason
    assert [products(region) for region in kernels] == [3, 2, 1] * LAYERS
    assert len({region.graph.key for region in kernels}) == 3


def test_work_on_weights_alone_is_in_no_region(trn1):
    source = """
import numpy as np
def f(x: "f32[4, 6]", w: "f32[5, 6]", gain: "f32[5]", variance: "f32[5]"):
    return (x @ w.T) * (gain / np.sqrt(variance * variance + 1))
"""
    (region,), _ = regions_of(model_of(source)[0], trn1)
    assert len(region.members) == 2
    assert [node.shape for node in region.graph.inputs] == [(4, 6), (6, 5), (5,)]


def test_a_huge_table_is_computed_where_it_is_used(trn1):
    source = """
import numpy as np
def f(x: "f32[32768]", w: "f32[32768]"):
    return (w[:, None] * w[None, :] * x).sum(-1)
"""
    (region,), _ = regions_of(model_of(source)[0], trn1)
    assert max(node.type.size for node in region.reads) == 32768


def test_a_tensor_between_regions_keeps_its_dtype(trn1):
    source = """
import numpy as np
def f(x: "f16[4, 6]", w: "f16[6, 6]"):
    wide = np.tanh(x.astype(np.float32) @ w)
    return (wide @ w).astype(np.float16) @ w
"""
    regions, _ = regions_of(model_of(source)[0], trn1)
    assert [region.graph.outputs[0].dtype for region in regions] == ["f32", "f16", "f16"]
    assert [region.graph.storage for region in regions] == ["f32", "f32", "f16"]


def test_a_wrong_cut_does_not_recompose(trn1):
    regions, placement = regions_of(model_of(ENCODER, function="encoder")[0], trn1)
    assert recomposes(regions, placement)
    attention = regions[2]
    swapped = replace(attention, reads=attention.reads[::-1])
    assert not recomposes([*regions[:2], swapped, *regions[3:]], placement)
    assert not recomposes(regions[:-1], placement)
    assert not recomposes([regions[1], regions[0], *regions[2:]], placement)


def test_buffers_are_used_again_and_reshapes_cost_nothing(trn1):
    model, arrays = model_of(ENCODER, function="encoder")
    plan = on_the_host(model, trn1)
    buffers = allocate(plan)
    assert buffers.peak < buffers.unshared / 5
    aliases = [step for step in plan.steps if isinstance(step, Alias)]
    assert aliases and all(buffers.of[s.reads[0]] == buffers.of[s.writes[0]] for s in aliases)
    (expected,) = interpret(model.program.graph, model.arguments(arrays))
    np.testing.assert_allclose(run_plan(plan, trn1, arrays).arrays[0], expected, atol=2e-2)


@pytest.mark.parametrize("seed", range(60))
def test_any_cut_of_a_random_program_computes_it(trn1, seed):
    source, _ = random_program(seed, dtypes=[("f32",)], sizes=(1, 2, 3, 7))
    model, arrays = model_of(source)
    results = run_plan(on_the_host(model, trn1), trn1, arrays).arrays
    expected = interpret(model.program.graph, model.arguments(arrays))
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
