"""What an operator says one element is agrees with its fast evaluation, and with NumPy."""

from dataclasses import dataclass, is_dataclass
from fractions import Fraction

import numpy as np
import pytest

from tilewright.program.builders.movement import coordinates
from tilewright.program.interpreter.operators import applied
from tilewright.program.interpreter.terms import evaluate
from tilewright.program.ir import operators as ops
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Read, unused


@dataclass
class Named:
    name: str
    type: ops.TensorType

    def __call__(self, index):
        return Read(self.name, index)

    def extent(self, axis):
        return Index.of(self.type.shape[axis])

    def binder(self, axis, taken):
        return unused("k", taken)


def assert_element_is_evaluation(operator, arrays):
    operands = [
        Named(f"a{n}", ops.TensorType(DType.I32 if a.dtype.kind == "i" else DType.F32, a.shape))
        for n, a in enumerate(arrays)
    ]
    arrays = [array.astype(np.float64) for array in arrays]
    shape = operator.infer(*(operand.type for operand in operands)).shape
    term = operator.element(coordinates(len(shape)), *operands)
    extents = {f"i{axis}": extent for axis, extent in enumerate(shape)}
    with np.errstate(all="ignore"):
        wanted = applied(operator, *arrays)
    assert wanted.shape == shape
    tensors = {operand.name: array for operand, array in zip(operands, arrays, strict=True)}
    np.testing.assert_allclose(evaluate(term, extents, tensors), wanted, atol=1e-12)


def integers(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def subset(rng, items):
    return tuple(item for item in rng.permutation(list(items)).tolist() if rng.random() < 0.6)


def tensor(rng, shape=None):
    return np.asarray(
        rng.standard_normal(integers(rng, 1, 5, rng.integers(1, 4)) if shape is None else shape)
    )


def reduction(rng):
    return str(rng.choice(ops.REDUCTIONS))


def draw_constant(rng):
    return ops.Constant([Fraction(-7, 3), "pi", "inf"][rng.integers(3)], DType.REAL), []


def draw_iota(rng):
    return ops.Iota(int(rng.integers(1, 9))), []


def draw_cast(rng):
    stored = [dtype for dtype in DType if dtype.is_stored]
    return ops.Cast(stored[rng.integers(len(stored))]), [(9 * tensor(rng)).astype(np.float32)]


def draw_reduce(rng):
    x = tensor(rng)
    return ops.Reduce(reduction(rng), subset(rng, range(x.ndim))), [x]


def draw_contract(rng):
    extents, left, right = integers(rng, 1, 4, 5), subset(rng, range(5)), subset(rng, range(5))
    arrays = [tensor(rng, [extents[label] for label in labels]) for labels in (left, right)]
    return ops.Contract(left, right, subset(rng, {*left, *right})), arrays


def draw_scan(rng):
    x = tensor(rng)
    return ops.Scan(reduction(rng), int(rng.integers(x.ndim))), [x]


def draw_linearscan(rng):
    x = tensor(rng)
    return ops.LinearScan(int(rng.integers(x.ndim))), [x, tensor(rng, x.shape)]


def draw_view(rng):
    shape, rank = integers(rng, 1, 4, 2), rng.integers(3)
    steps = tuple(integers(rng, -2, 3, 2) for _ in range(rank))
    return ops.View(shape, integers(rng, 8, 10, rank), steps), [tensor(rng, [18] * rank)]


def draw_reshape(rng):
    def shape():
        groups = np.array_split(rng.permutation([1, 2, 2, 3, 5]), rng.integers(1, 5))
        return tuple(int(group.prod()) for group in groups)

    return ops.Reshape(shape()), [tensor(rng, shape())]


def draw_pad(rng):
    x = tensor(rng)
    return ops.Pad(tuple(integers(rng, 0, 3, 2) for _ in x.shape)), [x, tensor(rng, ())]


def draw_concatenate(rng):
    axis, lengths = int(rng.integers(2)), integers(rng, 1, 4, rng.integers(1, 6))
    return ops.Concatenate(axis), [tensor(rng, (2, n) if axis else (n, 2)) for n in lengths]


def draw_gather(rng):
    x = tensor(rng)
    axis = int(rng.integers(x.ndim))
    picks = rng.integers(-x.shape[axis], x.shape[axis], integers(rng, 1, 4, rng.integers(3)))
    return ops.Gather(axis), [x, np.asarray(picks)]


def draw_scatter(rng):
    gather, (x, picks) = draw_gather(rng)
    values = rng.standard_normal(np.shape(applied(gather, x, picks)))
    scatter = ops.Scatter(gather.axis, 1, str(rng.choice(["add", "replace"])))
    return scatter, [x, values, np.asarray(picks % x.shape[gather.axis])]


def draw_overwrite(rng):
    old = tensor(rng)
    return ops.Overwrite(), [old, rng.standard_normal(old.shape)]


KINDS = [kind for kind in vars(ops).values() if isinstance(kind, type) and is_dataclass(kind)]
DRAWN = [kind.__name__ for kind in KINDS if kind not in (ops.Input, ops.Map)]


@pytest.mark.parametrize("kind", DRAWN)
def test_element_equals_evaluation(kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        assert_element_is_evaluation(*globals()[f"draw_{kind.lower()}"](rng))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_definition_equals_its_numpy_form(name):
    values = [-2.5, -1.0, 0.0, 0.3, 1.0, 2.0]
    assert_element_is_evaluation(ops.Map(name), np.meshgrid(*[values] * FUNCTIONS[name].arity))
