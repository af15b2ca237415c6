"""Estimates how far rounding may move each element of a program's results, on given inputs.

An error goes through the graph beside each value. It grows where terms cancel, is a whole step
where a comparison could go either way, and is infinite where the value is undefined or nearly so.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tilewright.program.analysis.jumps import TRANSCENDENTAL, function_of, rounds_nothing
from tilewright.program.interpreter.graph import accurately, evaluated, propagated
from tilewright.program.ir.dtypes import Array, DType, compact
from tilewright.program.ir.functions import MARKED_AS, Fact, having
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import terms_summed
from tilewright.program.ir.operators import (
    Cast,
    Constant,
    Contract,
    Gather,
    LinearScan,
    Map,
    Reduce,
    Scan,
    Scatter,
)

_EPSILON = DType.F32.epsilon
_ULPS = 8  # of one operation, in the kernel and the reference together
_OVERFLOWED = np.float32(DType.F32.largest / 2)  # as an error: the value is at least this large
_NEVER_TINY, _PERIODIC = having(Fact.NO_UNDERFLOW), having(Fact.PERIODIC)
_WHOLE = 2**24  # float32 holds every integer up to this


class Bounded(NamedTuple):
    middle: Array
    error: Array

    @property
    def is_exact(self) -> bool:
        return not compact(self.error).any()


def bounded_results(graph: Graph, inputs: Sequence[Array]) -> list[Bounded]:
    """Each result in float32, and the most by which a right kernel should be off. It takes several
    times as long as interpreting the graph."""
    marked = {node.operands[0] for node in graph.nodes if function_of(node) in MARKED_AS}
    given = (_exact(np.asarray(array, np.float32)) for array in inputs)
    return propagated(graph, given, lambda n, values: _value(n, values, graph.storage, n in marked))


def _working(node: Node) -> DType:
    return DType.F64 if node.dtype is DType.F64 else DType.F32


def _exact(middle: Array) -> Bounded:
    return Bounded(middle, np.broadcast_to(np.float32(0), middle.shape))


def _value(node: Node, operands: Sequence[Bounded], storage: DType, marked: bool) -> Bounded:
    middle = np.asarray(accurately(node, [o.middle for o in operands]), _working(node).numpy)
    if isinstance(node.operator, Constant):  # the reference and the kernel round it alike
        return _exact(middle)
    exact = all(operand.is_exact for operand in operands)
    if isinstance(node.operator, Scatter) and node.operator.function == "add":
        return Bounded(middle, _moved(node, operands) + _scattering(node, operands, storage))
    if not isinstance(node.operator, Map | Cast | Reduce | Contract | Scan):
        return _exact(middle) if exact else Bounded(middle, _moved(node, operands))
    if exact and _is_reproduced(node, middle, storage, marked):
        return _exact(middle)
    error = _carried(node, operands, middle) + _rounding(node, operands, middle, storage)
    undefined = np.isnan(middle) | np.isnan(error)
    if np.isinf(middle).any():
        error = np.where(np.isinf(middle) & _overflows(node, operands), _OVERFLOWED, error)
    if function_of(node) == "divide":  # a chip has only reciprocals, and a denormal has none
        undefined |= np.abs(operands[1].middle) < DType.F32.smallest
    return Bounded(middle, np.where(undefined, np.inf, error).astype(np.float32))


def _is_reproduced(node: Node, middle: Array, storage: DType, marked: bool) -> bool:
    """Whether a right kernel gets the same bits from the same operands."""
    function = function_of(node)
    if function in MARKED_AS or (marked and function and function not in TRANSCENDENTAL):
        return True
    selects = node.dtype.is_float and rounds_nothing(node)
    return selects and np.array_equal(storage.round(compact(middle)), compact(middle), True)


def _overflows(node: Node, operands: Sequence[Bounded]) -> Array | bool:
    """Where an infinite result is not simply a mask's."""
    if not isinstance(node.operator, Map | Cast):
        return not any(np.isinf(compact(operand.middle)).any() for operand in operands)
    return np.asarray(reduce(np.logical_and, (np.isfinite(o.middle) for o in operands)))


def _moved(node: Node, operands: Sequence[Bounded]) -> Array:
    if isinstance(node.operator, Gather | Scatter):
        *values, picks = operands
        error = evaluated(node, [*(value.error for value in values), picks.middle])
        if isinstance(node.operator, Scatter):
            return error if picks.is_exact else np.full_like(error, np.inf)
        trailing = len(node.shape) - node.operator.axis - picks.error.ndim
        return np.where(picks.error[(..., *[None] * trailing)] == 0, error, np.inf)
    return evaluated(node, [operand.error for operand in operands])


def _scattering(node: Node, operands: Sequence[Bounded], storage: DType) -> Array:
    """Each addition to a row rounds at most the sum of the sizes that it gets."""
    table, values, picks = (operand.middle for operand in operands)
    sizes = evaluated(node, [np.abs(table), np.abs(values), picks])
    counts = evaluated(node, [np.zeros_like(table), np.ones_like(values), picks])
    return np.asarray(sizes * (counts * _EPSILON + storage.epsilon) * node.dtype.is_float)


