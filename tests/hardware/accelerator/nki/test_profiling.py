"""NKI source, run against the stand-in: our own printed kernels, and hand-written ones."""

import textwrap

import numpy as np
import pytest
from support.kernels import example, quickly_lowered, random_inputs, source_of
from support.pipeline import printed

from tilewright.hardware.accelerator.nki.profiling import profile_kernel, recorded
from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import load_target
from tilewright.hardware.handwritten import read_input
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy import read_source

HEAD = """\
import nki
import nki.isa as nisa
import nki.language as nl
@nki.jit
def kernel(x, y):
    a, b = nl.load(x), nl.load(y)
    c = nl.ndarray(x.shape, nl.float32)
    bank = nl.ndarray(x.shape, nl.float32, buffer=nl.psum)
"""
TAIL = """
    out = nl.ndarray(c.shape, c.dtype, buffer=nl.shared_hbm)
    nl.store(out, c)
    return out
"""
X, Y = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
ROW, COLUMN = np.indices(X.shape)


@pytest.fixture
def profiled(tmp_path):
    """Profiles these statements, which compute `c` from the tiles `a` and `b` of `x` and `y`."""

    def run(statements, target="trn1", work=profile_kernel):
        path = tmp_path / "kernel.py"
        path.write_text(HEAD + textwrap.indent(statements, "    ") + TAIL)
        inputs = dict.fromkeys("xy", read_input("x", "f32[64, 64]"))
        return work(str(path), None, inputs, load_target(target), None)

    return run


def recurrence(factors, terms):
    states = [np.zeros(len(terms))]
    for factor, term in zip(factors.T, terms.T, strict=True):
        states.append(states[-1] * factor + term)
    return np.stack(states[1:], axis=1)


