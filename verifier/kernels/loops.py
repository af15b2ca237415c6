"""Sums up what all trips of a loop write, from what one trip with a symbolic counter writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index, least, options_of
from tilewright.program.ir.operators import REDUCTIONS, At
from tilewright.program.ir.terms import (
    Apply,
    Fold,
    Read,
    Term,
    apply,
    fold,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier.kernels.memory import Lost, Write, never_collide
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved


@dataclass(frozen=True, eq=False)
class Count:
    """A counter from 0 that takes at least one value."""

    counter: str
    trips: Index


@dataclass(frozen=True, eq=False)
class Trip(Count):
    """One trip's view of a buffer. `carried` names what the buffer held when the trip began, and
    `before` reads what it held before the loop. The context is the one outside the loop."""

    buffer: Buffer
    carried: str
    before: Reader
    context: Context

    @property
    def inside(self) -> Context:
        return self.context.ranging({self.counter: self.trips})


Written = Mapping[Trip, Sequence[Write | Lost]]  # by one trip, to each buffer


def mapped(writes: Sequence[Write], trip: Trip) -> list[Write]:
    """The writes of all trips, where each trip has its own tiles."""
    whole = [Write({trip.counter: trip.trips, **w.parameters}, w.index, w.value) for w in writes]
    claim = f"the trips of {trip.counter} write disjoint tiles of {trip.buffer.name}"
    trip.context.require(never_collide(whole, [trip.counter]), claim)
    return [Write(w.parameters, w.index, _from_before(w.value, w, trip)) for w in whole]


def _from_before(term: Term, write: Write, trip: Trip) -> Term:
    """The term, where no earlier trip has touched the element that `write` writes."""
    if trip.carried not in term.tensors:
        return term
    if not _reads_only(term, Read(trip.carried, write.index)):
        raise Unproved(f"a trip of {trip.counter} reads what another wrote to {trip.buffer.name}")
    return trip.context.ranging(write.parameters).simplify(term, {trip.carried: trip.before})


def _reads_only(term: Term, element: Read) -> bool:
    """Whether every read of the element's tensor is that element, with no variable rebound."""
    parts = [part for part in subterms(term) if element.tensor in part.tensors]
    bound = {part.variable for part in parts if isinstance(part, Fold)}
    reads = {part for part in parts if isinstance(part, Read)}
    return reads == {element} and bound.isdisjoint(element.free)


def with_own_tiles_read(written: Written) -> Written:
    """Where each trip reads a buffer only at tiles that no other trip writes, it finds what was
    there before the loop. A scan's carries are such a buffer, in a loop over its other axes."""
    for trip, own in list(written.items()):
        writes = [write for write in own if isinstance(write, Write)]
        others = (w for other, some in written.items() if other is not trip for w in some)
        shared = any(isinstance(w, Write) and trip.carried in w.value.tensors for w in others)
        moving = all(any(trip.counter in digit.free for digit in w.index) for w in writes)
        if shared and moving and len(writes) == len(own):
            readers = {trip.carried: partial(_untouched, trip, writes)}
            with suppress(Unproved):
                written = {
                    other: [_read_with(write, readers, trip) for write in some]
                    for other, some in written.items()
                }
    return written


def _untouched(trip: Trip, writes: Sequence[Write], at: At, context: Context) -> Term:
    earlier = (Write({trip.counter: trip.trips, **w.parameters}, w.index, w.value) for w in writes)
    reached = text.any_of(write.reaches_otherwise(at, trip.counter) for write in earlier)
    claim = f"no other trip of {trip.counter} writes what this one reads of {trip.buffer.name}"
    context.require(text.negation(reached), claim)
    return trip.before(at, context)


def _read_with(write: Write | Lost, readers: Mapping[str, Reader], trip: Trip) -> Write | Lost:
    if isinstance(write, Lost) or write.value.tensors.isdisjoint(readers):
        return write
    value = trip.inside.ranging(write.parameters).simplify(write.value, readers)
    return replace(write, value=value)


