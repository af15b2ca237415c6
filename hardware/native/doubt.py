"""Estimates how far rounding may move each element of a program's results, on given inputs.

An error goes through the graph beside each value. It grows where terms cancel, is a whole step
where a comparison could go either way, and is infinite where the value is undefined or nearly so.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tilewright.program.dtypes import Array, DType, compact
from tilewright.program.graph import Graph, Node
from tilewright.program.interpreter import evaluated
from tilewright.program.operators import (
    Cast,
    Constant,
    Contract,
    Gather,
    LinearScan,
    Map,
    Reduce,
    Scan,
)

_EPSILON = DType.F32.epsilon
_ULPS = 8  # of one operation, in the kernel and the reference together
_WHOLE = 2**24  # float32 holds every integer up to this


class _Value(NamedTuple):
    middle: Array
    error: Array

    @property
    def is_exact(self) -> bool:
        return not compact(self.error).any()


def doubts(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """For each result, the most by which a right kernel should be off. It takes several times as
    long as interpreting the graph."""
    values = {
        node: _exact(np.asarray(array, np.float32))
        for node, array in zip(graph.inputs, inputs, strict=True)
    }
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes[len(graph.inputs) :]:
            values[node] = _value(node, [values[o] for o in node.operands], graph.storage)
            for operand in node.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[output].error for output in graph.outputs]


def _exact(middle: Array) -> _Value:
    return _Value(middle, np.broadcast_to(np.float32(0), middle.shape))


def _value(node: Node, operands: Sequence[_Value], storage: DType) -> _Value:
    middle = np.asarray(evaluated(node, [o.middle for o in operands]), np.float32)
    if isinstance(node.operator, Constant):  # the reference and the kernel round it alike
        return _exact(middle)
    if not isinstance(node.operator, Map | Cast | Reduce | Contract | Scan):
        exact = all(operand.is_exact for operand in operands)
        return _exact(middle) if exact else _Value(middle, _moved(node, operands))
    error = _carried(node, operands, middle) + _rounding(node, operands, middle, storage)
    undefined = np.isnan(middle) | np.isnan(error)
    return _Value(middle, np.where(undefined, np.inf, error).astype(np.float32))


def _moved(node: Node, operands: Sequence[_Value]) -> Array:
    if isinstance(node.operator, Gather):
        table, picks = operands
        error = evaluated(node, [table.error, picks.middle])
        return error if picks.is_exact else np.full_like(error, np.inf)
    return evaluated(node, [operand.error for operand in operands])


def _carried(node: Node, operands: Sequence[_Value], middle: Array) -> Array | float:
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
        case Map("sin" | "cos"):
            return operands[0].error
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


def _ends(value: _Value, dtype: DType) -> list[Array]:
    """The least and greatest that a value may be, and 0 if it may be, for poles and tests."""
    if value.is_exact:
        return [value.middle]
    unknown = np.isinf(value.error)
    low = np.where(unknown, -np.inf, value.middle - value.error)
    high = np.where(unknown, np.inf, value.middle + value.error)
    if dtype is DType.BOOL:
        return [np.maximum(low, 0), np.minimum(high, 1)]
    return [low, high, *([np.clip(0, low, high)] if ((low < 0) & (high > 0)).any() else [])]


def _through_product(node: Node, left: _Value, right: _Value) -> Array | float:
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


def _rounding(node: Node, operands: Sequence[_Value], middle: Array, storage: DType) -> Array:
    """What computing and storing the result adds."""
    size = np.where(np.isinf(middle), 0, np.abs(middle))
    if not node.dtype.is_float:
        return np.where(size > _WHOLE, size * _ULPS * _EPSILON, 0)
    error = size * (_ULPS * _EPSILON) + _summing(node, [o.middle for o in operands], size)
    if not node.dtype.is_stored:
        return np.asarray(error)
    error = error + (size + storage.smallest * (size > 0)) * storage.epsilon
    return np.where(size > storage.largest, np.inf, error)


def _summing(node: Node, operands: Sequence[Array], size: Array) -> Array | float:
    """Each addition rounds a partial sum. Equal terms make all of them round the same way."""
    match node.operator:
        case LinearScan():
            return evaluated(node, [np.abs(operands[0]), size]) * (_ULPS * _EPSILON)
        case Scan("add"):
            return evaluated(node, [size]) * _EPSILON
        case Reduce("add") | Contract():
            count = (node.multiply_adds or operands[0].size) / node.type.size
            spread = np.sqrt(evaluated(node, [np.square(a, dtype=np.float64) for a in operands]))
            spread = np.where(np.isinf(spread), 0, spread)
            return np.asarray((size * count / 2 + spread * _ULPS * math.sqrt(count)) * _EPSILON)
    return 0.0
