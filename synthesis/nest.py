"""The loop nest that a lowering writes into: loops over blocks and tiles, with exact tails."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.hardware.kernel import Loop, Statement
from tilewright.program.index import ZERO, Index, least, options_of

MOST_ADDENDS = 1024  # that are added one by one onto a float32 sum
ADDENDS_IN_PART = 256  # of a sum that has more


class Span(NamedTuple):
    """A stretch of an axis. `size` is less than `most` in a tail."""

    start: Index
    size: Index
    most: int

    @staticmethod
    def whole(extent: int) -> Span:
        return Span(ZERO, Index.of(extent), extent)


@dataclass(eq=False)
class Scope:
    """The body of one loop. `block` is its axis, if it is a loop over blocks and not over tiles."""

    spans: Mapping[str, Span]
    parent: Scope | None = None
    block: str | None = None
    counter: Index = ZERO
    body: list[Statement] = field(default_factory=list)

    def home(self, axes: Collection[str]) -> Scope:
        """The outermost scope in which blocks of these axes are the same as here."""
        scope = self
        while scope.parent and scope.block not in axes:
            scope = scope.parent
        return scope

    def loops_over(self, axis: str) -> bool:
        """Whether it lies in a loop over the axis's blocks."""
        return self.home([axis]).block == axis

    def trips_since(self, outer: Scope) -> Index:
        """The sum of the counters of the loops between `outer` and here."""
        if self is outer or self.parent is None:
            return ZERO
        return self.counter + self.parent.trips_since(outer)


class Namer:
    """Hands out names that are unique in a kernel, and remembers each counter's most trips."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()
        self.trips: dict[str, int] = {}

    def __call__(self, stem: str) -> str:
        self._used[stem] += 1
        return f"{stem}{self._used[stem] - 1}"


@contextmanager
def loops(
    scope: Scope,
    steps: Mapping[str, int],
    spans: Mapping[str, Span],
    namer: Namer,
    derived: Callable[[Mapping[str, Span]], Mapping[str, Span]] | None = None,
    always: Callable[[str], bool] | None = None,
) -> Iterator[Scope]:
    """Nested loops that cut each axis's span into steps. An axis that fits in one step gets none,
    unless `always` says so. Loops over blocks have `derived`, which gives the spans that follow
    from the others.

    A loop joins its parent's body when it closes, so whatever is hoisted meanwhile comes first."""
    opened = []
    current = dict(scope.spans) | dict(spans)
    for axis, step in steps.items():
        if current[axis].most > step or (always and always(axis)):
            counter = namer(axis)
            trips, span = divided(current[axis], step, counter, namer)
            current = current | {axis: span}
            current |= derived(current) if derived else {}
            scope = Scope(current, scope, axis if derived else None, Index.of(counter))
            opened.append((counter, trips, scope))
    inner = scope if opened or current == scope.spans else Scope(current, scope, body=scope.body)
    yield inner
    for counter, trips, closed in reversed(opened):
        assert closed.parent is not None
        closed.parent.body.append(Loop(counter, trips, tuple(closed.body)))


def trips_over(span: Span, step: int, namer: Namer) -> Index:
    return tightest([(size + (step - 1)) // step for size in options_of(span.size)], namer.trips)


def divided(span: Span, step: int, counter: str, namer: Namer) -> tuple[Index, Span]:
    sizes, trips = options_of(span.size), trips_over(span, step, namer)
    namer.trips[counter] = -(-span.most // step)
    done = Index.of(counter) * step
    tails = [size - done for size in sizes if size.split(step)[1] != ZERO]
    return trips, Span(span.start + done, tightest([Index.of(step), *tails], namer.trips), step)


def tightest(options: list[Index], trips: Mapping[str, int]) -> Index:
    """The minimum, without options that can never be below another."""
    kept = list(dict.fromkeys(options))
    for one, other in itertools.permutations(list(kept), 2):
        if one in kept and other in kept and (one - other).bounds(trips)[0] >= 0:
            kept.remove(one)
    return least(*kept)
