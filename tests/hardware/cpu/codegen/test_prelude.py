"""The C prelude against NumPy, on each instruction set that this machine can run."""

import ctypes
import itertools
import math
import mmap
import platform
import subprocess
from functools import cache

import numpy as np
import pytest

from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.codegen.prelude import prelude
from tilewright.hardware.cpu.host import host_target, runnable_isas
from tilewright.hardware.cpu.runtime.compiler import compiled, find_compiler
from tilewright.hardware.cpu.target import CpuFile
from tilewright.hardware.measure.machine import this_machine
from tilewright.hardware.target_file import installed_file
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS

FILE = CpuFile.model_validate(installed_file("cpu").tables)
STRICT = ("-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror")
# Longs and nibbles do not lie one to a lane of a vector: whole kernels test them.
DTYPES = [dtype for dtype in FILE.dtypes if 8 <= dtype.bits <= 32]
NARROW = [dtype for dtype in DTYPES if dtype.is_float and dtype.bits < 32]
STREAMED = [DType.F32, DType.BF16, DType.F16]
ON_FLOATS = {name: f for name, f in FILE.functions.items() if not f.print.startswith("tw_i")}
ON_FLOATS |= {name: FILE.functions[name] for name in ("in_f32", "in_f64", "isnan")}
STRIDES = dict.fromkeys(DTYPES, (1, 3)) | {DType.F32: (1, 0, -1, 2, -3)}
# The compiler folds a constant count, and may then take another path than for a variable.
COUNTS = {"n": "stop", "1": "1", "most": "TW_LANES - 1", "all": "TW_LANES"}
REDUCTIONS = ("add", "maximum", "minimum")
SHIFTS = (1, 2, 4)
EDGES = [0, 1e-45, 2**-126, 2**-25, 2**-24, 2**-14, 0.5, 1, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11]
EDGES += [1 + 3 * 2**-11, 2.5, 3.9, 9, 87.33655, 88.72283, 88.72284, 103.97207, 103.97209, 65504]
EDGES += [65519.996, 65520, 2**23 - 0.5, 2**23 + 1, 3.4028235e38, np.inf, np.nan]
NANS = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF800100], np.uint32).view(np.float32)
SPECIAL = np.concatenate([np.float32(EDGES), -np.float32(EDGES), NANS])


def cases():
    """C statements over memory `p`, vectors `v`, and the integers `first` and `stop`."""
    each = "for (int i = 0; i < stop; i++)"
    for name, function in ON_FLOATS.items():
        operands = ", ".join(f"v[i + {k} * stop]" for k in range(FUNCTIONS[name].arity))
        yield name, f"{each} v[i] = {function.print}({operands});"
    for dtype in DTYPES:
        p, own, read, value, nine = f"({FILE.dtypes[dtype]} *)p", "tw", "", "*v", "9"
        if dtype in (DType.I32, DType.I8, DType.U8):
            own, read = "tw_i32", "tw_f32_from_i32"
            value, nine = "tw_i32_from_f32(*v)", "tw_integer(9)"
        if dtype in STREAMED:
            stream = f"tw_stream_{dtype}({p} + i * TW_LANES, v[i])"
            yield f"stream_{dtype}", f"{each} {stream}; tw_fence();"
        for stride in STRIDES[dtype]:
            between = f"{read}({own}_load_between_{dtype}({p}, {stride}, first, stop, {nine}))"
            yield label("between", dtype, stride), f"*v = {between};"
            for key, count in counts(dtype).items():
                where = f"{p}, {stride}, {count}"
                yield (
                    label("load", dtype, stride, key),
                    f"*v = {read}({own}_load_{dtype}({where}));",
                )
                yield label("store", dtype, stride, key), f"{own}_store_{dtype}({where}, {value});"
    for dtype in NARROW:
        load = f"tw_load_{dtype}(({FILE.dtypes[dtype]} *)p + i * TW_LANES, 1, TW_LANES)"
        yield f"widen_{dtype}", f"{each} v[i] = {load};"
    for name in REDUCTIONS:
        yield f"reduce_{name}", f"{each} v[i] = tw_splat(tw_reduce_{name}(v[i]));"
    for by in SHIFTS:
        yield f"shift_{by}", f"*v = tw_shift(*v, {by}, 9);"
    yield "lane", "*v = tw_lane(*v, first);"
    yield "masked", "*v = tw_between(tw_iota(), first, stop, -1);"
    yield "transpose", "tw_prefetch(v); tw_transpose(v);"
    yield "fma", "*v = tw_divide(tw_fma(v[0], v[1], v[2]), v[3]);"
    yield "relu", f"{each} v[i] = tw_minimum(tw_splat(6), tw_maximum(v[i], tw_splat(0)));"


