"""Each operator on whole arrays, by NumPy. The tests hold this against what its elements mean."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.functions import FUNCTIONS, SYMBOLS
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Constant,
    Contract,
    Gather,
    Iota,
    LinearScan,
    Map,
    Operator,
    Overwrite,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    View,
)


class HostOperator(Operator):
    """One outside the closed set, which no kernel computes."""

    @abstractmethod
    def evaluate(self, *operands: Array) -> Array: ...


def applied(operator: Operator, *operands: Array) -> Array:
    match operator:
        case Map(function):
            return FUNCTIONS[function].numpy(*operands)
        case View():
            return _viewed(operator, *operands)
        case Constant(value):
            return np.asarray(SYMBOLS[value] if isinstance(value, str) else float(value))
        case Iota(extent):
            return np.arange(extent, dtype=np.float64)
        case Cast(dtype):
            return dtype.round(operands[0])
        case Reshape(shape):
            return operands[0].reshape(shape)
        case Pad(widths):
            return np.pad(operands[0], widths, constant_values=operands[1])
        case Concatenate(axis):
            return np.concatenate(operands, axis=axis)
        case Gather():
            return _gathered(operator, operands[0], operands[1].astype(np.int64))
        case Scatter():
            return _scattered(operator, operands[0], operands[1], operands[2].astype(np.int64))
        case Overwrite():
            return operands[1]
        case Reduce(function, axes):
            return np.asarray(getattr(np, function).reduce(operands[0], axis=axes))
        case Contract(left, right, result):
            a, b = operands
            return np.asarray(np.einsum(a, list(left), b, list(right), list(result), optimize=True))
        case LinearScan(axis=axis):
            return linear_states(operands[0], operands[1], axis)
        case Scan(function, axis):
            return np.asarray(getattr(np, function).accumulate(operands[0], axis=axis))
        case HostOperator():
            return operator.evaluate(*operands)
    raise TypeError("an input has the value that its caller gives it")


def _viewed(view: View, array: Array) -> Array:
    from_starts: Any = *(slice(start, None) for start in view.starts), ...
    strides = [
        sum(row[axis] * stride for row, stride in zip(view.steps, array.strides, strict=True))
        for axis in range(len(view.shape))
    ]
    return np.lib.stride_tricks.as_strided(array[from_starts], view.shape, strides, writeable=False)


def _gathered(gather: Gather, table: Array, picks: Array) -> Array:
    shape, picked = table.shape, gather.picked
    rows = table.reshape(*shape[: picked.start], -1, *shape[picked.stop :])
    if gather.span > 1 and picks.max() >= rows.shape[gather.axis + gather.batch]:
        raise IndexError(f"an index is out of bounds for axes of sizes {list(shape[picked])}")
    if not gather.batch:
        return np.asarray(np.take(rows, picks, axis=gather.axis))
    at: Any = (
        *[slice(None)] * gather.axis,
        *np.indices(picks.shape, sparse=True)[: gather.batch],
        picks,
    )
    return np.asarray(rows[at])


def _scattered(scatter: Scatter, table: Array, values: Array, picks: Array) -> Array:
    before, rows = math.prod(table.shape[: scatter.axis]), math.prod(table.shape[scatter.picked])
    if (strays := picks[(picks < 0) | (picks >= rows)]).size:
        raise IndexError(f"{strays.size} of the indices are out of bounds for {rows} rows")
    result = np.array(table, order="C").reshape(before, rows, -1)
    slices = values.reshape(before, picks.size, -1)
    if scatter.function == "replace":
        result[:, picks.ravel()] = slices
        return result.reshape(table.shape)
    # `np.add.at` is many times faster with one flat index than with whole slices.
    targets = np.arange(result[0].size).reshape(rows, -1)[picks.ravel()].ravel()
    for sums, terms in zip(result, slices, strict=True):
        np.add.at(sums.reshape(-1), targets, terms.ravel())
    return result.reshape(table.shape)


def linear_states(decay: Array, drive: Array, axis: int, initial: Array | None = None) -> Array:
    """Every `state[t] = decay[t] * state[t - 1] + drive[t]`, a step at a time as a chip takes them.

    The arrays broadcast together. `initial` is 0, or has one element along the axis."""
    arrays = np.broadcast_arrays(
        decay, drive, np.zeros((), drive.dtype) if initial is None else initial
    )
    decay, drive, start = (np.moveaxis(array, axis, 0) for array in arrays)
    states = drive.astype(np.result_type(*arrays), order="C")
    for at in range(len(states)):
        states[at] += decay[at] * (states[at - 1] if at else start[0])
    return np.moveaxis(states, 0, axis)
