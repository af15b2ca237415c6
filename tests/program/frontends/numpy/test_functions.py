"""NumPy's functions, in their usual spellings, read as graphs that compute what NumPy does."""

import json

import numpy as np
import pytest

from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.json_graph import dump_program, load_program
from tilewright.program.printing.graph import format_graph

HEAD = """
import math
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tilewright import ops

def f(x: "f32[4, 6]", w: "f32[6, 5]", b: "f32[3, 4, 6]", v: "f32[6]", q: "f32[4, 4]",
      s: "f32[]", i: "i32[4]", m: "bool[4, 6]"):
    return """

ELEMENTWISE = """
x + v, x - s, 2 * x, x / 3, 1 / x, -x, +x, abs(x), x // 0.7, x % 0.7, -x % -2
x**0, x**1, x**2, x**3, x**-2, x**7, abs(x)**0.5, abs(x)**-0.5, abs(x)**1.5, abs(x)**0.3, 2**x
np.power(abs(x), v), np.float_power(i, 2), i**2, i**2.0, 3**abs(i), np.square(x), np.reciprocal(x)
np.add(x, 1), np.subtract(1, x), np.multiply(x, v), np.divide(x, v), np.true_divide(i, 2)
np.exp(x), np.exp2(x), np.expm1(x), np.log(abs(x)), np.log2(abs(x)), np.log10(abs(x))
np.log1p(abs(x)), np.logaddexp(x, v), np.logaddexp(0, x), np.logaddexp(x, x), np.hypot(x, v)
np.sin(x), np.cos(x), np.tan(x), np.sinh(x), np.cosh(x), np.tanh(x), np.arctanh(x / 9)
np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x, 1), np.rint(i / 2), np.sign(x)
np.fabs(i), np.rint(i), np.ascontiguousarray(s), np.ascontiguousarray(x.T)
np.cbrt(x), np.deg2rad(x), np.degrees(x), np.heaviside(i, 0.5), np.fabs(x), ops.erf(x)
x > 0, x >= v, x < s, x <= 0, i == 1, i != 1, 0 < x, ~m, m & (x > 0), m | (x > 0), m ^ (x > 0)
m + m, m * m, m * x, m + 1, 1 - m, np.logical_xor(x, m), np.logical_not(i), np.logical_and(x, m)
i // 2, i % 2, i // -2, i % -2, ~i, i / 2, i * 0.5, np.arange(9) // 3, np.arange(9) % 4
np.maximum(x, 0), np.minimum(x, v), np.fmax(np.sqrt(x), 1), np.fmin(np.sqrt(x), 1)
np.clip(x, -1, 1), x.clip(min=0), np.clip(x, None, v), np.clip(x, a_min=0, a_max=None)
np.where(m, x, -np.inf), np.where(x > 0, 1, 0), np.where(i, 1.5, 2), np.where(m, x, float("-inf"))
np.isnan(np.log(x)), np.isinf(1 / i), np.isfinite(1 / i), np.isneginf(-1 / i), np.isposinf(1 / i)
np.nan_to_num(np.log(x)), np.nan_to_num(1 / i, posinf=5)
x.astype(np.float16), (3 * x).astype(np.int32), x.astype(bool), m.astype(float), m.astype("int8")
np.float32(0.5) * x, np.float16(0.1) * x, np.int32(3.7) * x, np.asarray(x), np.array(x), x.copy()
x * math.sqrt(2 / math.pi), x * np.e, x * math.log(8, 2), x / 6**0.5, x * 10**-3, x * math.tau
x + np.finfo(np.float32).eps, np.maximum(x, np.finfo("float16").min), i + np.iinfo(np.int8).max
x * math.ceil(7 / 2), x * int(math.log2(8)), x * round(2.5), x * int(0.29 * 100), x * (0.3 // 0.1)
x * float(s), x * s.item(), max(s, 0.25) * x, x * np.sqrt(6).astype(np.float64), 3, 0.5, True
"""
REDUCTIONS = """
x.sum(), x.sum(0), np.sum(b, axis=(0, -1)), b.sum(axis=-2, keepdims=True), m.sum(1), i.sum()
np.sum(x, where=m), np.sum(x, axis=()), np.add.reduce(x), np.maximum.reduce(x, axis=1), s.sum()
x.max(), np.amin(b, (1, 2)), x.max(1, initial=0), m.any(0), np.all(x > -1, axis=1), np.ptp(x, 0)
x.mean(), b.mean((0, 1)), m.mean(), i.mean(), np.average(x, axis=1, weights=abs(v))
x.var(), np.var(b, axis=-1, ddof=1, keepdims=True), x.std(0), np.count_nonzero(i)
x.argmax(), x.argmax(-1), np.argmin(b, axis=1, keepdims=True), m.argmax(1)
x.prod(1), np.prod(b), w.prod(1, keepdims=True), x.reshape(np.prod(x.shape)), math.prod(x.shape)
np.linalg.norm(x), np.linalg.norm(x, axis=-1, keepdims=True), np.linalg.norm(x, "fro")
np.linalg.norm(v, 1), np.linalg.norm(v, np.inf), np.linalg.norm(x, 3, 0), np.linalg.norm(i, 0)
np.cumsum(x), x.cumsum(0), m.cumsum(-1), np.maximum.accumulate(x, axis=1), np.trace(q, 1)
"""
PRODUCTS = """
x @ w, b @ w, x @ v, v @ w, v @ v, b @ v, v @ b.mT, q @ b, b @ b.swapaxes(1, 2), m @ m.T, m @ w
b[:1] @ b.mT, b[:, None] @ b.mT[None], x[:, :1] @ w[:1], np.matmul(x, w)
np.dot(x, w), x.dot(v), np.dot(b, w), np.dot(x, b.mT), np.dot(s, x), np.inner(x, b), np.vdot(x, x)
np.outer(v, x), np.tensordot(b, x), np.tensordot(b, w, 1), np.tensordot(x, b, ([0], [1]))
np.tensordot(v, v, 0), np.kron(x, q), np.kron(v, x), np.vecdot(x, v), np.subtract.outer(v, i)
np.einsum("ij,jk", x, w), np.einsum("ij->ji", x), np.einsum("ii", q), np.einsum("ii->i", q)
np.einsum("...j,jk->...k", b, w), np.einsum("...ij,...kj", b, x), np.einsum("ij,ij->ij", x, x)
np.einsum("ai,ij,jk,k->a", q, x, w, w[0], optimize=True), np.einsum("i,j -> j", v, i)
np.einsum("ij,ij->i", x, x[:1]), np.einsum("bA,Ac", x, w), np.einsum(",i->i", s, v)
np.einsum("ii,ij->j", q, x), np.linalg.multi_dot([q, x, w])
np.convolve(v, v[:3]), np.convolve(v, v[:4], "same"), np.convolve(v[:3], v, mode="valid")
np.correlate(v, v[:4], "same"), np.correlate(v, v[:2]), np.correlate(v, v[:3], "full")
"""
SHAPES = """
x.T, b.T, b.transpose(1, 0, 2), b.transpose((2, 0, 1)), np.transpose(b, axes=[0, -1, 1]), s.T
np.moveaxis(b, 0, -1), np.moveaxis(b, (0, 1), (2, 0)), np.swapaxes(b, -1, 0), b.transpose()
x.reshape(3, -1), x.reshape((2, 2, 6)), np.reshape(b, -1), x.reshape(6, 4, order="F"), b.ravel()
x.flatten(), x.T.reshape(4, 6), x.reshape(*x.shape, 1), x.reshape(x.shape[:-1] + (2, 3))
np.expand_dims(x, (0, -1)), x[None, :, None].squeeze(), np.squeeze(x[:1], 0), np.atleast_2d(v)
np.broadcast_to(v, (2, 3, 6)), *np.broadcast_arrays(x, v), np.flip(b), np.fliplr(x), np.flipud(x)
sliding_window_view(x, (2, 3)), sliding_window_view(b, 3, axis=-1)[..., ::2, :]
sliding_window_view(v, (2, 2), (0, 0)), np.diagonal(b, 1, 1, 2), np.diag(x, -1), np.diag(v, 2)
np.diag(v), np.diag(v, -1), *np.split(x, 3, axis=1), *np.split(x, [1, 3]), *np.array_split(v, 4)
*np.hsplit(x, 2), *np.vsplit(x, 2), *np.unstack(b), np.concatenate([x, x[:1]]), np.concatenate(b)
np.concatenate((x, v), axis=None), np.stack([x, -x], -1), np.hstack([x, q]), np.hstack([v, s])
np.vstack([x, v]), np.column_stack([i, x]), np.append(v, 1), np.array([v, 2 * v])
np.repeat(x, 2, axis=0), x.repeat(3), np.repeat(x[:1], 3, 0), np.repeat(x, [1, 0, 2, 3], axis=0)
np.tile(x, 2), np.tile(v, (2, 3)), np.roll(x, 1), np.roll(x, -2, 1), np.roll(b, (1, 2), (0, 2))
np.roll(x, 6, 1), np.diff(x), np.diff(x, 2, axis=0), np.diff(x, prepend=0), np.diff(m)
np.pad(x, 1), np.pad(x, (1, 2)), np.pad(x, [(0, 0), (2, 0)], constant_values=-np.inf), np.pad(m, 1)
np.pad(x, 1, constant_values=((1, 2), (3, 4))), np.pad(i, 1, constant_values=1.5), np.pad(x, 0)
np.pad(x, (2, 1), "edge"), np.pad(x, (2, 3), "reflect"), np.pad(x, 2, "wrap")
np.pad(x, ((0, 1), (3, 0)), mode="symmetric")
"""
INDICES = """
x[0], x[-1, 2], x[1:3], x[:, ::2], x[::-1], x[3:0:-2, -2::-3], x[..., None], b[1, ..., 2], x[()]
x[None, 1, :, None], b[..., 1:100], x[slice(1, None)], x[np.newaxis], x[np.arange(4)[1]]
x[i], x[:, i], b[:, i, 1], b[0, :, i], b[i, :, i], b[:, i, i], b[i[:, None], i], x[[0, 2, -1]]
x[np.arange(4), i], x[i[0]], b[i, None, i], b[0, ..., i], x[i, ..., i], x[i][:, 1:]
np.take(x, i, axis=1), np.take(x, i), x.take(2, 0), np.take(x, [[0, 1], [2, 3]], axis=-1)
np.take_along_axis(x, i[:, None], axis=1), np.eye(6)[i], x[np.arange(4), x.argmax(1)]
"""
CREATION = """
np.zeros((2, 3)), np.ones(4, dtype=int), np.full((2, 6), v), np.full(3, 2), np.ones(2, bool)
np.zeros_like(x), np.ones_like(i), np.full_like(i, 2.5), np.full_like(x, -np.inf), np.zeros(())
np.arange(5), np.arange(2, 11, 3), np.arange(5, 0, -2), np.arange(0, 1, 0.1), np.arange(4.0)
np.arange(3, dtype=np.float32), np.linspace(0, 1, 5), np.linspace(s, 2, 4, endpoint=False)
np.eye(3), np.eye(3, 5, k=1), np.identity(2), np.tri(3, 4, -1, dtype=bool), np.indices((2, 3))
np.tril(x), np.triu(b, 1), np.tril(v), np.tril(np.ones((4, 6), dtype=bool)), np.triu(m, k=-1)
np.triu(np.full((4, 4), -np.inf), 1) + q, np.array([[1, 2], [3, 4.5]]), v * [1, 2, 3, 4, 5, 6]
np.array([True, False]), np.array(2.5), *np.meshgrid(v, i), *np.meshgrid(v, i, indexing="ij")
10000 ** (-np.arange(0, 6, 2) / 6), np.zeros(x.shape, x.dtype) + x, np.array(range(3))
"""
LINES = (ELEMENTWISE + REDUCTIONS + PRODUCTS + SHAPES + INDICES + CREATION).split("\n")


