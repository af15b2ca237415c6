"""Programs that look up, scatter, update in place or unpack, with arrays to call them on."""

import re
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilewright
from tilewright import ops
from tilewright.program.ir.dtypes import DType


class Case(NamedTuple):
    """An integer argument's type may end in the range of its values, as in `i32[8] -5:5`."""

    arguments: dict[str, str]
    body: str
    inplace: tuple[str, ...] = ()
    on_chips: bool = True
    const: tuple[str, ...] = ()

    @property
    def source(self):
        typed = (f'{name}: "{text.split("]")[0]}]"' for name, text in self.arguments.items())
        head = "import ml_dtypes\nimport numpy as np\nfrom tilewright import ops\n\n"
        return (
            f"{head}def f({', '.join(typed)}):\n    {self.body.replace('; ', chr(10) + '    ')}\n"
        )

    def arrays(self, seed=0):
        rng = np.random.default_rng(seed)
        return [_drawn(rng, text) for text in self.arguments.values()]

    def by_numpy(self, arrays):
        """Narrow floats are computed in float32, as a kernel does."""
        scope = {"np": np, "ops": ops, "ml_dtypes": ml_dtypes}
        exec(self.source, scope)
        return _listed(
            scope["f"](
                *(a.astype("f4") if a.dtype.name == "bfloat16" else a.copy() for a in arrays)
            )
        )

    def optimized(self, folder, target, **options):
        (folder / "f.py").write_text(self.source)
        own = {"inplace": self.inplace, "const": self.const}
        options = {"strategy": "heuristic", "cache": False} | own | options
        return tilewright.optimize(folder / "f.py", target=target, **options)

    def check(self, result, seed=0):
        arrays = self.arrays(seed)
        wanted, before = self.by_numpy(arrays), [array.copy() for array in arrays]
        found = _listed(result(*arrays))
        coarse = any("f16" in text for text in self.arguments.values())
        for one, right in zip(found, wanted, strict=True):
            if right.dtype.kind in "biu":
                np.testing.assert_array_equal(one, right)
            else:
                one, right, slack = one.astype("f8"), right.astype("f8"), 2e-2 if coarse else 1e-4
                scale = np.abs(right[np.isfinite(right)]).mean()
                np.testing.assert_allclose(one, right, slack, slack * scale)
        for name, array, old in zip(self.arguments, arrays, before, strict=True):
            assert any(array is one for one in found) == (name in self.inplace)
            assert name in self.inplace or array.tobytes() == old.tobytes()


def _listed(results):
    return [np.asarray(one) for one in (results if isinstance(results, tuple) else [results])]


def _drawn(rng, text):
    name, sizes, values = re.fullmatch(r"(\w+)\[(.*)\] ?(.*)", text).groups()
    dtype, shape = DType(name), [int(size) for size in sizes.split(",") if size]
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    ends = map(int, values.split(":")) if values else (dtype.integers[0], dtype.integers[-1] + 1)
    return np.asarray(rng.integers(*ends, shape)).astype(dtype.numpy)


