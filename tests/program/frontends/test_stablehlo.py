"""StableHLO as JAX writes it, against JAX."""

import numpy as np
import pytest
from support.jaxes import jax

import tilewright
from tilewright import InputError
from tilewright.program.frontends.models import read_any_model
from tilewright.program.interpreter.graph import interpret
from tilewright.program.limits import DEFAULT_LIMITS

jnp, lax, RANDOM = jax.numpy, jax.lax, np.random.default_rng(0)
NHWC = "NHWC", "HWIO", "NHWC"


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def network(x, filters, dense):
    h = jax.nn.relu(lax.conv_general_dilated(x, filters, (2, 1), "SAME", None, None, NHWC))
    h = lax.reduce_window(h, -jnp.inf, lax.max, (1, 2, 3, 1), (1, 2, 2, 1), "SAME")
    return jax.nn.log_softmax(h.mean((1, 2)) @ dense)


def transformer(ids, table, w):
    x = table[ids]
    q, k, v = jnp.split((jax.nn.standardize(x) @ w).reshape(2, 5, 6, 4), 3, 2)
    h = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    return jax.nn.gelu(x + h, approximate=False) @ table.T


def recurrence(xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h * 2), xs[0], xs, reverse=True)


IDS, X, START = np.int32([[0, 8, -1, 3, 99]] * 2), normal(4, 6), np.int32(5)
NARROW = np.append(-np.inf, normal(200)).astype(jnp.bfloat16)
MODELS = {
    "network": (network, normal(2, 9, 8, 3), normal(3, 2, 3, 5), normal(5, 4)),
    "transformer": (transformer, IDS, normal(9, 8), normal(8, 24)),
    "scan": (recurrence, normal(5, 6), normal(6, 6)),
}
PARTS = {
    "extremes": (lambda x: (x.argmax(1), x.argmin(0), *lax.top_k(x, 2), (x > 1).any(0)), X),
    "sums": (lambda x: (x.cumsum(1), lax.cummax(x, 0, True), x.max(1, initial=0.5)), X),
    "padding": (lambda x: lax.pad(x, 7.0, [(-1, 2, 1), (1, -3, 2)])[::-1, 1::2], X),
    "constants": (
        lambda x: (x * np.arange(6.0), x + NARROW[:6], jnp.where(X > 0, x, 0), NARROW * 2),
        X,
    ),
    "integers": (lambda i: (lax.div(i, -4), lax.rem(i, 4), i // 3, i.astype("uint8")), IDS - 7),
    "by zero": (
        lambda i: (lax.div(7, i), lax.rem(7, i), lax.div(i.astype("uint8"), np.uint8(0))),
        IDS,
    ),
    "wrapping": (lambda i: i + lax.fori_loop(0, 5, lambda _, s: s * 1103515245 + 7, 7) % 99, IDS),
    "tail": (lambda x: jnp.log(lax.erfc(x)), np.float32([-9, -1, 0, 0.5, 2, 4, 6, 9])),
    "saturation": (
        lambda x: [x.astype(name) for name in ("int32", "uint8", "int8")],
        np.float32([np.nan, np.inf, 3e9, -3e9, 300.7, 255.5, -1.5, 2.5]),
    ),
    "starts": (
        lambda x, i: (
            lax.dynamic_slice(x, (i, i - 4), (2, 3)),
            lax.dynamic_update_slice(x, x[:2, :3], (i - 4, i)),
            jax.vmap(lambda row, at: lax.dynamic_slice(row, [at], [2]))(x, jnp.arange(4) * i),
            lax.cond(i > 2, jnp.sin, jnp.cos, x),
        ),
        X,
        START,
    ),
    "gathers": (
        lambda x, i: (x[:, i], x[i[0], i[1]], jnp.take_along_axis(x[:2], i, 1), x[1:3, i, None]),
        X,
        IDS,
    ),
    "scatters": (
        lambda x, i: (
            x.at[:, i[0]].set(-x[:, :5]),
            x.at[i].add(1.0).at[i[0], i[1]].subtract(x[0, :5]),
            x.at[1:3, i[0, 3]].set(7.0).at[::2, 1:].add(x[:2, 1:]),
            jax.grad(lambda x: jnp.take_along_axis(x[:2], i % 6, 1).sum())(x),
        ),
        X,
        IDS,
    ),
    "sorts": (
        lambda x, i: (jnp.sort(x, 0), x.argsort(descending=True), jnp.lexsort((x[0], i))),
        np.float32([[2, np.nan, -0.0, 0, 2], [-np.inf, 1, np.inf, -np.nan, 1]]),
        np.int32([1, 0, 1, 1, 0]),
    ),
    "transposed": (
        lambda x, w: lax.conv_transpose(x, w, (2, 3), "VALID"),
        normal(1, 3, 4, 2),
        normal(3, 2, 2, 5),
    ),
}


def assert_as_jax(found, function, arrays):
    for one, wanted in zip(found, jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        np.testing.assert_allclose(np.float64(one), np.float64(wanted), 2e-4, 2e-4)


@pytest.mark.parametrize("name", [*MODELS, *PARTS])
def test_a_lowered_function_has_jaxs_values(name):
    function, *arrays = (MODELS | PARTS)[name]
    model = read_any_model(jax.jit(function).lower(*arrays), {}, {}, DEFAULT_LIMITS)
    assert_as_jax(interpret(model.program.graph, model.arguments(arrays)), function, arrays)


def test_a_file_becomes_kernels_and_its_arguments_are_numbered(tmp_path):
    function, xs, w = MODELS["scan"]
    (path := tmp_path / "scan.mlir").write_text(
        jax.jit(function).lower(xs, w).as_text(), "utf-8-sig"
    )
    result = tilewright.optimize(path, target="cpu", strategy="heuristic")
    assert not result.report["host_ops"]
    assert_as_jax(result(arg1=w, arg0=xs), function, [xs, w])


def test_what_cannot_be_read_is_named_with_its_line(tmp_path):
    def endless(x):
        return lax.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, x)

    root, loop = (jax.jit(f).lower(X).as_text() for f in (jnp.cbrt, endless))
    for text, cause, mark in (
        (root, "stablehlo.cbrt: Tilewright has no such operator", "stablehlo.cbrt"),
        (loop, "depends on the data", "stablehlo.while"),
        (loop.replace("stablehlo.add", "!"), "this is not StableHLO", "!"),
    ):
        (path := tmp_path / "f.mlir").write_text(text)
        with pytest.raises(InputError, match=cause) as error:
            tilewright.optimize(path)
        assert error.value.place.line == text[: text.index(mark)].count("\n") + 1


def test_a_convolution_without_spatial_axes_is_refused():
    lowered = jax.jit(lambda x: lax.conv_general_dilated(x, x, (), [])).lower(X)
    with pytest.raises(InputError, match="1 to 3 spatial axes"):
        read_any_model(lowered, {}, {}, DEFAULT_LIMITS)
