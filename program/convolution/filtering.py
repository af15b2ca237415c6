"""A convolution as one contraction of a tensor's windows with filters, by labelled axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.program.arithmetic import elementwise
from tilewright.program.arrange import expand, flip, mismatch, padded, reshape, select, with_extent
from tilewright.program.convolution.sliding import Slide, windows
from tilewright.program.graph import Node
from tilewright.program.operators import Shape
from tilewright.program.products import Factor, product

BATCH, GROUP, CHANNEL, FILTER = range(-4, 0)
# The first of a run of labels, one for each spatial axis.
PLACE, TAP, PHASE, REGION = 0, 100, 200, 300
Axes = dict[int, int]  # the length of the axis that each label names, in order


class Layout(NamedTuple):
    """Where an image's channels are: after its batch axis, or after its spatial axes."""

    channels_last: bool = False

    @property
    def first(self) -> int:
        """The first spatial axis."""
        return 1 if self.channels_last else 2

    def channels(self, shape: Shape) -> int:
        return shape[-1 if self.channels_last else 1]

    def extents(self, shape: Shape) -> Shape:
        return shape[1:-1] if self.channels_last else shape[2:]

    def shape(self, batch: int, channels: int, extents: Sequence[int]) -> Shape:
        return (batch, *extents, channels) if self.channels_last else (batch, channels, *extents)

    def axes(self, batch: int, channels: Axes, places: Axes) -> Axes:
        return {BATCH: batch} | (places | channels if self.channels_last else channels | places)

    def biased(self, result: Node, bias: Node | None) -> Node:
        if bias is None:
            return result
        spatial = () if self.channels_last else range(1, len(result.shape) - 1)
        return elementwise("add", result, expand(bias, spatial))


CHANNELS_FIRST = Layout()


def labelled(node: Node, axes: Axes) -> Factor:
    return Factor(reshape(node, tuple(axes.values())), tuple(axes))


def grouped(groups: int, label: int, extent: int) -> Axes:
    """The labelled axes that channels are split into. A depthwise group has no axis inside it."""
    if groups < 1 or extent % groups:
        what = "channels" if label == CHANNEL else "filters"
        remedy = f"Give a number of groups that divides {extent}."
        raise mismatch(f"{extent} {what} do not make {groups} groups", remedy)
    if groups == 1:
        return {label: extent}
    return {GROUP: groups} | ({label: extent // groups} if extent > groups else {})


def places_of(slides: Sequence[Slide]) -> Axes:
    return {PLACE + axis: slide.places for axis, slide in enumerate(slides)}


def taps_of(slides: Sequence[Slide]) -> Axes:
    return {TAP + axis: slide.taps for axis, slide in enumerate(slides) if slide.taps > 1}


def filter_axes(filters: int, channels: int, groups: int, slides: Sequence[Slide]) -> Axes:
    """The axes of a weight `[filters, channels / groups, *taps]`."""
    return grouped(groups, FILTER, filters) | grouped(groups, CHANNEL, channels) | taps_of(slides)


def windowed(x: Node, groups: int, slides: Sequence[Slide], layout: Layout) -> Factor:
    channels = grouped(groups, CHANNEL, layout.channels(x.shape))
    extents = dict(enumerate(layout.extents(x.shape), PLACE))
    split, labels = labelled(x, layout.axes(x.shape[0], channels, extents))
    return Factor(windows(split, slides, first=labels.index(PLACE)), (*labels, *taps_of(slides)))


def filtered(taps: Factor, weight: Factor, places: Axes, shape: Shape, layout: Layout) -> Node:
    """The sum over channels and taps, as an image of this shape."""
    lengths = dict(zip(weight.labels, weight.node.shape, strict=True))
    filters = {label: lengths[label] for label in (GROUP, FILTER) if label in lengths}
    return reshape(product([taps, weight], tuple(layout.axes(shape[0], filters, places))), shape)


def convolved(
    x: Node,
    weight: Factor,
    filters: int,
    groups: int,
    slides: Sequence[Slide],
    layout: Layout = CHANNELS_FIRST,
) -> Node:
    places = places_of(slides)
    shape = layout.shape(x.shape[0], filters, list(places.values()))
    return filtered(windowed(x, groups, slides, layout), weight, places, shape, layout)


def transposed(
    x: Node,
    weight: Node,
    groups: int,
    strides: Sequence[int],
    dilations: Sequence[int],
    kept: Sequence[range],
    layout: Layout = CHANNELS_FIRST,
) -> Node:
    """The `kept` part of a transposed convolution by `[channels, filters / groups, *taps]`.

    Outputs that are a stride apart share their taps, so each phase is a plain convolution and
    no zeros are put between the input's elements."""
    channels, width = weight.shape[:2]
    axes = grouped(groups, CHANNEL, channels) | grouped(groups, FILTER, width * groups)
    slides, places = [], {}
    for axis, extent in enumerate(layout.extents(x.shape)):
        stride, run = strides[axis], kept[axis]
        weight, dilation = _phased(weight, 2 + 2 * axis, stride, dilations[axis])
        taps, skipped = weight.shape[2 + 2 * axis], run.start // stride
        count = -(-run.stop // stride) - skipped
        slides.append(Slide(extent, taps, 1, dilation, (taps - 1) * dilation - skipped, 0, count))
        phase = {PHASE + axis: stride} if stride > 1 else {}
        axes |= ({TAP + axis: taps} if taps > 1 else {}) | phase
        places |= {PLACE + axis: count} | phase
    full = [slide.places * stride for slide, stride in zip(slides, strides, strict=True)]
    shape = layout.shape(x.shape[0], width * groups, full)
    result = filtered(
        windowed(x, groups, slides, layout), labelled(weight, axes), places, shape, layout
    )
    for axis, (run, stride) in enumerate(zip(kept, strides, strict=True), layout.first):
        result = select(result, axis, range(run.start % stride, run.start % stride + len(run)))
    return result


def _phased(weight: Node, axis: int, stride: int, dilation: int) -> tuple[Node, int]:
    """The kernel's axis as two: the taps that reach one output, last first, and its phase.

    Also how far apart the inputs of those taps are."""

    def lengthened(x: Node, along: int, extra: int) -> Node:
        return padded(x, [(0, extra * (a == along)) for a in range(len(x.shape))])

    if stride == 1:
        return flip(expand(weight, [axis + 1]), axis), dilation
    shape, span = weight.shape, (weight.shape[axis] - 1) * dilation + 1
    spaced = lengthened(expand(weight, [axis + 1]), axis + 1, dilation - 1)
    spaced = reshape(spaced, with_extent(shape, axis, shape[axis] * dilation))
    whole = lengthened(select(spaced, axis, range(span)), axis, -span % stride)
    return flip(reshape(whole, with_extent(shape, axis, math.ceil(span / stride), stride)), axis), 1