PRINTED = {
    "ragged matmul": example("matmul", M=131, K=385, N=513),
    "attention": example("attention", H=2, S=129, D=31),
    "rmsnorm": example("rmsnorm", M=255, N=1031),
    "rope": example("rope", H=3, S=129, D=32),
    "convolution": example("conv_bias_relu", B=2, C=31, H=5, W=7, F=129),
    "scalars": source_of("x: f32[], y: f32[]", "x * y + 1"),
    "mask": source_of("x: f32[300, 200], m: bool[300, 200]", "np.where(m, np.tril(x), -np.inf)"),
    "scans": source_of("x: f32[300, 200]", "np.cumsum(x, 0), x - x.max(), x[::-1]"),
    "pooling": source_of("x: f32[2, 3, 8, 8]", "x.reshape(2, 3, 4, 2, 4, 2).max(axis=(3, 5))"),
}


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "trn1") for name in PRINTED),
        *((name, "trn2") for name in ("ragged matmul", "attention", "convolution")),
    ],
)
def test_our_printed_kernels_keep_their_values_and_their_time(name, target, solver, tmp_path):
    program, scope, path = read_source(PRINTED[name]), {}, tmp_path / "kernel.py"
    chip = load_target(target)
    kernel = quickly_lowered(program.graph, chip, solver).kernel
    path.write_text(printed(kernel, chip, program))
    found = profile_kernel(str(path), None, {}, chip, program)

    exec(PRINTED[name], scope)
    inputs = random_inputs(program.graph)
    wanted = scope[program.name](*(np.asarray(array, np.float64) for array in inputs))
    wanted = wanted if program.returns_tuple else [wanted]
    tolerance = 0.06 if program.graph.storage.bytes == 2 else 1e-4
    for result, expected in zip(
        recorded(str(path), None, {}, chip, program).run(inputs).outputs, wanted, strict=True
    ):
        typical = np.sqrt(np.mean(np.square(expected[np.isfinite(expected)])))
        np.testing.assert_allclose(result, np.ravel(expected), tolerance, tolerance * typical)
    timed = profile(kernel.body, chip)
    assert found.report["instructions"] == timed.instructions
    assert found.report["time_us"] == pytest.approx(timed.time_us, rel=0.02)
    assert not found.report["warnings"]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("c = nl.add(nl.exp(a), nl.subtract(1, b))", np.exp(X) + 1 - Y),
        ("c = nl.divide(a, nl.max(b, axis=1))", X / Y.max(1, keepdims=True)),
        ("c = nl.softmax(a)", np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ("c = nl.mean(a.reshape((64, 8, 8)), axis=[2])", X.reshape(64, 8, 8).mean(2)),
        ("c = nl.matmul(a, b)", X @ Y),
        ("c = nl.matmul(a, nl.shared_identity_matrix(64, nl.float32), True)", X.T),
        ("c = nl.load_transpose2d(x[:, 8:40])", X[:, 8:40].T),
        ("c = nl.where(nl.less(a, b, dtype=nl.uint8), a, 2.0)", np.where(X < Y, X, 2)),
        ("c = nl.multiply(a, nl.load(y[5:6, :]))", X * Y[5]),
        ("r = nl.broadcast_to(b[0], a.shape)\nc = nl.add(nl.add(r, r), r)", 3 * Y[[0] * 64]),
        ("c[:32] = a[32:]\nc[32:] = x[:32]", np.roll(X, 32, 0)),
        ("nisa.dma_copy(c[1:], a[:63])\nnisa.dma_copy(c[0], a[63])", np.roll(X, 1, 0)),
        ("t = nl.empty_like(x)\nt[...] = x.permute((1, 0))\nc = nl.load(t)", X.T),
        (
            "nisa.tensor_copy(c, a.reshape_dim(1, (4, 16)).permute((0, 2, 1)))",
            X.reshape(64, 4, 16).transpose(0, 2, 1),
        ),
        ("nisa.tensor_copy(c, a.ap([[64, 64], [-1, 64]], offset=63))", X[:, ::-1]),
        ("nisa.nc_matmul(bank, a, b)\nnisa.nc_matmul(bank, b, a)\nc = bank", X.T @ Y + Y.T @ X),
        (
            "t = nl.zeros((64, 2, 512), nl.float32, nl.psum)\n"
            "for i in (0, 1, 1):\n    nisa.nc_matmul(t[:, i, :64], a, b)\nc = t[:, :, :64]",
            np.stack([X.T @ Y, 2 * X.T @ Y], 1),
        ),
        (
            "for i, part in ((0, a[:, :40]), (6, a[:, 40:63]), (12, a[:, 63:])):\n"
            "    nisa.bn_stats(b[:, i : i + 6], part)\nc = c[:, :2]\nnisa.bn_aggr(c, b[:, :18])",
            np.stack([X.mean(1), X.var(1)], 1),
        ),
        ("nisa.tensor_tensor_scan(c, a, b, 0, nl.multiply, nl.add)", recurrence(X, Y)),
        (
            "nisa.affine_select(c, [[-1, 64]], 1, a, -9.0, nl.greater_equal, offset=2)",
            np.where(ROW - COLUMN + 2 >= 0, X, -9),
        ),
        ("for i in range(64):\n    nisa.tensor_scalar(c[:, i], a[:, i], nl.add, i)", X + COLUMN),
        ("for i in (0, 32):\n    nisa.iota(c[:, i : i + 32], [[1, 32]], i, 64)", 64 * ROW + COLUMN),
        ("c = c[:, 0]\nnisa.tensor_reduce(c, nl.max, a, axis=1, negate=True)", -X.max(1)),
        (
            "do = nisa.reduce_cmd\nc = c[:, 0]\n"
            "nisa.activation(a, nl.exp, a, reduce_op=nl.add, reduce_cmd=do.reset_reduce)\n"
            "nisa.activation(b, nl.exp, b, None, 2, nl.add, reduce_res=c, reduce_cmd=do.reduce)",
            np.exp(X).sum(1) + np.exp(2 * Y).sum(1),
        ),
    ],
)
@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_instructions_and_views_agree_with_numpy(profiled, statements, expected, target):
    (result,) = profiled(statements, target, recorded).run([X, Y]).outputs
    np.testing.assert_allclose(result, expected.ravel(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("statement", "code", "words"),
    [
        ("nl.ndarray((129, 4), nl.float32)", "broken_rule", "at most 128"),
        ("nl.ndarray((128, 50000), nl.float32)", "broken_rule", "200,000 bytes"),
        ("nisa.nc_matmul(c, a, b)", "broken_rule", "dst must be in psum"),
        ("nisa.nc_matmul(bank, a[:32], b)", "broken_rule", "moving has 64 partitions"),
        ("nisa.nc_matmul(bank, a, b, accumulate=True)", "broken_rule", "only onto"),
        (
            "nisa.nc_matmul(nl.zeros((64, 600), 'float32', nl.psum)[:, 500:564], a, b)",
            "broken_rule",
            "one bank",
        ),
        ("nisa.dma_copy(y, bank)", "broken_rule", "src must be in sbuf"),
        ("nisa.dma_copy(c, x[:, :32])", "broken_rule", "does not fill"),
        ("nisa.tensor_tensor(c, bank, bank, nl.add)", "broken_rule", "requires"),
        ("nisa.tensor_copy(c[:8], a[8:16])", "broken_rule", "starts at partition 8"),
        ("nisa.tensor_copy(c[:32], a[::2])", "broken_rule", "not strided"),
        ("nisa.tensor_reduce(c[0], nl.add, a, axis=0)", "broken_rule", "not across partitions"),
        ("nisa.activation(c, nl.exp, a, bias=1.0)", "broken_rule", "bias must be in sbuf"),
        ("nl.load(x[32:96])", "broken_rule", "32:96 is not inside"),
        ("a.ap([[64, 64], [1, 33]], offset=32)", "broken_rule", "not inside"),
        ("t = [nl.zeros((1, 1), 'float32', nl.psum) for _ in range(9)]; [nl.copy(u) for u in t]",
         "broken_rule", "18,432 bytes"),
        ("return a", "broken_rule", "returns float32[64, 64] in sbuf"),
        ("nisa.tensor_tensor(c, a, b, nl.divide)", "unknown_instruction", "op=nl.divide"),
        ("nisa.tensor_cpy(c, a)", "unknown_instruction", "Did you mean `tensor_copy`"),
        ("nl.ndarray((4, 4), nl.float4_e2m1fn_x4)", "unknown_instruction", "dtype float4"),
        ("nisa.sendrecv(a, b, 1, 1, 0)", "unknown_instruction", "nisa.sendrecv is not"),
        ("nisa.core_barrier(x, (0, 1))", "unknown_instruction", "between cores"),
        ("kernel[2](x, y)", "unknown_instruction", "launch on [2] cores"),
        ("assert x.shape[0] == 128, 'too short'", "kernel_failed", "AssertionError: too short"),
        ("nisa.tensor_copy(c)", "kernel_failed", "'src'"),
        ("import neuronxcc.starfish", "kernel_failed", "only parts of nki"),
        ("raise SystemExit(3)", "kernel_failed", "SystemExit"),
        ("c = (", "syntax_error", ""),
    ],
)  # fmt: skip
def test_a_fault_is_reported_with_its_line(profiled, statement, code, words):
    with pytest.raises(InputError) as raised:
        profiled(statement)
    line = 4 if statement.startswith("return") else 9
    assert raised.value.code == code and words in str(raised.value)
    assert raised.value.place.line == line or code == "syntax_error"


HALVES = "h, q = nl.copy(a, nl.bfloat16), nl.ndarray((64, 80), nl.bfloat16, nl.psum)\n"


@pytest.mark.parametrize(
    ("statements", "on_trn1", "on_trn2"),
    [
        ("nisa.dma_transpose(c, x)", "nisa.dma_transpose on trn1", None),
        ("nisa.dma_transpose(c, a)", "nisa.dma_transpose on trn1", None),
        ("for i in (0, 8): nisa.dma_transpose(c[:, i : i + 8], x[:8])", "dma_transpose", None),
        ("for i in (0, 4): nisa.dma_transpose(c[:, i : i + 8], x[:8])", "dma_transpose", "byte 16"),
        (HALVES + "nisa.nc_transpose(bank, h)", None, "dst.dtype == data.dtype"),
        (HALVES + "nisa.nc_transpose(q[:, 2:66], h)", "dst.dtype == 'f32'", None),
        (HALVES + "nisa.nc_matmul(q[:, :64], h, h, is_transpose=True)", "== 'f32'", None),
        (HALVES + "nisa.nc_transpose(q[:, 1:65], h)", "dst.dtype == 'f32'", "no multiple of 4"),
        (HALVES + "c = nl.transpose(h)", None, None),
    ],
)
def test_each_generation_has_its_own_transpositions(profiled, statements, on_trn1, on_trn2):
    for target, refusal in (("trn1", on_trn1), ("trn2", on_trn2)):
        if refusal:
            with pytest.raises(InputError, match=refusal):
                profiled(statements, target)
        else:
            assert profiled(statements, target).report["time_us"] > 0


def test_the_report_counts_bytes_memory_and_the_time_of_each_line(profiled):
    report = profiled("for _ in range(200):\n    nisa.reciprocal(c, a)\nc = nl.add(c, b)").report
    assert report["bytes_moved"] == {"read": 2 * X.nbytes, "written": X.nbytes}
    assert report["memory"] == {"sbuf": 3 * 64 * 4}
    assert (report["bottleneck"]["engine"], report["bottleneck"]["line"]) == ("vector", 10)
    assert report["lines"][0]["count"] == 200
    assert report["lines"][0]["busy_us"] >= 200 * 8 * 64 / 1120  # 8 cycles an element at 1.12 GHz


def test_tiny_transfers_are_limited_by_their_rate_of_issue(profiled):
    report = profiled("for _ in range(300):\n    c = nl.load(x[:, :1])").report
    assert (report["bottleneck"]["cause"], report["bottleneck"]["line"]) == ("issue", 10)


def test_a_slight_overflow_and_an_unwritten_tile_are_warnings(profiled):
    statements = "t = [nl.zeros((64, 23000), 'float32') for _ in 'ab']\nt[0][...] = t[1]"
    overflow, unwritten = profiled(statements).report["warnings"]
    assert "kernel.py:9: with this tile, 184,000 bytes" in overflow
    assert "kernel.py:12: src is read" in unwritten


ROWS = "r = nl.ndarray((64, 1), nl.uint32)\nnisa.iota(r, [[0, 1]], 63, -1)\n"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (ROWS + "nisa.dma_copy(c, x.ap([[64, 64], [1, 64]], vector_offset=r))", X[::-1]),
        (
            ROWS + "nisa.dma_copy(y.ap([[64, 64], [1, 64]], vector_offset=r), a)\nc = nl.load(y)",
            X[::-1],
        ),
        (
            ROWS + "c = c[:, 0]\n"
            "nisa.dma_copy(c, x.ap([[64, 64], [1, 1]], scalar_offset=r[60], indirect_dim=1))",
            X[:, 3],
        ),
        ("c = c[:32]\nnisa.nc_stream_shuffle(c, a[32:], [0] * 32)", X[[32] * 32]),
        ("nisa.tensor_scalar_reduce(b, a, nl.abs, 0, nl.max, c := c[:, 0])", abs(X).max(1)),
        (
            "nisa.range_select(c, a, nl.greater_equal, nl.less, nl.zeros((64, 1), 'float32'),\n"
            "    nl.full((64, 1), 9, 'float32'), range_start=-2, on_false_value=7)",
            np.where((COLUMN >= 2) & (COLUMN < 11), X, 7),
        ),
        (
            "c = nl.ndarray((16, 4, 64), 'float32')\nnisa.dma_transpose(c, a.reshape((64, 4, 16)))",
            X.reshape(64, 4, 16).T,
        ),
    ],
)
def test_instructions_that_the_search_does_not_use_agree_with_numpy(profiled, statements, expected):
    (result,) = profiled(statements, "trn2", recorded).run([X, Y]).outputs
    np.testing.assert_array_equal(result, expected.ravel())


