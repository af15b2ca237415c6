"""Convolutions and pooling: ONNX's attributes, for the builders of `program.convolution`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import elementwise, power, reduce
from tilewright.program.builders.contractions import Factor
from tilewright.program.builders.convolution.deformable import deformed
from tilewright.program.builders.convolution.filtering import CHANNELS_FIRST, convolved, filter_axes
from tilewright.program.builders.convolution.sliding import (
    Slide,
    fitted,
    least_integer,
    pooled,
    same_padding,
    windows,
)
from tilewright.program.builders.convolution.transposing import transposed
from tilewright.program.builders.movement import constant, expand, iota, mismatch, permute, reshape
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import Declined, Dense, Known, is_float
from tilewright.program.ir.graph import Node

_SIZES = "Check the sizes given for the model's inputs."


def _steps(call: Call, name: str) -> list[int]:
    steps: list[int] = call.attribute(name, None) or [1] * (len(call.shape()) - 2)
    if min(steps) < 1:
        raise ValueError(f"`{name}` is {steps}")
    return steps


def _pads(call: Call) -> tuple[str, list[tuple[int, int]]]:
    rank = len(call.shape()) - 2
    mode = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"
    pads = call.attribute("pads", None)
    pads = pads if pads and mode == "NOTSET" else [0] * 2 * rank
    return mode, list(zip(pads[:rank], pads[rank:], strict=True))


def _same_padding(
    call: Call, upper: bool, extent: int, taps: int, stride: int, dilation: int
) -> tuple[int, int]:
    """Windows may leave elements over. ONNX Runtime then crops a pool's input on both sides."""
    spare = (extent - 1) % stride - (taps - 1) * dilation
    if spare > 0 and call.op_type.endswith("Pool"):
        skipped = (spare if upper else spare - 1) // 2
        return -skipped, skipped - spare
    less, more = same_padding(extent, taps, stride, dilation)
    return (less, more) if upper else (more, less)


def _slides(call: Call, kernel: Sequence[int]) -> list[Slide]:
    (mode, pads), ceil, slides = _pads(call), call.attribute("ceil_mode", 0), []
    settings = call.shape()[2:], kernel, _steps(call, "strides"), _steps(call, "dilations"), pads
    for extent, taps, stride, dilation, padding in zip(*settings, strict=True):
        if mode.startswith("SAME"):
            padding = _same_padding(call, mode == "SAME_UPPER", extent, taps, stride, dilation)
        slides.append(fitted(extent, taps, stride, dilation, padding, ceil))
    return slides


def _biased(call: Call, result: Node, position: int = 2) -> Node:
    return CHANNELS_FIRST.biased(result, call.weight(position) if call.has(position) else None)


@reads("Conv")
def _convolution(call: Call) -> Node:
    return _biased(call, convolution(call, call.tensor(), call.value(1)))


def convolution(call: Call, x: Node, filter_: Dense) -> Node:
    """With the node's attributes. `x` has the shape of its first input."""
    call.consulted.add("kernel_shape")
    channels, (filters, depth, *kernel) = call.shape(0)[1], filter_.shape
    groups, slides = call.attribute("group", 1), _slides(call, kernel)
    if channels != depth * groups:
        raise mismatch(f"the input has {channels} channels, not {depth * groups}", _SIZES)
    axes = filter_axes(filters, channels, groups, slides)
    weight = call.weights.node(call.reshaped(filter_, tuple(axes.values())), learned=True)
    return convolved(x, Factor(weight, tuple(axes)), filters, groups, slides)


def _kept_ranges(call: Call, spans: Sequence[int], strides: Sequence[int]) -> list[range]:
    """The part of a transposed convolution's full result that is its output, along each axis."""
    (mode, pads), extents, rank = _pads(call), call.shape()[2:], len(spans)
    extra, asked = call.attribute("output_padding", [0] * rank), call.attribute("output_shape", [])
    if not asked and mode.startswith("SAME"):
        asked = [extent * stride for extent, stride in zip(extents, strides, strict=True)]
    ranges = []
    for axis, (before, after) in enumerate(pads):
        full = (extents[axis] - 1) * strides[axis] + spans[axis] + extra[axis]
        if asked:
            cut = max(full - asked[axis - rank], 0)
            before = cut // 2 if mode == "SAME_UPPER" else cut - cut // 2
            after = full - before - asked[axis - rank]
        ranges.append(range(before, full - after))
    return ranges


