"""Deformable convolution: each tap is read at a learned offset, between the input's elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.program.builders.arithmetic import as_float, cast, elementwise
from tilewright.program.builders.convolution import filtering, options
from tilewright.program.builders.convolution.filtering import (
    CHANNEL,
    FILTER,
    PLACE,
    TAP,
    Layout,
    labelled,
)
from tilewright.program.builders.convolution.options import Padding, Sizes
from tilewright.program.builders.convolution.plain import geometry
from tilewright.program.builders.convolution.sliding import Slide
from tilewright.program.builders.movement import (
    coordinates,
    expand,
    iota,
    mismatch,
    padded,
    permute,
    reshape,
    view,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Gather

# Zeros around the input. A sample that is far outside is moved to where both its neighbours are
# among these, so no sample needs a test of its own.
_MARGIN = 2


def deform_conv(
    x: Node,
    offset: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    mask: Node | None = None,
    *,
    channels_last: bool = False,
) -> Node:
    """Deformable convolution over 1 to 3 spatial axes, as torchvision's `deform_conv2d`.

    `offset` is `[batch, offset groups * taps * rank, *output]`: for each tap, a shift along each
    spatial axis in turn. Samples are interpolated linearly, with zeros outside the input. `mask`,
    `[batch, offset groups * taps, *output]`, scales them. The shapes give both kinds of groups."""
    channels = options.layout_of(x.shape, channels_last).channels(x.shape)
    groups = max(channels // weight.shape[1], 1) if len(weight.shape) > 1 else 1
    layout, groups, slides = geometry(
        x.shape, weight.shape, stride, padding, dilation, groups, channels_last
    )
    options.require_bias(bias, weight.shape[0])
    return layout.biased(deformed(x, offset, weight, mask, groups, slides, layout), bias)


def deformed(
    x: Node,
    offset: Node,
    weight: Node,
    mask: Node | None,
    groups: int,
    slides: Sequence[Slide],
    layout: Layout = filtering.CHANNELS_FIRST,
) -> Node:
    batch, channels, filters = x.shape[0], layout.channels(x.shape), weight.shape[0]
    places, taps = [slide.places for slide in slides], math.prod(weight.shape[2:])
    sets = _offset_groups(offset, batch, channels, slides, layout)
    shifts = [_by_tap(as_float(offset), sets, taps, a, layout) for a in range(len(slides))]
    samples = _sampled(_rows(as_float(x), sets, layout), shifts, slides)
    if mask is not None:
        shape = layout.shape(batch, sets * taps, places)
        options.require_shape("mask", mask, shape, _axes("offset groups * taps", layout))
        samples = elementwise(
            "multiply", samples, expand(_by_tap(mask, sets, taps, 0, layout), [4])
        )
    inner, flat = filtering.grouped(groups, CHANNEL, channels), {PLACE: math.prod(places)}
    columns = labelled(samples, {filtering.BATCH: batch} | flat | {TAP: taps} | inner)
    kernels = labelled(weight, filtering.grouped(groups, FILTER, filters) | inner | {TAP: taps})
    return filtering.filtered(columns, kernels, flat, layout.shape(batch, filters, places), layout)


def _axes(channels: str, layout: Layout) -> str:
    return f"batch, *output, {channels}" if layout.channels_last else f"batch, {channels}, *output"


def _offset_groups(
    offset: Node, batch: int, channels: int, slides: Sequence[Slide], layout: Layout
) -> int:
    each = len(slides) * math.prod(slide.taps for slide in slides)
    sets = max(layout.channels(offset.shape) // each, 1) if len(offset.shape) > 1 else 1
    shape = layout.shape(batch, sets * each, [slide.places for slide in slides])
    described = _axes(f"offset groups * taps * {len(slides)}", layout)
    options.require_shape("offset", offset, shape, described)
    if channels % sets:
        remedy = f"Give `offset` {each} channels for each of a number that divides {channels}."
        raise mismatch(f"{channels} channels do not make {sets} offset groups", remedy)
    return sets


def _by_tap(field: Node, sets: int, taps: int, part: int, layout: Layout) -> Node:
    """One of the numbers that the field has for each tap, as `[batch, places, taps, sets]`."""
    batch, channels = field.shape[0], layout.channels(field.shape)
    places = math.prod(layout.extents(field.shape))
    sample, place, tap, group = coordinates(4)
    channel = (group * taps + tap) * (channels // (sets * taps)) + part
    source = [sample, place, channel] if layout.channels_last else [sample, channel, place]
    flat = reshape(field, layout.shape(batch, channels, [places]))
    return view(flat, (batch, places, taps, sets), source)


def _rows(x: Node, sets: int, layout: Layout) -> Node:
    """A row of channels for each sample, position and offset group, margins included."""
    rank, width = len(x.shape) - 2, layout.channels(x.shape) // sets
    x = padded(x, [(n, n) for n in layout.shape(0, 0, [_MARGIN] * rank)])
    x = x if layout.channels_last else permute(x, [0, *range(2, rank + 2), 1])
    return reshape(x, (x.type.size // width, width))


def _sampled(rows: Node, shifts: Sequence[Node], slides: Sequence[Slide]) -> Node:
    """`[batch, places, taps, sets, channels of a set]`. A shift is split into its whole part and
    the rest before it meets a position, so that a large image costs it no precision."""
    batch, _, _, sets = shifts[0].shape
    dtype = DType.I32 if rows.shape[0] < 2**29 else DType.I64
    wholes = [elementwise("floor", shift) for shift in shifts]
    fractions = [
        expand(elementwise("subtract", *pair), [4]) for pair in zip(shifts, wholes, strict=True)
    ]
    lengths = [slide.extent + 2 * _MARGIN for slide in slides]
    row = iota((batch, 1, 1, 1), 0)
    for axis, (whole, length) in enumerate(zip(wholes, lengths, strict=True)):
        # A shift that overflows the integers lands at one of their ends, which are far outside too.
        at = elementwise("add", _undeformed(slides, axis), cast(whole, dtype))
        at = elementwise("minimum", elementwise("maximum", at, 0), length - 2)
        row = elementwise("add", elementwise("multiply", row, length), at)
    row = elementwise("add", elementwise("multiply", row, sets), iota((sets,), 0))

    def between(axis: int, further: int) -> Node:
        if axis == len(slides):
            return Node(Gather(0), (rows, elementwise("add", row, further)))
        step = math.prod(lengths[axis + 1 :]) * sets
        near, far = between(axis + 1, further), between(axis + 1, further + step)
        rest = elementwise("multiply", near, elementwise("subtract", 1, fractions[axis]))
        return elementwise("add", rest, elementwise("multiply", far, fractions[axis]))

    return between(0, 0)


def _undeformed(slides: Sequence[Slide], axis: int) -> Node:
    """Where each tap falls along one axis before its shift, as `[places, taps, 1]`."""
    slide = slides[axis]
    places, taps = tuple(s.places for s in slides), tuple(s.taps for s in slides)
    place = reshape(iota(places, axis), (math.prod(places), 1, 1))
    tap = reshape(iota(taps, axis), (math.prod(taps), 1))
    first = elementwise("add", elementwise("multiply", place, slide.stride), _MARGIN - slide.before)
    return elementwise("add", first, elementwise("multiply", tap, slide.dilation))