def counts(dtype):
    keys = {DType.F32: COUNTS, DType.BF16: ("n", "most")}.get(dtype, ("n",))
    return {key: COUNTS[key] for key in keys}


def label(*parts):
    return "_".join(map(str, parts)).replace("-", "back")


def source(lanes):
    head = "(void *p, tw_vector *v, int first, int stop)"
    body = "".join(f"void case_{name}{head} {{ {code} }}\n" for name, code in cases())
    return f"#define TW_LANES {lanes}\n{prelude(body)}{body}"


class Unit:
    def __init__(self, isa, lanes):
        quicker = ["-Og"] * (lanes != FILE.isas[isa].lanes)
        path = compiled(source(lanes), host_target(isa=isa), extra_flags=[*STRICT, *quicker])
        self.library, self.lanes = ctypes.CDLL(path), lanes

    def run(self, name, values=(), address=0, first=0, stop=0):
        """The vectors afterwards, as a flat array."""
        vectors = aligned(max(len(values), self.lanes), np.float32)
        vectors[: len(values)] = values
        self.library[f"case_{name}"](ctypes.c_void_p(address), vectors.ctypes, first, stop)
        return vectors

    def map(self, name, *operands):
        size = len(operands[0])
        padded = [np.resize(np.float32(x), -(-size // 16) * 16) for x in operands]
        return self.run(name, np.concatenate(padded), stop=len(padded[0]) // self.lanes)[:size]


def aligned(size, dtype):
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)


def widths():
    """Without AVX-512, its sixteen lanes run as generic vectors."""
    isas = runnable_isas(this_machine())
    native = [(isa, FILE.isas[isa].lanes) for isa in isas]
    return native if "avx512" in isas else [*native, (isas[0], 16)]


@pytest.fixture(scope="module", params=widths(), ids=lambda width: label(*width))
def unit(request):
    with np.errstate(all="ignore"):
        yield Unit(*request.param)


@cache
def fenced_page():
    """Touching a byte on either side of it is a crash."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for fence in pages[::2]:
        assert ctypes.CDLL(None).mprotect(fence.ctypes, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[1]


@cache
def pattern(dtype):
    return (np.arange(mmap.PAGESIZE // dtype.bytes) % 101 - 50).astype(dtype.numpy)


def placements(dtype, stride, lanes):
    """The page, lane 0's address, and the lanes' positions, with them against either fence."""
    page, offsets = fenced_page().view(dtype.numpy), stride * lanes
    for start in (-offsets.min(), len(page) - 1 - offsets.max()) if len(lanes) else (-100,):
        page[:] = pattern(dtype)
        yield page, page.ctypes.data + int(start) * page.itemsize, start + offsets


def every_count(unit, dtype):
    constants = {"1": 1, "most": unit.lanes - 1, "all": unit.lanes}
    yield from (("n", count) for count in range(-1, unit.lanes + 2))
    yield from ((key, constants[key]) for key in counts(dtype) if key in constants)


@cache
def sample():
    """Every binade alike, and more where the functions bend."""
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    dense = [random.uniform(-reach, reach, 15_000) for reach in (2, 10, 105)]
    return np.concatenate([SPECIAL, anywhere, *dense], dtype=np.float32)


@cache
def exact(name):
    function = {"erf": np.vectorize(math.erf), "ratio": np.divide}.get(name) or getattr(np, name)
    return function(*(x.astype(np.float64) for x in operands(name)))


def operands(name):
    if FUNCTIONS[name].arity == 1:
        return [sample()]
    pairs = np.float32(list(itertools.product(SPECIAL[: -len(NANS)], repeat=2))).T
    return [*pairs, pairs[0][::-1]][: FUNCTIONS[name].arity]


@pytest.mark.parametrize("name", [name for name, f in FILE.functions.items() if f.ulps])
def test_a_function_is_within_its_stated_error(unit, name):
    got, wanted = unit.map(name, *operands(name)), exact(name)
    rounded = wanted.astype(np.float32)
    plain = np.isfinite(rounded) & (rounded != 0)
    np.testing.assert_array_equal(got[~plain], rounded[~plain])
    ulp = 2.0 ** (np.frexp(np.maximum(np.abs(wanted), 2**-126))[1] - 24)
    assert (np.abs(got - wanted) / ulp)[plain].max() <= FILE.functions[name].ulps


@pytest.mark.parametrize("name", [name for name, f in ON_FLOATS.items() if not f.ulps])
def test_the_other_functions_are_exact(unit, name):
    given = operands(name)
    np.testing.assert_array_equal(unit.map(name, *given), FUNCTIONS[name].numpy(*given))


def test_exp_of_a_lane_does_not_depend_on_its_neighbours(unit):
    x = np.linspace(-87, 87, 4096, dtype=np.float32)
    masked = np.where(np.arange(len(x)) % 2, x, -np.inf)
    assert unit.map("exp", masked)[1::2].tolist() == unit.map("exp", x)[1::2].tolist()


def test_functions_keep_their_fixed_points_and_bounds(unit):
    assert unit.map("exp", [0, -np.inf, -1e9, -104]).tolist() == [1, 0, 0, 0]
    assert unit.map("log", [1]).tolist() == [0]
    for name, flat in (("tanh", 9.001), ("erf", 3.901)):
        y = unit.map(name, sample())
        assert np.nanmax(np.abs(y)) == 1 and (np.abs(y[np.abs(sample()) > flat]) == 1).all()
        np.testing.assert_array_equal(unit.map(name, -sample()), -y)
    np.testing.assert_array_equal(unit.map("relu", sample()), np.clip(sample(), 0, 6))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_load_touches_only_its_lanes(unit, dtype):
    for stride, (key, count) in itertools.product(STRIDES[dtype], every_count(unit, dtype)):
        lanes = np.arange(min(count, unit.lanes))
        for page, address, at in placements(dtype, stride, lanes):
            got = unit.run(label("load", dtype, stride, key), address=address, stop=count)
            assert got.tolist() == [*np.float32(page[at]), *[0] * (unit.lanes - len(lanes))]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_padded_load_touches_only_its_lanes(unit, dtype):
    ends = (-40, 0, 1, 3, unit.lanes // 2, unit.lanes - 1, unit.lanes, 40)
    for stride, first, stop in itertools.product(STRIDES[dtype], ends, ends):
        lanes, wanted = np.arange(max(first, 0), min(stop, unit.lanes)), np.full(unit.lanes, 9.0)
        for page, address, at in placements(dtype, stride, lanes):
            wanted[lanes] = page[at]
            got = unit.run(label("between", dtype, stride), (), address, first, stop)
            assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_store_changes_only_its_lanes(unit, dtype):
    values = np.arange(unit.lanes, dtype=np.float32) * 7.3 - 14.6
    for stride, (key, count) in itertools.product(STRIDES[dtype], every_count(unit, dtype)):
        lanes = np.arange(min(count, unit.lanes))
        for page, address, at in placements(dtype, stride, lanes):
            wanted = page.copy()
            wanted[at] = values[lanes].astype(dtype.numpy)
            unit.run(label("store", dtype, stride, key), values, address, stop=count)
            assert page.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("misaligned", [0, 1])
@pytest.mark.parametrize("dtype", STREAMED)
def test_streamed_stores_round_as_numpy_does(unit, dtype, misaligned):
    values = sample()[: len(sample()) // 16 * 16]
    out = aligned(len(values) + 1, dtype.numpy)[misaligned:][: len(values)]
    unit.run(f"stream_{dtype}", values, out.ctypes.data, stop=len(values) // unit.lanes)
    np.testing.assert_array_equal(np.float32(out), np.float32(values.astype(dtype.numpy)))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_narrow_float_is_widened_and_narrowed_exactly(unit, dtype):
    stored = np.arange(count := 2**dtype.bits, dtype=f"u{dtype.bytes}").view(dtype.numpy)
    got = unit.run(f"widen_{dtype}", np.zeros(count), stored.ctypes.data, stop=count // unit.lanes)
    np.testing.assert_array_equal(got, np.float32(stored))
    ties = got[:-1] / 2 + got[1:] / 2
    np.testing.assert_array_equal(unit.map(f"to_{dtype}", ties), dtype.round(ties))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_sees_every_lane(unit, name):
    one = np.eye(unit.lanes, dtype=bool)
    rows = np.vstack([np.where(one, odd, np.arange(unit.lanes)) for odd in (99, -99, np.nan)])
    got = unit.map(f"reduce_{name}", rows.ravel())[:: unit.lanes]
    np.testing.assert_array_equal(got, getattr(np, name).reduce(rows, axis=1))


def test_lanes_move_as_stated(unit):
    n, lanes = unit.lanes, list(range(unit.lanes))
    square = np.arange(n * n).reshape(n, n)
    assert unit.run("transpose", square.ravel()).tolist() == square.T.ravel().tolist()
    for by in SHIFTS:
        assert unit.run(f"shift_{by}", lanes).tolist() == [9] * by + lanes[: n - by]
    assert [set(unit.run("lane", lanes, first=lane)) for lane in lanes] == [{i} for i in lanes]
    assert unit.run("masked", first=1, stop=3).tolist() == [-1, 1, 2] + [-1] * (n - 3)
    assert unit.run("fma", np.repeat([3, 5, 7, 2], n))[:n].tolist() == [11] * n


def test_only_what_a_body_uses_is_printed():
    text = prelude("tw_store_f32(p, 1, 3, tw_exp(v));")
    assert "tw_vector tw_exp(" in text and "tw_vector tw_fma(" in text
    assert "tw_erf" not in text and "tw_encode_f16" not in text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")
def test_the_avx512_path_compiles_cleanly_on_any_x86():
    command = [*find_compiler().command, "-O2", *STRICT, *FILE.isas["avx512"].flags]
    assembly = subprocess.check_output(
        [*command, "-S", "-xc", "-", "-o-"], input=source(16), text=True
    )
    assert "vscalefps" in assembly and "vmovntps\t%zmm" in assembly


SHARING = """
void share(int *taken, int threads, int granted, ptrdiff_t trips, ptrdiff_t chunk) {
    tw_queue queues[8] = {0};
#pragma omp parallel num_threads(granted)
    for (tw_turn turn = {0}; tw_take(queues, threads, trips, chunk, &turn);)
        __atomic_fetch_add(taken + turn.trip, 1, __ATOMIC_RELAXED);
}
"""


def test_each_iteration_is_taken_once_even_by_fewer_threads_than_were_asked_for():
    share = ctypes.CDLL(compiled(prelude(SHARING) + SHARING, load_target("cpu"))).share
    share.argtypes = ctypes.c_void_p, *[ctypes.c_int] * 2, *[ctypes.c_ssize_t] * 2
    for threads, trips, chunk in itertools.product((1, 3, 8), (0, 1, 7, 1000), (1, 4)):
        for granted in {1, threads}:
            taken = np.zeros(trips + 8, np.int32)
            share(taken.ctypes.data, threads, granted, trips, chunk)
            assert taken.tolist() == [1] * trips + [0] * 8