def require_wide(trip: Trip) -> None:
    if trip.buffer.dtype not in (DType.F32, DType.I32):
        raise Unproved(f"the accumulator {trip.buffer.name} is not float32")


def reduced(write: Write, trip: Trip) -> Write:
    """What is left in a tile that every trip overwrites, or accumulates onto."""
    value, counter = write.value, Index.of(trip.counter)
    if trip.carried not in value.tensors:
        return Write(
            write.parameters, write.index, substitute(value, {trip.counter: trip.trips - 1})
        )
    failure = Unproved(f"the trips of {trip.counter} do not accumulate onto {trip.buffer.name}")
    if not isinstance(value, Apply) or value.function not in REDUCTIONS:
        raise failure
    require_wide(trip)
    step, old = sorted(value.arguments, key=lambda argument: trip.carried in argument.tensors)
    context = trip.context.ranging(write.parameters)
    later = context.assuming(text.nonnegative(counter - 1))
    if trip.carried in step.tensors or later.simplify(old) is not Read(trip.carried, write.index):
        raise failure
    initial = _from_before(substitute(old, {trip.counter: ZERO}), write, trip)
    total = end_to_end(value.function, step, trip, context)
    total = total or fold(value.function, trip.counter, ZERO, trip.trips, step)
    return Write(write.parameters, write.index, apply(value.function, initial, total))


def end_to_end(function: str, step: Term, trip: Count, context: Context) -> Term | None:
    """The fold of `step` over all trips as one fold, if the trips' own folds join end to end."""
    around: list[Fold] = []
    inner = step
    while isinstance(inner, Fold) and inner.function == function:
        taken = step.free.union([trip.counter], (outer.variable for outer in around))
        inner = inner.renamed(unused("k", taken)) if inner.variable in taken else inner
        ends = inner.start.free | inner.stop.free
        if ends.isdisjoint(outer.variable for outer in around):
            for shift in _shifts(inner, trip.counter):
                if joined := _joined(inner, shift, trip, context):
                    for outer in reversed(around):
                        joined = Fold(function, outer.variable, outer.start, outer.stop, joined)
                    return joined
        if trip.counter in ends:
            break
        around.append(inner)
        inner = inner.body
    return None


def with_parts_joined(value: Term, extents: Mapping[str, Index], context: Context) -> Term:
    """A reduction of partial results, as one fold. `extents` are the tile's, and none is 0."""
    if not isinstance(value, Fold) or extents.get(value.variable) != value.stop - value.start:
        return value
    count, others = Count(value.variable, value.stop), {**extents}
    del others[value.variable]
    joins = value.start == ZERO and value.function in REDUCTIONS
    return (
        joins and end_to_end(value.function, value.body, count, context.ranging(others))
    ) or value


def _shifts(tile: Fold, counter: str) -> Iterator[int]:
    """Guesses at how far the fold's variable moves from one trip to the next."""
    for term in subterms(tile.body):
        for index in term.indices:
            if index.factor(tile.variable) and index.factor(counter):
                yield index.factor(counter) // index.factor(tile.variable)
                return
    if tile.variable not in tile.body.free:
        yield from (n.constant for n in options_of(tile.stop - tile.start) if not n.parts)


def _joined(tile: Fold, shift: int, trip: Count, context: Context) -> Term | None:
    counter = Index.of(trip.counter)
    body = substitute(tile.body, {tile.variable: Index.of(tile.variable) - counter * shift})
    if trip.counter in body.free:
        return None
    start, stop = tile.start + counter * shift, least(tile.stop + counter * shift)
    last = text.equal(counter, trip.trips - 1)
    adjacent = text.any_of([last, text.equal(stop, start.substitute({trip.counter: counter + 1}))])
    claim = f"the tiles that are reduced over {trip.counter} join end to end"
    goal = text.all_of([text.nonnegative(stop - start), adjacent])
    if not context.ranging({trip.counter: trip.trips}).proves(goal, claim):
        return None
    first, end = (
        start.substitute({trip.counter: ZERO}),
        stop.substitute({trip.counter: trip.trips - 1}),
    )
    return fold(tile.function, tile.variable, first, least(end), body)