@pytest.mark.parametrize("results", [line for line in LINES if line])
def test_expression_agrees_with_numpy_and_survives_json(results, agrees):
    program = agrees(HEAD + results)
    document = json.loads(json.dumps(dump_program(program)))
    assert load_program(document) == program
    assert format_graph(program.graph, program.arguments)


@pytest.mark.parametrize("call", ["log1p(x)", "expm1(x)", "sinh(x)", "logaddexp(0, x)"])
def test_compositions_keep_their_accuracy_in_float32(call):
    values = np.array([-0.9, -1e-3, -1e-9, 0, 1e-20, 3e-8, 1e-5, 0.5, 30, 80], np.float32)
    source = f'import numpy as np\ndef f(x: "f32[10]"): return np.{call}'
    [result] = interpret(read_source(source).graph, [values], rounded=True)
    np.testing.assert_allclose(result, eval(f"np.{call}", {"np": np, "x": values}), rtol=2e-6)


def test_example_agrees_with_numpy(example, agrees):
    scope = {}
    exec(example.read_text(), scope)
    sizes = [name for name, value in scope.items() if type(value) is int]
    agrees(example.read_text(), {name: 4 + 2 * n for n, name in enumerate(sizes)})


@pytest.mark.parametrize("call", ["hypot(x, x)", "hypot(x, 3)", "heaviside(x, 0.5)", "log1p(x)"])
def test_compositions_agree_at_zero_infinity_and_nan(call):
    values = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], np.float32)
    source = f'import numpy as np\ndef f(x: "f32[6]"): return np.{call}'
    [result] = interpret(read_source(source).graph, [values], rounded=True)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, eval(f"np.{call}", {"np": np, "x": values}), rtol=1e-6)
