"""Convolutions whose filters vary by region or by sample, or whose output is masked."""

from __future__ import annotations

from tilewright.program.builders.arithmetic import cast, elementwise
from tilewright.program.builders.contractions import Factor
from tilewright.program.builders.convolution import filtering, options
from tilewright.program.builders.convolution.filtering import (
    BATCH,
    PLACE,
    REGION,
    filter_axes,
    labelled,
)
from tilewright.program.builders.convolution.options import Padding, Sizes
from tilewright.program.builders.convolution.plain import WEIGHT_AXES, conv, geometry
from tilewright.program.builders.movement import coordinates, expand, mismatch, view, with_extent
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node


def local_conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """`conv` with other filters for each region of the output, down to each position.

    `weight` is `[*regions, filters, channels / groups, *kernel]`: each axis of the output is cut
    into that many equal runs."""
    options.layout_of(x.shape, channels_last)
    rank = len(x.shape) - 2
    options.require_rank(weight.shape, 2 * rank + 2, x.shape, f"*regions, {WEIGHT_AXES}")
    counts, shape = weight.shape[:rank], weight.shape[rank:]
    layout, groups, slides = geometry(
        x.shape, shape, stride, padding, dilation, groups, channels_last
    )
    options.require_bias(bias, shape[0])
    x, weight = options.summable(x, weight)
    taps, regions, places = filtering.windowed(x, groups, slides, layout), {}, {}
    for axis, (count, slide) in enumerate(zip(counts, slides, strict=True)):
        if slide.places % count:
            cause = f"an output axis of {slide.places} does not make {count} equal regions"
            raise mismatch(cause, "Change the weight's first axes, or the padding.")
        if count > 1:
            taps = _in_regions(taps, axis, count)
            regions[REGION + axis] = places[REGION + axis] = count
        places[PLACE + axis] = slide.places // count
    axes = regions | filter_axes(shape[0], layout.channels(x.shape), groups, slides)
    result = layout.shape(x.shape[0], shape[0], [slide.places for slide in slides])
    places = {label: length for label, length in places.items() if label in taps.labels}
    return layout.biased(
        filtering.filtered(taps, labelled(weight, axes), places, result, layout), bias
    )


def _in_regions(taps: Factor, axis: int, count: int) -> Factor:
    """The windows, with their places along an axis as regions and places within a region."""
    (node, labels), at = taps, taps.labels.index(PLACE + axis)
    length = node.shape[at] // count
    if length == 1:
        return Factor(node, with_extent(labels, at, REGION + axis))
    digits = coordinates(len(labels) + 1)
    source = [*digits[:at], digits[at] * length + digits[at + 1], *digits[at + 2 :]]
    split = view(node, with_extent(node.shape, at, count, length), source)
    return Factor(split, with_extent(labels, at, REGION + axis, PLACE + axis))


def batch_conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """`conv` with other filters for each sample.

    `weight` is `[batch, filters, channels / groups, *kernel]`."""
    options.layout_of(x.shape, channels_last)
    described = f"batch, {WEIGHT_AXES}"
    options.require_rank(weight.shape, len(x.shape) + 1, x.shape, described)
    batch, shape = x.shape[0], weight.shape[1:]
    options.require_shape("weight", weight, (batch, *shape), described)
    layout, groups, slides = geometry(
        x.shape, shape, stride, padding, dilation, groups, channels_last
    )
    options.require_bias(bias, shape[0])
    x, weight = options.summable(x, weight)
    axes = {BATCH: batch} | filter_axes(shape[0], layout.channels(x.shape), groups, slides)
    result = filtering.convolved(x, labelled(weight, axes), shape[0], groups, slides, layout)
    return layout.biased(result, bias)


def masked_conv(
    x: Node,
    weight: Node,
    mask: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """`conv` at the positions where `mask` is not zero, and 0 at the others, without the bias.

    `mask` is `[*output]` or `[batch, *output]`, over the output's spatial axes."""
    result = conv(x, weight, bias, stride, padding, dilation, groups, channels_last=channels_last)
    extents = filtering.Layout(channels_last).extents(result.shape)
    per_sample = len(mask.shape) > len(extents)
    shape = (x.shape[0], *extents) if per_sample else extents
    options.require_shape("mask", mask, shape, "*output] or [batch, *output")
    channels = len(mask.shape) if channels_last else int(per_sample)
    return elementwise("where", expand(cast(mask, DType.BOOL), [channels]), result, 0)
