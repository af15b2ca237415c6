"""Convolutions and pooling: padding, a view of windows, and a contraction or a reduction."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.program.arithmetic import elementwise, power, reduce
from tilewright.program.arrange import (
    expand,
    flip,
    iota,
    mismatch,
    permute,
    reshape,
    select,
    with_extent,
)
from tilewright.program.build import constant, coordinates, view
from tilewright.program.dtypes import Array
from tilewright.program.graph import Node
from tilewright.program.onnx import formulas as f
from tilewright.program.onnx.call import Call, reads
from tilewright.program.onnx.values import Declined, Known, is_float
from tilewright.program.products import Factor, product

_SIZES = "Check the sizes given for the model's inputs."
_BATCH, _GROUP, _CHANNEL, _FILTER = range(-4, 0)
_PLACE, _TAP, _PHASE = 0, 100, 200  # the first of a run of labels, one for each spatial axis


class Slide(NamedTuple):
    """How windows move along one axis. `before` and `after` are the padding that was asked for."""

    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    places: int

    @property
    def padding(self) -> tuple[int, int]:
        """The padding that some window reads."""
        reach = (self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return self.before, max(reach - self.before - self.extent, 0)

    def taps_within(self, low: int, high: int) -> Array:
        """For each window, how many of its taps fall between these positions of the input."""
        first = np.arange(self.places) * self.stride - self.before
        skipped = np.maximum(-((first - low) // self.dilation), 0)
        return np.asarray(np.minimum((high - 1 - first) // self.dilation + 1, self.taps) - skipped)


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


def _slides(call: Call, kernel: Sequence[int]) -> list[Slide]:
    (mode, pads), slides = _pads(call), []
    ceil = call.attribute("ceil_mode", 0) and mode == "NOTSET"
    settings = call.shape()[2:], kernel, _steps(call, "strides"), _steps(call, "dilations"), pads
    for extent, taps, stride, dilation, (before, after) in zip(*settings, strict=True):
        span = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            needed = max((-(-extent // stride) - 1) * stride + span - extent, 0)
            before = needed // 2 if mode == "SAME_UPPER" else needed - needed // 2
            after = needed - before
        count = (extent + before + after - span + (stride - 1 if ceil else 0)) // stride + 1
        if ceil and (count - 1) * stride >= extent + before:
            count -= 1
        if count < 1 or taps < 1:
            raise mismatch(f"a window of {span} does not fit an axis of {extent}", _SIZES)
        slides.append(Slide(extent, taps, stride, dilation, before, after, count))
    return slides


def _windows(x: Node, slides: Sequence[Slide], fill: Node | int = 0) -> Node:
    """The leading axes, each window's place, and its taps along the axes that have several."""
    lead = len(x.shape) - len(slides)
    x = f.padded(x, [(0, 0)] * lead + [slide.padding for slide in slides], fill)
    taps = [slide.taps for slide in slides if slide.taps > 1]
    shape = (*x.shape[:lead], *(slide.places for slide in slides), *taps)
    at = coordinates(len(shape))
    within = iter(at[len(x.shape) :])
    places = [
        i * slide.stride + (next(within) * slide.dilation if slide.taps > 1 else 0)
        for i, slide in zip(at[lead:], slides, strict=False)
    ]
    return view(x, shape, [*at[:lead], *places])


