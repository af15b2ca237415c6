"""Reductions, running sums and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import elementwise, mean, reduce
from tilewright.program.builders.movement import (
    Run,
    axes_of,
    axis_of,
    expand,
    flip,
    iota,
    padded,
    reshape,
    select,
    squeeze,
)
from tilewright.program.builders.sorting import top_k
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import Declined, Known
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Scan


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    top = nn.kept("maximum", x, axes)
    top = f.where(elementwise("isinf", top), 0, top)
    return f.add(f.log(reduce("add", f.exp(f.subtract(x, top)), axes)), squeeze(top, axes))


_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "ReduceSum": lambda x, axes: reduce("add", x, axes),
    "ReduceMax": lambda x, axes: reduce("maximum", x, axes),
    "ReduceMin": lambda x, axes: reduce("minimum", x, axes),
    "ReduceMean": lambda x, axes: (
        mean(x, axes)
        if x.dtype.is_float
        else f.divide(reduce("add", x, axes), math.prod(x.shape[axis] for axis in axes))
    ),
    "ReduceL1": lambda x, axes: reduce("add", f.absolute(x), axes),
    "ReduceL2": lambda x, axes: f.sqrt(reduce("add", f.square(x), axes)),
    "ReduceSumSquare": lambda x, axes: reduce("add", f.square(x), axes),
    "ReduceLogSum": lambda x, axes: f.log(reduce("add", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduced_axes(call: Call) -> tuple[int, ...]:
    rank = len(call.shape())
    otherwise = () if call.attribute("noop_with_empty_axes", 0) else range(rank)
    return axes_of(call.setting("axes", 1, None) or otherwise, rank)


@reads(*_REDUCTIONS)
def _reduction(call: Call) -> Node:
    axes = _reduced_axes(call)
    result = _REDUCTIONS[call.op_type](nn.widened(call.tensor()), axes)
    return expand(result, axes) if call.attribute("keepdims", 1) else result


@reads("ReduceProd")
def _product(call: Call) -> Known:
    value, keep = call.value(0), bool(call.attribute("keepdims", 1))
    if not isinstance(value, Known) or value.array.size > call.limits.steps:
        raise Declined("no primitive multiplies along an axis")
    return Known(
        np.asarray(value.array.prod(_reduced_axes(call), value.array.dtype, keepdims=keep))
    )


@reads("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Node:
    axis, function = call.axis(0), "maximum" if call.op_type == "ArgMax" else "minimum"
    last = call.attribute("select_last_index", 0)
    place = nn.place_of_extreme(function, call.tensor(), axis, last)
    return expand(place, [axis]) if call.attribute("keepdims", 1) else place


@reads("CumSum")
def _cumulative_sum(call: Call) -> Node:
    x, backward = call.tensor(), call.attribute("reverse", 0)
    axis = axis_of(call.ints(1)[0], len(x.shape))
    sums = Node(Scan("add", axis), (flip(x, axis) if backward else x,))
    if call.attribute("exclusive", 0):
        shifted = padded(sums, [(int(a == axis), 0) for a in range(len(x.shape))])
        sums = select(shifted, axis, Run(0, x.shape[axis]))
    return flip(sums, axis) if backward else sums


def _softmax_axes(call: Call) -> list[int]:
    """Before opset 13 the axis is the first of those that are flattened into one."""
    if call.opset >= 13:
        return [call.axis(-1)]
    first, *rest = range(call.axis(1 if len(call.shape()) > 1 else 0), len(call.shape()))
    return [axis for axis in (first, *rest) if call.shape()[axis] != 1] or [first]


@reads("Softmax")
def _softmax(call: Call) -> Node:
    return nn.softmax(call.tensor(), _softmax_axes(call))


@reads("LogSoftmax")
def _log_softmax(call: Call) -> Node:
    return nn.log_softmax(nn.widened(call.tensor()), _softmax_axes(call))


@reads("Hardmax")
def _hardmax(call: Call) -> Node:
    shape, axes = call.shape(), _softmax_axes(call)
    axis, flat = axes[0], call.shape()
    if len(axes) > 1:
        flat = (*shape[:axis], math.prod(shape[axis:]))
    x = call.weights.node(call.reshaped(call.value(0), flat))
    first = expand(nn.place_of_extreme("maximum", x, axis), [axis])
    return reshape(elementwise("equal", iota(flat, axis), first), shape)


@reads("TopK")
def _top_k(call: Call) -> list[Node]:
    call.consulted.add("sorted")
    count = call.ints(1)[0] if call.has(1) else call.attribute("k")
    x = call.weights.stored(call.value(0))
    return [*top_k(x, count, call.axis(-1), call.attribute("largest", 1))]
