"""The part of a tensor that a block's windows read, so that it is copied and padded only once."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.program.ir.index import Index, total
from tilewright.program.ir.terms import Case, Read, Term, substitute
from tilewright.synthesis.fusion.spans import Span, Spans


class Region(NamedTuple):
    """`term` over `spans` is the windows' term where each axis has its value in `digits`."""

    term: Term
    spans: dict[str, Span]
    digits: dict[str, Index]


def region_of(term: Term, spans: Spans) -> Region:
    """Axes that slide along one axis of the tensor become one, named after the last of them."""
    read = term.then if isinstance(term, Case) else term
    own = {axis: spans[axis] for axis in term.free}
    digits = {axis: Index.of(axis) for axis in term.free}
    for digit in read.index if isinstance(read, Read) else ():
        sliding = Index(digit.parts)
        unit = next((str(axis) for axis, factor in digit.parts if abs(factor) == 1), None)
        if len(digit.parts) < 2 or not unit or not digit.free <= own.keys():
            continue
        sign, others = digit.factor(unit), digit.free - {unit}
        rest = sliding - Index.of(unit) * sign
        joined = substitute(term, {unit: (Index.of(unit) - rest) * sign})
        span = _covered(sliding, spans)
        if joined.free.isdisjoint(others) and span.most <= _count(digit, spans):
            term, own[unit], digits[unit] = joined, span, sliding
            for axis in others:
                del own[axis], digits[axis]
    return Region(term, own, digits)


def _count(digit: Index, spans: Spans) -> int:
    return math.prod(spans[axis].most for axis in digit.free)


def _covered(digit: Index, spans: Spans) -> Span:
    parts = [(spans[str(axis)], factor) for axis, factor in digit.parts]
    start = total((s.start if f > 0 else s.start + s.size - 1) * f for s, f in parts)
    size = total((span.size - 1) * abs(factor) for span, factor in parts) + 1
    return Span(start, size, sum((span.most - 1) * abs(factor) for span, factor in parts) + 1)
