"""A convolution as one contraction of a tensor's windows with filters, by labelled axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.builders.contractions import Factor, product
from tilewright.program.builders.convolution.sliding import Slide, windows
from tilewright.program.builders.movement import expand, mismatch, reshape
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape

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
