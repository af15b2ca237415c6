"""A transposed convolution whose phases differ in their taps, as a plain convolution for each.

To share one contraction they would need zeros among the weights, which spread a NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.program.builders.arithmetic import filled
from tilewright.program.builders.convolution.filtering import (
    CHANNEL,
    FILTER,
    Layout,
    convolved,
    grouped,
    labelled,
    taps_of,
)
from tilewright.program.builders.convolution.sliding import Slide
from tilewright.program.builders.movement import concatenate, expand, reshape, select, with_extent
from tilewright.program.ir.graph import Node

_MOST_PHASES = 256


class Spread(NamedTuple):
    """One axis of a transposed convolution. A phase is the outputs that are a stride apart."""

    extent: int
    taps: int
    stride: int
    dilation: int
    wanted: range  # of the full result

    @property
    def period(self) -> int:
        """Taps that are this far apart reach the same phase."""
        return self.stride // math.gcd(self.stride, self.dilation)

    def phases(self) -> dict[int, range]:
        """The taps of each phase that has any, in the order of the inputs that they read."""
        return {
            (t * self.dilation - self.wanted.start) % self.stride: self._taps_from(t)
            for t in range(min(self.taps, self.period))
        }

    def _taps_from(self, first: int) -> range:
        return range(first, self.taps, self.period)[::-1]

    def slide(self, phase: int, taps: range) -> Slide:
        before = (taps[0] * self.dilation - self.wanted.start - phase) // self.stride
        gap, places = (
            self.period * self.dilation // self.stride,
            -(-len(self.wanted) // self.stride),
        )
        return Slide(self.extent, len(taps), 1, gap, before, 0, places)


def goes_by_phases(spreads: Sequence[Spread]) -> bool:
    uneven = any(s.stride > 1 and (s.dilation > 1 or s.taps % s.stride) for s in spreads)
    return uneven and math.prod(min(s.taps, s.period) for s in spreads) <= _MOST_PHASES


def by_phases(
    x: Node, weight: Node, groups: int, spreads: Sequence[Spread], layout: Layout
) -> Node:
    filters = weight.shape[1] * groups
    axes = grouped(groups, CHANNEL, weight.shape[0]) | grouped(groups, FILTER, filters)

    def part(kernel: Node, slides: Sequence[Slide]) -> Node:
        """One phase along each axis that has a slide, and whole along the others."""
        if (axis := len(slides)) == len(spreads):
            factor = labelled(kernel, axes | taps_of(slides))
            return convolved(x, factor, filters, groups, slides, layout)
        spread = spreads[axis]
        phases = {
            phase: part(select(kernel, 2 + axis, taps), [*slides, spread.slide(phase, taps)])
            for phase, taps in spread.phases().items()
        }
        whole = _interleaved(phases, layout.first + axis, spread.stride)
        return select(whole, layout.first + axis, range(len(spread.wanted)))

    return part(weight, [])


def _interleaved(phases: dict[int, Node], axis: int, stride: int) -> Node:
    """With zeros for the phases that are left out."""
    like, parts, done = next(iter(phases.values())), list[Node](), 0
    for phase in [*sorted(phases), stride]:
        if phase > done:
            gap = with_extent(like.shape, axis, like.shape[axis], phase - done)
            parts.append(filled(0, like.dtype, gap))
        if phase in phases:
            parts.append(expand(phases[phase], [axis + 1]))
        done = phase + 1
    shape = with_extent(like.shape, axis, like.shape[axis] * stride)
    return reshape(concatenate(parts, axis + 1), shape)