TABLE, IDS, CACHE = "f32[300, 40]", "i32[37] -300:300", "f32[3, 50, 24]"
ROW = {"c": CACHE, "k": "f32[3, 24]", "p": "i32[] -50:50"}
CASES = {
    "embedding": Case({"t": TABLE, "i": "i32[3, 50] -300:300"}, "return t[i] * 2"),
    "long_ids": Case({"t": TABLE, "i": "i64[37] -300:300"}, "return t[i]", on_chips=False),
    "columns": Case({"t": TABLE, "i": "i32[9] 0:40"}, "return t[:, i] + 1"),
    "of_a_view": Case({"t": TABLE, "i": "i32[9] 0:20"}, "return t.T[::-2][i]"),
    "of_a_product": Case({"t": TABLE, "w": "f32[40, 20]", "i": IDS}, "return (t @ w)[i]"),
    "into_a_product": Case(
        {"t": "bf16[300, 40]", "w": "bf16[40, 20]", "i": IDS}, "return t[i] @ w"
    ),
    "two_axes": Case({"c": CACHE, "i": "i32[7] -3:3", "j": "i32[7] -50:50"}, "return c[i, j]"),
    "paged": Case(
        {"c": "f32[20, 8, 16]", "b": "i32[4, 5] 0:20", "s": "i32[2] 0:4", "q": "f32[2, 16]"},
        "return np.einsum('bd,bkd->bk', q, c[b[s]].reshape(2, 40, 16))",
    ),
    "labels": Case(
        {"x": TABLE, "y": "i32[300] 0:40"},
        "z = x - x.max(1, keepdims=True); p = z - np.log(np.exp(z).sum(1, keepdims=True)); "
        "return -p[np.arange(300), y].mean()",
    ),
    "experts": Case(
        {"x": "f32[3, 32]", "r": "f32[32, 8]", "w": "f32[8, 32, 48]"},
        "s, e = ops.top_k(x @ r, 2); "
        "return np.einsum('tk,tkf->tf', s, np.einsum('td,tkdf->tkf', x, w[e]))",
    ),
    "best_row": Case({"x": "f32[5, 300]", "t": TABLE}, "return t[x.argmax(1)]"),
    "top_of_many": Case({"x": "f32[2, 1003]"}, "return ops.top_k(x, 5)", on_chips=False),
    "argsort": Case({"x": "i8[4, 21]"}, "return x.argsort(kind='stable')", on_chips=False),
    "row_write": Case(ROW, "c[:, p] = k; return c"),
    "row_in_place": Case(ROW, "c[:, p] = k * 2; return c", ("c",)),
    "rows_in_order": Case(
        {"t": TABLE, "v": "f32[37, 40]", "i": "i32[37] -9:9"}, "t[i] = v; return t", ("t",)
    ),
    "a_row_each": Case(ROW | {"p": "i32[3] 0:50"}, "c[np.arange(3), p] = k; return c", ("c",)),
    "two_writes": Case(ROW, "c[:, p] = k; c[:, -1 - p] = 1; return c", ("c",)),
    "write_then_read": Case(ROW, "c[:, p] = k; return c, np.einsum('hd,hsd->hs', k, c)", ("c",)),
    "write_then_sum": Case(ROW, "c[:, p] = k; return c, c.sum(0)", ("c",)),
    "read_then_write": Case(ROW, "old = c[:, p] * 2; c[:, p] = k; return old, c", ("c",)),
    "narrow_cache": Case(
        ROW | {"c": "bf16[3, 50, 24]"},
        "c[:, p] = k + 1; return c, c.astype(np.float32).sum(1)",
        ("c",),
    ),
    "add_at": Case(
        {"t": TABLE, "v": "f32[37, 40]", "i": "i32[37] -9:9"},
        "np.add.at(t, i, v); return t",
        ("t",),
        False,
    ),
    "slice": Case({"c": CACHE, "k": "f32[2, 5, 24]"}, "c[1:, 7:12] = k; return c", ("c",)),
    "shift": Case({"t": TABLE}, "t[1:] = t[:-1] + 1; return t", ("t",)),
    "normalise": Case({"t": TABLE}, "t -= t.mean(1, keepdims=True); return t", ("t",)),
    "momentum": Case(
        {"w": TABLE, "m": TABLE, "g": TABLE},
        "m *= 0.9; m += g; w -= 0.1 * m; return w, m",
        ("w", "m"),
    ),
    "swap": Case(
        {"a": TABLE, "b": TABLE}, "t = a.copy(); a[:] = b; b[:] = t; return a, b", ("a", "b")
    ),
    "long_integers": Case(
        {"a": "i64[5, 37]", "b": "i64[37]", "m": "bool[5, 37]"},
        "return np.where(m, a * 3 + b, np.maximum(a, b)).cumsum(1), "
        "a.max(0), a.sum(1), a < b, a == a[::-1]",
        on_chips=False,
    ),
    "long_constants": Case(
        {"a": "i64[5]", "b": "i32[5]"},
        "a[1] = 2**63 - 1; a[3] = -(2**62) - 1; b[1:3] = 2**31 - 1; return a, b",
        ("a", "b"),
        False,
    ),
    "large_numbers": Case(
        {"i": "i32[9] -9:9", "b": "i8[9] -9:9"},
        "return i < 3000000000, b != 2**32, np.clip(i.astype(np.int64), 0, 2**32 - 1)",
        on_chips=False,
    ),
    "counts": Case(
        {"x": "f32[4, 9]"},
        "return x.argmax(1), (x > 0).sum(1).max(), (x > 0).astype(int) @ (x.T > 0).astype(int)",
        on_chips=False,
    ),
    "short_longs": Case(
        {"x": "f32[4, 9]", "i": "i32[7] -4:4"},
        "return np.array([5, 1, 9, 2])[i], np.arange(4)[i], x.argmax(1)[i], (x > 0).sum(1)[i]",
        on_chips=False,
    ),
    "histogram": Case(
        {"c": "i64[5]", "i": "i32[7] -4:4"},
        "z = np.zeros(5, np.int64); np.add.at(z, i, 1); y = np.full(5, 2**40 + 1); y[i] = 3; "
        "c[i] = 1; return z, y, c",
        ("c",),
        False,
    ),
    "bytes": Case(
        {"a": "u8[9, 37]", "x": "f32[9, 37]"},
        "return a + a, np.clip(np.rint(x * 90), 0, 255).astype(np.uint8)",
        on_chips=False,
    ),
    "byte_product": Case(
        {"a": "u8[9, 64]", "b": "i8[64, 48]"},
        "return a.astype(np.int32) @ b.astype(np.int32)",
        on_chips=False,
    ),
    "byte_weights": Case(
        {"a": "u8[9, 72]", "b": "i8[72, 48]"},
        "return a.astype(np.int32) @ b.astype(np.int32)",
        on_chips=False,
        const=("b",),
    ),
    "signed_bytes": Case(
        {"a": "i8[9, 72]", "b": "i8[72, 37]"},
        "return a.astype(np.int32) @ b.astype(np.int32)",
        on_chips=False,
        const=("b",),
    ),
    "constant_ids": Case(
        {"t": TABLE, "i": "i64[37] 0:300", "w": "f32[40]"},
        "return t[i] * (w + 1)",
        on_chips=False,
        const=("i", "w"),
    ),
    "bf16_weights": Case({"a": "bf16[9, 70]", "b": "bf16[70, 48]"}, "return a @ b", const=("b",)),
    "nibbles": Case(
        {"a": "i4[9, 37]", "b": "u4[37, 9]"},
        "s = a.astype(np.int32) + b.T.astype(np.int32); return s, s.astype(ml_dtypes.int4), b.T",
        on_chips=False,
    ),
    "block_scales": Case(
        {"x": "f32[5, 64]", "q": "u4[64, 48]", "s": "f32[2, 48]"},
        "return x @ ((q.astype(np.float32) - 8).reshape(2, 32, 48) * s[:, None]).reshape(64, 48)",
        on_chips=False,
    ),
    "fp8_product": Case(
        {"a": "f8e4m3[130, 64]", "b": "f8e4m3[64, 48]", "s": "f32[48]"},
        "return (a.astype(np.float32) @ b.astype(np.float32)) * s",
    ),
    "to_fp8": Case(
        {"x": "f32[9, 37]", "a": "f8e5m2[9, 37]"},
        "return (x * 20).astype(ml_dtypes.float8_e4m3), x.astype(ml_dtypes.float8_e5m2), "
        "a.astype(np.float32)",
    ),
}