def _grouped(groups: int, label: int, extent: int) -> dict[int, int]:
    """The labelled axes that channels are split into. A depthwise group has no axis inside it."""
    if groups < 1 or extent % groups:
        raise mismatch(f"{extent} channels do not make {groups} groups", _SIZES)
    if groups == 1:
        return {label: extent}
    return {_GROUP: groups} | ({label: extent // groups} if extent > groups else {})


def _windowed_input(call: Call, groups: int, slides: Sequence[Slide]) -> Factor:
    x = call.tensor()
    channels = _grouped(groups, _CHANNEL, x.shape[1])
    x = reshape(x, with_extent(x.shape, 1, *channels.values()))
    places = range(_PLACE, _PLACE + len(slides))
    return Factor(_windows(x, slides), (_BATCH, *channels, *places, *_taps(slides)))


def _taps(slides: Sequence[Slide]) -> dict[int, int]:
    return {_TAP + axis: slide.taps for axis, slide in enumerate(slides) if slide.taps > 1}


def _biased(call: Call, result: Node) -> Node:
    return f.add(result, f.along(call.weight(2), 1, len(result.shape))) if call.has(2) else result


@reads("Conv")
def _convolution(call: Call) -> Node:
    call.consulted.add("kernel_shape")
    (batch, channels, *_), (filters, depth, *kernel) = call.shape(0), call.shape(1)
    groups, slides = call.attribute("group", 1), _slides(call, kernel)
    if channels != depth * groups:
        raise mismatch(f"the input has {channels} channels, not {depth * groups}", _SIZES)
    outer = _grouped(groups, _FILTER, filters)
    axes = outer | _grouped(groups, _CHANNEL, channels) | _taps(slides)
    weight = call.weights.node(call.reshaped(call.value(1), tuple(axes.values())), learned=True)
    factors = [_windowed_input(call, groups, slides), Factor(weight, tuple(axes))]
    result = product(factors, (_BATCH, *outer, *range(_PLACE, _PLACE + len(slides))))
    return _biased(call, reshape(result, (batch, filters, *(slide.places for slide in slides))))


def _phased(weight: Node, axis: int, stride: int, dilation: int) -> Node:
    """The kernel's axis as two: the taps that reach one output, last first, and its phase."""

    def lengthened(x: Node, along: int, extra: int) -> Node:
        return f.padded(x, [(0, extra * (a == along)) for a in range(len(x.shape))])

    shape, span = weight.shape, (weight.shape[axis] - 1) * dilation + 1
    spaced = lengthened(expand(weight, [axis + 1]), axis + 1, dilation - 1)
    spaced = reshape(spaced, with_extent(shape, axis, shape[axis] * dilation))
    whole = lengthened(select(spaced, axis, range(span)), axis, -span % stride)
    return flip(reshape(whole, with_extent(shape, axis, -(-span // stride), stride)), axis)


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
    """Outputs that are a stride apart share their taps, so each phase is a plain convolution and
    no zeros are put between the input's elements."""
    call.consulted.add("kernel_shape")
    (batch, _, *extents), (channels, width, *kernel) = call.shape(0), call.shape(1)
    groups, weight = call.attribute("group", 1), call.weight(1)
    strides, dilations = _steps(call, "strides"), _steps(call, "dilations")
    for axis in reversed(range(len(kernel))):
        weight = _phased(weight, 2 + axis, strides[axis], dilations[axis])
    slides = [
        Slide(n, taps, 1, 1, taps - 1, taps - 1, n + taps - 1)
        for n, taps in zip(extents, weight.shape[2::2], strict=True)
    ]
    outer = _grouped(groups, _FILTER, width * groups)
    axes, places = _grouped(groups, _CHANNEL, channels) | outer, []
    for axis, (slide, stride) in enumerate(zip(slides, strides, strict=True)):
        phase = {_PHASE + axis: stride} if stride > 1 else {}
        axes |= ({_TAP + axis: slide.taps} if slide.taps > 1 else {}) | phase
        places += [_PLACE + axis, *phase]
    kernels = Factor(reshape(weight, tuple(axes.values())), tuple(axes))
    result = product([_windowed_input(call, groups, slides), kernels], (_BATCH, *outer, *places))
    full = [slide.places * stride for slide, stride in zip(slides, strides, strict=True)]
    ranges = _kept_ranges(
        call, [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)], strides
    )
    beyond = [(0, max(kept.stop - n, 0)) for kept, n in zip(ranges, full, strict=True)]
    result = f.padded(reshape(result, (batch, width * groups, *full)), [(0, 0), (0, 0), *beyond])
    for axis, kept in enumerate(ranges, 2):
        result = select(result, axis, kept)
    return _biased(call, result)


def _pooled(function: str, x: Node, slides: Sequence[Slide], fill: Node | int = 0) -> Node:
    windows = _windows(x, slides, fill)
    return reduce(function, windows, range(len(x.shape), len(windows.shape)))


def _places_of(maxima: Node, x: Node, slides: Sequence[Slide], column_major: bool) -> Node:
    """The flat position in `x` of each window's first maximum."""
    rank, size = len(x.shape), x.type.size
    order = [0, 1, *range(2, rank)[:: -1 if column_major else 1]]
    flat = permute(reshape(iota((size,), 0), tuple(x.shape[axis] for axis in order)), order)
    windows = _windows(x, slides)
    taps = range(rank, len(windows.shape))
    hit = elementwise("equal", windows, expand(maxima, taps))
    return reduce("minimum", f.where(hit, _windows(flat, slides, size), size), taps)


@reads("MaxPool")
def _max_pool(call: Call) -> list[Node]:
    x, slides = call.tensor(), _slides(call, call.attribute("kernel_shape"))
    fill = f.LOWEST if is_float(call.dtype()) else constant(int(np.iinfo(call.dtype()).min))
    maxima, column_major = _pooled("maximum", x, slides, fill), call.attribute("storage_order", 0)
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
    sums = _pooled("add", f.widened(call.tensor()), slides)
    if all(count.min() == count.max() for count in counts):
        return f.multiply(sums, f.divide(1, math.prod(int(count[0]) for count in counts)))
    shares = 1 / np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    return f.multiply(sums, call.weights.node(Known(shares.astype(call.dtype())), learned=True))


@reads("LpPool", "GlobalLpPool")
def _lp_pool(call: Call) -> Node:
    p = constant(call.attribute("p", 2))
    terms = power(f.absolute(f.widened(call.tensor())), p)
    if call.op_type == "LpPool":
        sums = _pooled("add", terms, _slides(call, call.attribute("kernel_shape")))
    else:
        sums = f.kept("add", terms, range(2, len(terms.shape)))
    return power(sums, elementwise("reciprocal", p))


@reads("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call) -> Node:
    function = "mean" if call.op_type == "GlobalAveragePool" else "maximum"
    return f.kept(function, call.tensor(), range(2, len(call.shape())))
