"""Kernels of the older `neuronxcc.nki` API."""

import textwrap

import numpy as np
import pytest

from tilewright.hardware.accelerator.nki.profiling import profile_kernel, recorded
from tilewright.hardware.backend import load_target
from tilewright.hardware.handwritten import read_input
from tilewright.program.errors import InputError

HEAD = """\
import numpy as np
from neuronxcc import nki
import neuronxcc.nki.isa as nisa
import neuronxcc.nki.language as nl
def kernel(x, y):
    a, b = nl.load(x), nl.load(y)
    c = nl.ndarray((nl.par_dim(64), 64), np.float32)
    i, j = nl.arange(64)[:, None], nl.arange(64)[None, :]
"""
TAIL = """
    out = nl.ndarray(c.shape, c.dtype, buffer=nl.shared_hbm)
    nl.store(out, value=c)
    return out
"""
X, Y = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
ROW, COLUMN = np.indices(X.shape)
BANK = "p = nl.zeros((64, 64), np.float32, buffer=nl.psum)\n"


@pytest.fixture
def profiled(tmp_path):
    def run(statements, work=profile_kernel):
        path = tmp_path / "kernel.py"
        path.write_text(HEAD + textwrap.indent(statements, "    ") + TAIL)
        inputs = dict.fromkeys("xy", read_input("x", "f32[64, 64]"))
        return work(str(path), "kernel", inputs, load_target("trn1"), None)

    return run


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("c = 2 * a - b / 4 + -a", X - Y / 4),
        ("c = nl.where(a < b, a, b)", np.minimum(X, Y)),
        ("c[i, j] = nisa.activation(np.exp, a[i, 63 - j], bias=1.0)", np.exp(X[:, ::-1] + 1)),
        ("t = nl.exp(a)\na[...] = t\na += 1\nc = a + t", 2 * np.exp(X) + 1),
        ("t = nl.exp(a)\na[...] = 0\nc[...] = t", np.exp(X)),
        ("c[...] = nl.copy(a, dtype=np.float16)", X.astype(np.float16)),
        ("c = a * nl.load(y[3:4]).broadcast_to((64, 64))", X * Y[3]),
        (
            "p, g, f = nl.mgrid[0:64, 0:8, 0:8]\nc = nl.max(a[p, 8 * g + f], axis=[1])",
            X.reshape(64, 8, 8).max(1),
        ),
        (
            "b[i, j] = nl.load(x[i + 40, j - 8], mask=(i + 40 < 64) & (j >= 8))\nc = b",
            np.where((ROW < 24) & (COLUMN >= 8), np.roll(X, (-40, 8), (0, 1)), Y),
        ),
        ("b[i, j] = nl.load(x[i + 64, j], mask=i + 64 < 64)\nc = b", Y),
        ("c = nl.sum(a[i, j], axis=1, mask=j < 10)", X[:, :10].sum(1)),
        ("c = nisa.nc_matmul(a, b, mask=i < 20)", X[:20].T @ Y[:20]),
        (BANK + "p += nl.matmul(a, b)\np[i, j] += nisa.nc_matmul(a, b)\nc = p", (X + X.T) @ Y),
        (BANK + "p[...] = 3\np += nisa.nc_matmul(a, b)\nc = p", X.T @ Y + 3),
        (
            "t = nl.ones((900, 2, nl.par_dim(64), 64), np.float32)\n"
            "t[7, 1] += a\nc = t[7][1, i, j] + t[8, 0]",
            X + 2,
        ),
        (
            "for _ in 'ab':\n  for k, t in enumerate((a, b)):\n"
            "    c[...] = nl.loop_reduce(t, np.add, loop_indices=[k])",
            X + Y,
        ),
        ("b[...] = nl.loop_reduce(a, np.max, loop_indices=[0])\nc = b", np.maximum(X, Y)),
        ("c = a + nl.load(nl.shared_constant(np.tri(64), np.float32))", X + np.tri(64)),
        ("c = nisa.affine_select(i > j, a, 0) + nisa.iota(i - j, np.float32)",
         np.tril(X, -1) + ROW - COLUMN),
        (
            "@nki.jit\ndef half():\n"
            "  out, k = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm), nl.program_id(0)\n"
            "  rows = nl.ds(32 * k, 32)\n  nl.store(out[rows], nl.load(x[rows]) + k)\n"
            "  return out\nc = nl.load(half[2]())",
            X + ROW // 32,
        ),
    ],
)  # fmt: skip
def test_values_agree_with_numpy(profiled, statements, expected):
    (result,) = profiled(statements, recorded).run([X, Y]).outputs
    np.testing.assert_allclose(result, expected.ravel(), rtol=1e-5, atol=1e-4)


def test_an_assignment_and_an_accumulation_cost_no_instruction(profiled):
    statements = BANK + "for _ in range(3):\n  p += nisa.nc_matmul(a, b)\nc[i, j] = nl.exp(p)"
    counts = {line["instruction"]: line["count"] for line in profiled(statements).report["lines"]}
    assert counts == {"nisa.dma_copy": 1, "nisa.nc_matmul": 3, "nisa.activation": 1}


def test_psum_is_spilled_to_sbuf(profiled):
    report = profiled("c = sum([nisa.nc_matmul(a, b) for _ in range(12)], a)").report
    assert report["memory"]["psum"] <= 8 * 2048 and "has spills" in report["warnings"][0]


def test_a_program_without_its_grid_is_a_warning(profiled):
    assert "first program alone" in profiled("c = a + nl.program_id(0)").report["warnings"][0]


@pytest.mark.parametrize(
    ("statement", "code", "words"),
    [
        ("nl.load(x[i + 1, j])", "broken_rule", "index 64 is outside axis 0"),
        ("nl.load(x[i + 2, j], mask=i < 63)", "broken_rule", "index 64 is outside axis 0"),
        ("a[j, i]", "broken_rule", "mixes partitions"),
        ("nl.exp(a, mask=i >= j)", "unknown_instruction", "across two axes"),
        ("nisa.nc_matmul(a, b, mask=j < 5)", "unknown_instruction", "either operand"),
        ("a[i, j // 2]", "unknown_instruction", "not affine"),
        ("nl.exp(nl.loop_reduce(a, np.add, [0]))", "unknown_instruction", "not assigned"),
        ("nl.rand((4, 4))", "unknown_instruction", "language.rand is not simulated"),
    ],
)
def test_a_fault_is_reported_with_its_line(profiled, statement, code, words):
    with pytest.raises(InputError, match=words) as raised:
        profiled(statement)
    assert (raised.value.code, raised.value.place.line) == (code, 9)