def _carried(node: Node, operands: Sequence[Bounded], middle: Array) -> Array | float:
    """What the operands' errors do to the result."""
    if all(operand.is_exact for operand in operands):
        return 0.0
    match node.operator:
        case Contract():
            return _through_product(node, *operands)
        case LinearScan(axis=axis):
            decay, drive = operands
            pushes = drive.error + decay.error * np.abs(np.roll(middle, 1, axis))
            return evaluated(node, [np.abs(decay.middle), pushes])
        case Reduce("add") | Scan("add"):
            return evaluated(node, [operands[0].error])
        case Map(function) if function in _PERIODIC:
            return operands[0].error
        case Map("remainder" | "residue"):
            return _through_remainder(operands[0], operands[1], middle)
        case Map("equal" | "not_equal"):
            gap, reach = (
                np.abs(operands[0].middle - operands[1].middle),
                sum(o.error for o in operands),
            )
            return np.asarray((reach > 0) & ~(gap > reach), np.float32)
    corners = itertools.product(
        *(_ends(value, o.dtype) for value, o in zip(operands, node.operands, strict=True))
    )
    found = (evaluated(node, corner) for corner in corners)
    return reduce(np.maximum, (np.where(f == middle, 0, np.abs(f - middle)) for f in found))


def _ends(value: Bounded, dtype: DType) -> list[Array]:
    """The least and greatest that a value may be, and 0 if it may be, for poles and tests."""
    if value.is_exact:
        return [value.middle]
    unknown = value.error >= _OVERFLOWED
    low = np.where(unknown, -np.inf, value.middle - value.error)
    high = np.where(unknown, np.inf, value.middle + value.error)
    if (beyond := value.error == _OVERFLOWED).any():
        low = np.where(beyond & (value.middle > 0), _OVERFLOWED, low)
        high = np.where(beyond & (value.middle < 0), -_OVERFLOWED, high)
    if dtype is DType.BOOL:
        return [np.maximum(low, 0), np.minimum(high, 1)]
    return [low, high, *([np.clip(0, low, high)] if ((low < 0) & (high > 0)).any() else [])]


def _through_remainder(dividend: Bounded, divisor: Bounded, middle: Array) -> Array:
    """It is a saw: the ends of an interval say nothing about a tooth between them."""
    period = np.abs(divisor.middle)
    slope = dividend.error + (np.abs(dividend.middle) / period + 1) * divisor.error
    within = slope < np.minimum(np.abs(middle), period - np.abs(middle))
    error = np.where(within | (slope == 0), slope, period + divisor.error)
    return np.where(slope < _OVERFLOWED, error, np.inf)


def _through_product(node: Node, left: Bounded, right: Bounded) -> Array | float:
    """The errors along a sum are independent, or have one sign, or their values' signs. To assume
    the worst signs instead would leave nothing to check after two layers."""
    total: Array | float = 0.0
    for order, (one, other) in ((1, (left, right)), (-1, (right, left))):
        if not one.is_exact:
            pairs = [
                (one.error**2, other.middle**2 + other.error**2),
                (one.error, other.middle),
                (np.copysign(one.error, one.middle), other.middle),
            ]
            apart, together, scaled = (np.abs(evaluated(node, pair[::order])) for pair in pairs)
            total = total + 2 * np.sqrt(apart) + together + scaled
    return total


def _rounding(node: Node, operands: Sequence[Bounded], middle: Array, storage: DType) -> Array:
    """What computing and storing the result adds."""
    size = np.where(np.isinf(middle), 0, np.abs(middle))
    if not node.dtype.is_float:
        return np.where(size > _WHOLE, size * _ULPS * _EPSILON, 0)
    if node.dtype is DType.F64:
        error = size * (_ULPS * _EPSILON) + _summing(node, [o.middle for o in operands], size, 0)
        return np.asarray(error * (DType.F64.epsilon / _EPSILON))
    storage = DType.F32 if storage is DType.F64 else storage
    stores = storage.epsilon * node.dtype.is_stored
    error = size * (_ULPS * _EPSILON) + _summing(node, [o.middle for o in operands], size, stores)
    if not node.dtype.is_stored:
        return np.asarray(error)
    underflows = (size > 0) | (not rounds_nothing(node) and function_of(node) not in _NEVER_TINY)
    count = max(terms_summed(node), 1)
    error = error + (size + storage.smallest * count * underflows) * storage.epsilon
    return np.where(size > storage.largest, np.inf, error)


def _summing(node: Node, operands: Sequence[Array], size: Array, stores: float) -> Array | float:
    """Each addition rounds a partial sum, and long sums are added in blocks. A factor
    that is moved through the sum may have each term stored, with an epsilon of `stores`."""
    match node.operator:
        case LinearScan():
            return evaluated(node, [np.abs(operands[0]), size]) * (_ULPS * _EPSILON)
        case Scan("add"):
            return evaluated(node, [size]) * _EPSILON
        case Reduce("add") | Contract():
            count = (node.multiply_adds or operands[0].size) / node.type.size
            spread = np.sqrt(evaluated(node, [np.square(a, dtype=np.float64) for a in operands]))
            spread = np.where(np.isinf(spread), 0, spread)
            adding = (size / 2 + spread * _ULPS) * math.sqrt(count) * _EPSILON
            return np.asarray(adding + spread * stores)
    return 0.0
