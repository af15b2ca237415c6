"""Transposed convolution as one contraction, with an axis for the phases of each stride."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.program.builders.contractions import Factor
from tilewright.program.builders.convolution.filtering import (
    CHANNEL,
    CHANNELS_FIRST,
    FILTER,
    PHASE,
    PLACE,
    TAP,
    Axes,
    Layout,
    filtered,
    grouped,
    labelled,
    taps_of,
    windowed,
)
from tilewright.program.builders.convolution.sliding import Slide
from tilewright.program.builders.convolution.uneven import Spread, by_phases, goes_by_phases
from tilewright.program.builders.movement import (
    coordinates,
    expand,
    flip,
    padded,
    reshape,
    select,
    view,
    with_extent,
)
from tilewright.program.ir.graph import Node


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
    spreads = list(map(Spread, layout.extents(x.shape), weight.shape[2:], strides, dilations, kept))
    if goes_by_phases(spreads):
        return by_phases(x, weight, groups, spreads, layout)
    channels, width = weight.shape[:2]
    axes = grouped(groups, CHANNEL, channels) | grouped(groups, FILTER, width * groups)
    phases = list(map(_Phases.of, weight.shape[2:], strides, dilations, kept))
    slides, places = list(map(_Phases.slide, phases, layout.extents(x.shape))), Axes()
    for axis, own in enumerate(phases):
        weight = own.spaced(weight, 2 + axis)
        phase = {PHASE + axis: own.stride} if own.stride > 1 else {}
        axes |= ({TAP + axis: own.taps} if own.taps > 1 else {}) | phase
        places |= {PLACE + axis: own.places} | phase
    spare = [(0, -n % own.stride) for n, own in zip(weight.shape[2:], phases, strict=True)]
    weight = padded(weight, [(0, 0), (0, 0), *spare])
    (weight, labels), taps = labelled(weight, axes), windowed(x, groups, slides, layout)
    backwards = [*taps_of(slides)]
    for axis, own in enumerate(phases):
        if own.swapped:
            taps = _staggered(taps, axis)
            backwards.append(PHASE + axis)
    for label in backwards:
        weight = flip(weight, labels.index(label))
    shape = layout.shape(x.shape[0], width * groups, [own.places * own.stride for own in phases])
    result = filtered(taps, Factor(weight, labels), places, shape, layout)
    for axis, own in enumerate(phases, layout.first):
        result = select(result, axis, own.kept)
    return result


class _Phases(NamedTuple):
    """One axis of a transposed convolution, as `stride` plain convolutions that take turns."""

    stride: int
    gap: int  # between the kernel's own taps, once it is spread out
    taps: int  # of each phase
    dilation: int  # of each phase
    wanted: range  # of the full result

    @staticmethod
    def of(taps: int, stride: int, dilation: int, wanted: range) -> _Phases:
        if stride == 1:
            return _Phases(1, 1, taps, dilation, wanted)
        return _Phases(stride, dilation, (taps - 1) * dilation // stride + 1, 1, wanted)

    @property
    def swapped(self) -> bool:
        """Two phases may change places, so that the result starts where it is wanted."""
        return self.stride == 2 and self.wanted.start % 2 == 1

    @property
    def kept(self) -> range:
        """The wanted part of what the phases compute."""
        first = 0 if self.swapped else self.wanted.start % self.stride
        return range(first, first + len(self.wanted))

    @property
    def places(self) -> int:
        return -(-self.kept.stop // self.stride)

    def slide(self, extent: int) -> Slide:
        before = (self.taps - 1) * self.dilation - self.wanted.start // self.stride
        return Slide(extent, self.taps, 1, self.dilation, before, 0, self.places + self.swapped)

    def spaced(self, weight: Node, axis: int) -> Node:
        """The weight with zeros in the kernel's gaps."""
        shape, taps = weight.shape, weight.shape[axis]
        gaps = [(0, (self.gap - 1) * (a == axis + 1)) for a in range(len(shape) + 1)]
        spaced = padded(expand(weight, [axis + 1]), gaps)
        spaced = reshape(spaced, with_extent(shape, axis, taps * self.gap))
        return select(spaced, axis, range((taps - 1) * self.gap + 1))


def _staggered(taps: Factor, axis: int) -> Factor:
    """The windows of two phases, of which the second reads one place further on."""
    (node, labels), at = taps, taps.labels.index(PLACE + axis)
    *source, phase = coordinates(len(labels) + 1)
    source[at] += phase
    shape = (*with_extent(node.shape, at, node.shape[at] - 1), 2)
    return Factor(view(node, shape, source), (*labels, PHASE + axis))
