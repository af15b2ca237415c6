"""A plan of hand-written kernels runs natively: with packing, host steps, threads and forks."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilewright.api.calling import Callee
from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.kernel import Access, Buffer, Compute, Hints, Kernel, Loop
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, input_node
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.model import Port
from tilewright.program.ir.operators import Gather, TensorType
from tilewright.program.ir.terms import Read
from tilewright.synthesis.plans.plan import Alias, Binding, Launch, OnHost, Plan

ROWS, COLUMNS = SHAPE = 64, 515
MATRIX, PICKS = TensorType(DType.F32, SHAPE), TensorType(DType.I64, (ROWS,))


def flipped_product():
    """`(a * b)[::-1]`, through scratch. It is wrong if its result has an argument's memory."""
    a, b, scratch, y = (Buffer(name, "main", *MATRIX) for name in ("a", "b", "scratch", "y"))
    row, i, extents = Index.of("row"), Index.of("i"), {"i": ZERO + COLUMNS}
    there = ZERO + (ROWS - 1) - row, i
    product = Compute(extents, Access(scratch, (row, i)), Read("a", there), (a,), Hints("i"))
    value = Read("scratch", (row, i)) * Read("b", there)
    copy = Compute(extents, Access(y, (row, i)), value, (scratch, b), Hints("i"))
    return Kernel((a, b), (y,), (scratch, Loop("row", ZERO + ROWS, (product, copy), True)))


def expected(x, picks, w):
    packed = (w * w)[::-1]
    h = (x * packed)[::-1][picks]
    y = ((h * h)[::-1] * packed)[::-1]
    return y.ravel(), y, x


@pytest.fixture(scope="module")
def function():
    table, picks = input_node(0, *MATRIX), input_node(1, *PICKS)
    lookup = Graph((table, picks), (Node(Gather(0), (table, picks)),))
    steps = (
        Launch((2, 2), (3,), "k"),
        Launch((0, 3), (4,), "k"),
        OnHost((4, 1), (5,), lookup, "lookup"),
        Launch((5, 5), (6,), "k"),
        Launch((6, 3), (7,), "k"),
        Alias((7,), (8,)),
    )
    tensors = (MATRIX, PICKS, *[MATRIX] * 6, TensorType(DType.F32, (MATRIX.size,)))

    def ports(**named):
        return tuple(Binding(Port(n, tensors[t].dtype.numpy_name), t) for n, t in named.items())

    inputs, outputs = ports(x=0, picks=1, w=2), ports(flat=8, y=7, same=0)
    plan = Plan("f", tensors, inputs, outputs, {}, steps, {"k": flipped_product()})
    return Callee(plan, load_target("cpu", 2), "f", as_tuple=True)


def arguments(seed=0):
    random = np.random.default_rng(seed)
    x, w = random.standard_normal((2, *SHAPE), np.float32)
    return x, random.integers(-ROWS, ROWS, ROWS), w


def same(found, wanted):
    return all(np.array_equal(a, b) for a, b in zip(found, wanted, strict=True))


def test_results_are_fresh_and_aligned(function):
    first, second = function(*arguments(1)), function(*arguments(2))
    assert same(first, expected(*arguments(1))) and same(second, expected(*arguments(2)))
    assert not any(result.ctypes.data % 64 for result in first)
    assert not np.shares_memory(first[0], first[1])


def test_any_layout_and_dtype_is_taken(function):
    x, picks, w = arguments()
    odd = np.frombuffer(b"." + w.tobytes(), np.float32, offset=1).reshape(SHAPE)
    for other in (np.asfortranarray(x), x.astype(">f4"), x.astype(float), x[::-1].copy()[::-1]):
        assert same(function(other, picks.tolist(), w=odd), expected(x, picks, w))
    assert same(function(np.broadcast_to(x[0], SHAPE), picks, w)[2:], [np.tile(x[0], (ROWS, 1))])


def test_bad_arguments_are_refused_and_spoil_nothing(function):
    x, picks, w = arguments()
    with pytest.raises(InputError, match=r"x has shape \[63, 515\]"):
        function(x[1:], picks, w)
    with pytest.raises(InputError, match="lookup"):
        function(x, picks + 1000, w)
    assert same(function(x, picks, w), expected(x, picks, w))


def test_a_bound_weight_is_a_copy_and_a_passed_one_is_not(function):
    x, picks, w = arguments()
    bound, before = function.bound({"w": w}), expected(x, picks, w)
    function(x, picks, w)
    w *= 2
    assert same(bound(x, picks), before) and same(function(x, picks, w), expected(x, picks, w))
    assert len(bound._plan.setup) == 1


def test_out_is_filled_unless_it_overlaps_or_does_not_fit(function):
    x, picks, w = arguments()
    flat, y, z = out = [np.empty_like(a, order="C") for a in expected(x, picks, w)]
    assert function(x, picks, w, out=out)[1] is y and same(out, expected(x, picks, w))
    for bad in ([flat, x, z], [y.ravel(), y, z], [flat, y], [flat, y.T.copy().T, z], [flat, 1, z]):
        with pytest.raises(InputError, match="`out`"):
            function(x, picks, w, out=bad)


def test_threads_do_not_share_scratch(function):
    def is_right(seed):
        given = arguments(seed)
        return all(same(function(*given), expected(*given)) for _ in range(5))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_call_it_too(function):
    def check():
        assert same(function(*arguments()), expected(*arguments()))

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    check()
