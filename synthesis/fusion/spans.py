"""Stretches of an axis, with exact tails."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.program.ir.index import ZERO, Index, least


class Span(NamedTuple):
    """A stretch of an axis. `size` is less than `most` in a tail."""

    start: Index
    size: Index
    most: int

    @staticmethod
    def whole(extent: int) -> Span:
        return Span(ZERO, Index.of(extent), extent)


Spans = Mapping[str, Span]


def tightest(options: list[Index], trips: Mapping[str, int]) -> Index:
    """The minimum, without options that can never be below another."""
    kept = list(dict.fromkeys(options))
    for one, other in itertools.permutations(list(kept), 2):
        if one in kept and other in kept and (one - other).bounds(trips)[0] >= 0:
            kept.remove(one)
    return least(*kept)