@pytest.mark.parametrize(
    "statement",
    [
        "nisa.max8(c[:, :8], a)",
        "nisa.nc_match_replace8(c, a, b[:, :8], 0, nl.ndarray((64, 8), nl.uint32))",
        "nisa.nc_stream_shuffle(c, a, list(range(32))[::-1])",
        "nisa.tensor_copy(c, a.ap([[128, 64], [1, 64]], dtype=nl.bfloat16))",
    ],
)
def test_what_is_only_timed_waits_for_its_input_and_gives_no_values(profiled, statement):
    recording = profiled(statement, "trn2", recorded)
    load, _, timed, _ = (e for e in recording.profile().events if e.length_us)
    assert timed.start_us >= load.start_us + load.length_us - 1e-9
    with pytest.raises(InputError, match=r"kernel.py:9: the result of"):
        recording.run([X, Y])


@pytest.mark.parametrize(
    ("statements", "kept", "expected"),
    [
        ("nisa.memset(bank, 0)\nnisa.nc_matmul(bank, a, b)\nc = bank", 0, X.T @ Y),
        ("c[...] = 1\nc[:32] = a[:32]\nc[32:] = a[32:]", 0, X),
        ("c[...] = 1\nc[:32] = a[:32]", 1, np.where(ROW < 32, X, 1)),
        ("c[...] = 1\nc[:, ::3] = a[:, ::3]", 1, np.where(COLUMN % 3, 1, X)),
        ("c[...] = 1\nnisa.tensor_tensor(c, c, a, nl.add)", 1, X + 1),
        ("c = nl.where(nl.less(a, b, dtype=nl.uint8), a, 2.0)", 1, np.where(X < Y, X, 2)),
    ],
)
def test_a_memset_is_dropped_only_if_none_of_it_is_read(profiled, statements, kept, expected):
    recording = profiled(statements, work=recorded)
    assert sum(one.form.function == "nisa.memset" for one in recording.issued) == kept
    np.testing.assert_allclose(recording.run([X, Y]).outputs[0], expected.ravel(), atol=1e-4)


def test_what_does_not_fit_is_spilled_once_and_reloaded(profiled):
    statements = "t = [nl.zeros((64, 8192), 'float32') for _ in range(8)]\n"
    report = profiled(statements + "for u in t + t:\n    c[...] = u[:, :64]").report
    tile, moved = 64 * 8192 * 4, report["bytes_moved"]
    assert 3 * tile <= moved["written"] - X.nbytes <= 8 * tile  # five of them fit at most
    assert moved["read"] > moved["written"] and report["memory"]["sbuf"] <= 180_224
    assert "has spills" in report["warnings"][0]
