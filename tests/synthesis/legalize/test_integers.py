"""On the cpu target, integer programs give NumPy's results to the bit, and proofs say why."""

import dataclasses
import json

import numpy as np
import pytest
from support.pipeline import partitioner_of

import tilewright
from tilewright.hardware.cpu.host import host_target
from tilewright.hardware.ir.kernel import Access, Buffer, Compute, Kernel
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, input_node
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.integer_ranges import EXTREME_AT_CORNERS, integer_ranges
from tilewright.program.ir.operators import Cast, Map, Reduce
from tilewright.program.ir.terms import Read, Reduction
from tilewright.synthesis.fusion.cuts import cuttable
from tilewright.synthesis.legalize.passes import legalize
from tilewright.synthesis.legalize.support import host_causes
from tilewright.verifier.proving import validate
from tilewright.verifier.verdicts import Proved, Unknown

RANDOM = np.random.default_rng(0)


def optimized(function):
    return tilewright.optimize(function, target="cpu", strategy="heuristic", threads=1, cache=False)


def large_bytes(*shape):
    return RANDOM.integers(110, 128, shape).astype(np.int8)


def layer(x: "i8[1, 700, 5]", w: "i8[2, 700, 2]", b: "i32[2, 1]", s: "f32[2, 1]"):
    acc = tilewright.ops.conv(x.astype(np.int32), w.astype(np.int32), padding=1) + b
    return acc, np.clip(np.rint(acc * s) - 9, -128, 127).astype(np.int8)


def test_a_requantised_convolution_is_exact_past_float32_and_its_proof_bounds_the_sum(tmp_path):
    x, w = large_bytes(1, 700, 5), large_bytes(2, 700, 2)
    b, s = np.array([[-7], [1001]], np.int32), np.array([[4e-6], [9e-6]], np.float32)
    padded = np.pad(x[0].astype(np.int32), ((0, 0), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2, axis=1)
    acc = np.einsum("cwi,fci->fw", windows, w.astype(np.int32)) + b
    assert (acc.astype(np.float32) != acc).any()
    result = optimized(layer)
    sums, quantised = result(x, w, b, s)
    np.testing.assert_array_equal(sums[0], acc)
    np.testing.assert_array_equal(quantised[0], np.clip(np.rint(acc * s) - 9, -128, 127))
    assert result.report["preconditions"] == []
    result.save(tmp_path / "out")
    index = json.loads((tmp_path / "out" / "proof" / "index.json").read_text())
    shown = [query["shows"] for query in index["queries"]]
    assert (
        f"a sum of up to 1400 such terms is from {-1400 * 128 * 127} to {1400 * 128**2}, inside i32"
        in shown
    )


def roundings(a: "i32[37]", y: "f32[37]"):
    doubles, singles = np.rint(a * 0.001), np.rint(a.astype(np.float32) * 0.001)
    return doubles.astype(np.int32), singles.astype(np.int32), np.rint(y / 0.3), a // 7


def test_each_rounding_is_in_the_arithmetic_that_numpy_uses():
    a = ((np.arange(37) - 18) ** 5 * 1000 + 500).astype(np.int32)
    y = ((np.arange(37) - 18.5) * 0.3).astype(np.float32)
    wanted = roundings(a, y)
    assert (wanted[0] != wanted[1]).any() and (wanted[2] != np.rint(y * (1 / 0.3))).any()
    for found, right in zip(optimized(roundings)(a, y), wanted, strict=True):
        np.testing.assert_array_equal(found, right)


def overflows(a: "i32[3, 11]", x: "i8[3, 11]"):
    chosen = np.where(x * x > 3, np.maximum(a + a, x), a * a)
    return np.pad(chosen, ((1, 0), (0, 0)), constant_values=2**24 + 1), chosen.astype(np.int8)


def test_integers_wrap_around_as_numpys_do():
    a = RANDOM.integers(-(2**31), 2**31, (3, 11)).astype(np.int32)
    x = RANDOM.integers(-128, 128, (3, 11)).astype(np.int8)
    for found, right in zip(optimized(overflows)(a, x), overflows(a, x), strict=True):
        np.testing.assert_array_equal(found, right)


def test_an_unfused_kernel_stores_no_integer_as_a_float():
    source = 'def f(a: "i32[4]", y: "f32[4]"):\n    return a * (y > 0) + (y > 1).astype("int32")'
    target = host_target(1)
    graph = legalize(read_source(source).graph, target)[0]
    scratch = partitioner_of(target)(graph, cuttable(graph)).scratch
    kept = {buffer.dtype for buffer, node in scratch.items() if not node.dtype.is_float}
    assert kept == {DType.BOOL, DType.I32}


def summed(dtype, count, through=DType.I32):
    x = input_node(0, dtype, (count,))
    total = Node(Reduce("add", (0,)), (Node(Cast(through), (x,)),))
    return Graph((x,), (total,))


def test_a_sum_that_passes_through_float32_is_not_proved(solver):
    graph, k = summed(DType.I8, 9), Index.of("k")
    x, out = Buffer("x", "main", DType.I8, (9,)), Buffer("out", "main", DType.I32, ())

    def verdict(dtype):
        block = Buffer("block", "cache", dtype, (9,))
        copy = Compute({"k": Index.of(9)}, Access(block, (k,)), Read("x", (k,)), (x,))
        total = Reduction("add", "k", ZERO, Index.of(9), Read("block", (k,)))
        body = (
            block,
            copy,
            dataclasses.replace(
                copy, extents={}, result=Access(out, ()), value=total, sources=(block,)
            ),
        )
        return validate(Kernel((x,), (out,), body), graph, host_target(1), solver)

    assert isinstance(verdict(DType.I32), Proved)
    assert verdict(DType.F32) == Unknown("i32 is stored in block, which is f32")


def test_a_sum_that_may_not_fit_int32_is_a_kernels_too():
    assert not host_causes(summed(DType.I8, 2**24 + 1, DType.I64), host_target(1))


@pytest.mark.parametrize("name", EXTREME_AT_CORNERS)
def test_bounds_are_the_least_and_greatest_value(name):
    function = getattr(np, name)
    inputs = [input_node(n, DType.I8, ()) for n in range(function.nin)]
    node = Node(Map(name), tuple(Node(Cast(DType.I32), (x,)) for x in inputs))
    values = function(*np.indices([256] * function.nin) - 128)
    assert integer_ranges(Graph((*inputs,), (node,)).nodes)[node] == (values.min(), values.max())


def test_trainium_says_that_it_has_no_int32_sums(trn1):
    assert not host_causes(summed(DType.I8, 2**17), trn1)
    (cause,) = host_causes(summed(DType.I8, 2**17 + 1), trn1).values()
    assert "has no int32 sums" in cause