@reads("ConvTranspose")
def _transposed_convolution(call: Call) -> Node:
    call.consulted.add("kernel_shape")
    groups, weight = call.attribute("group", 1), call.weight(1)
    strides, dilations = _steps(call, "strides"), _steps(call, "dilations")
    spans = [(taps - 1) * d + 1 for taps, d in zip(weight.shape[2:], dilations, strict=True)]
    kept = _kept_ranges(call, spans, strides)
    return _biased(call, transposed(call.tensor(), weight, groups, strides, dilations, kept))


@reads("DeformConv")
def _deformable_convolution(call: Call) -> Node:
    call.consulted |= {"kernel_shape", "offset_group"}  # the shapes say both
    weight, mask = call.weight(1), call.tensor(4) if call.has(4) else None
    groups, slides = call.attribute("group", 1), _slides(call, weight.shape[2:])
    return _biased(call, deformed(call.tensor(), call.tensor(2), weight, mask, groups, slides), 3)


def _places_of(maxima: Node, x: Node, slides: Sequence[Slide], column_major: bool) -> Node:
    """The flat position in `x` of each window's first maximum."""
    rank, size = len(x.shape), x.type.size
    order = [0, 1, *range(2, rank)[:: -1 if column_major else 1]]
    flat = permute(reshape(iota((size,), 0), tuple(x.shape[axis] for axis in order)), order)
    values = windows(x, slides)
    taps = range(rank, len(values.shape))
    hit = elementwise("equal", values, expand(maxima, taps))
    return reduce("minimum", f.where(hit, windows(flat, slides, size), size), taps)


@reads("MaxPool")
def _max_pool(call: Call) -> list[Node]:
    x, slides = call.tensor(), _slides(call, call.attribute("kernel_shape"))
    fill = f.LOWEST if is_float(call.dtype()) else least_integer(call.dtype())
    maxima, column_major = pooled("maximum", x, slides, fill), call.attribute("storage_order", 0)
    return [maxima, _places_of(maxima, x, slides, column_major)] if call.wants(1) else [maxima]


@reads("AveragePool")
def _average_pool(call: Call) -> Node:
    slides = _slides(call, call.attribute("kernel_shape"))
    margins = call.attribute("count_include_pad", 0)
    if margins and any(s.dilation > 1 and s.padding[1] > s.after for s in slides):
        cause = "runtimes disagree on `count_include_pad` with `ceil_mode` and `dilations`"
        raise Declined(cause)
    counts = [
        s.taps_within(-s.before, s.extent + s.after) if margins else s.taps_within(0, s.extent)
        for s in slides
    ]
    sums = pooled("add", nn.widened(call.tensor()), slides)
    if all(count.min() == count.max() for count in counts):
        return f.divide(sums, math.prod(int(count[0]) for count in counts))
    sizes = np.maximum(functools.reduce(np.multiply.outer, counts), 1).astype(call.dtype())
    return f.divide(sums, call.weights.node(Known(sizes), learned=True))


@reads("LpPool", "GlobalLpPool")
def _lp_pool(call: Call) -> Node:
    p = constant(call.attribute("p", 2))
    terms = power(f.absolute(nn.widened(call.tensor())), p)
    if call.op_type == "LpPool":
        sums = pooled("add", terms, _slides(call, call.attribute("kernel_shape")))
    else:
        sums = nn.kept("add", terms, range(2, len(terms.shape)))
    return power(sums, elementwise("reciprocal", p))


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Node:
    function = "mean" if call.op_type == "GlobalAveragePool" else "maximum"
    return nn.kept(function, call.tensor(), range(2, len(call.shape())))
