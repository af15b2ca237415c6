"""Arithmetic on access patterns: merging, splitting and bounding strided axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

Pattern: TypeAlias = list[tuple[int, int]]  # a stride and a count for each axis, outermost first


def merged(pattern: Iterable[tuple[int, int]]) -> Pattern:
    """The same elements in the same order, in as few axes as possible."""
    axes: Pattern = []
    for stride, count in pattern:
        if axes and axes[-1][0] == stride * count:
            axes[-1] = stride, axes[-1][1] * count
        elif count > 1:
            axes.append((stride, count))
    return axes


def regrouped(pattern: Iterable[tuple[int, int]], sizes: Sequence[int]) -> list[Pattern] | None:
    """A pattern for each axis of a reshape to `sizes`, if there is one."""
    rest, groups = merged(pattern), []
    for size in sizes:
        group: Pattern = []
        while size > 1 and rest:
            stride, count = rest.pop(0)
            taken = min(count, size)
            if count % taken or size % taken:
                return None
            group.append((stride * (count // taken), taken))
            rest[:0] = [(stride, count // taken)] * (count > taken)
            size //= taken
        if size != 1:
            return None
        groups.append(group)
    return None if rest else groups


def common_counts(patterns: Iterable[Pattern]) -> list[int] | None:
    """The counts of one loop nest that can walk all these patterns of equal size together."""
    cuts = {1}
    for pattern in patterns:
        inside = 1
        for _, count in reversed(pattern):
            inside *= count
            cuts.add(inside)
    steps = list(pairwise(sorted(cuts, reverse=True)))
    if any(outer % inner for outer, inner in steps):
        return None
    return [outer // inner for outer, inner in steps]


def reach(pattern: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """The lowest and the highest position, counted from the first element's."""
    spans = [stride * (count - 1) for stride, count in pattern]
    low = sum([span for span in spans if span < 0])
    return low, sum(spans) - low
