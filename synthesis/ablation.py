"""Switches that take one mechanism out of the search, to measure what it is worth."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from tilewright.program.terms import Apply, subterms
from tilewright.synthesis.ways import Way, Ways


@dataclass(frozen=True)
class Ablation:
    rewrites: bool = True
    fusion: bool = True
    fused_instructions: bool = True
    pruned_algorithms: bool = True  # else each convolution algorithm that applies is timed


def without_fused_instructions(ways: Ways) -> None:
    """Leave each value only the ways that do one operation, or else the fewest."""
    every = ways.of

    def plain(*goal: Any) -> list[Way]:
        found = every(*goal)
        fewest = max(1, min(map(_operations, found), default=1))
        return [way for way in found if _operations(way) <= fewest]

    ways.of = cache(plain)


def _operations(way: Way) -> int:
    """The products and sums of a matrix instruction count as one."""
    applied = sum(isinstance(t, Apply) and bool(t.tensors) for t in subterms(way.match.shape))
    return applied + bool(way.form.kind and not way.form.accumulates)
