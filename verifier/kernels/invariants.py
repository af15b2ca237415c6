"""State that a loop carries between trips: a closed form is guessed, then proved by induction.

The guess is that the first trips together do what one trip would do on all their tiles at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import Fold, Term, case, substitute
from tilewright.verifier.algebra.laws import (
    are_same,
    regrouped,
    require_same,
    with_folds_joined,
    without_infinities,
)
from tilewright.verifier.kernels.loops import Trip, end_to_end, mapped, reduced, require_wide
from tilewright.verifier.kernels.memory import Lost, Write, read_back, unshadowed, whole
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved


class Recurrence:
    """What one trip of a loop writes to each outer buffer, by the buffer's `carried` name."""

    def __init__(self, trips: Mapping[Trip, Sequence[Write | Lost]]) -> None:
        self.trips = {trip.carried: trip for trip in trips}
        self.writes = {trip.carried: writes for trip, writes in trips.items()}
        self.unknown = frozenset(self.trips)
        self.invariants: dict[str, Write | Lost] = {}

    def summary(self, trip: Trip) -> Sequence[Write | Lost]:
        """What all trips write. A buffer that is only reused needs no summary, so a failure
        counts only if the buffer is read after the loop."""
        try:
            return self._summary(trip)
        except Unproved as failure:
            return [Lost(str(failure))]

    def _summary(self, trip: Trip) -> list[Write]:
        state = self._state(trip)
        if state is None:
            writes = whole(self.writes[trip.carried])
            return mapped([self._closed(write, trip) for write in writes], trip)
        if not self._others(state, trip):
            with suppress(Unproved):
                return [reduced(state, trip)]
        return [_at_trip(self._invariant(trip), trip, trip.trips - 1)]

    def _state(self, trip: Trip) -> Write | None:
        """The trip's last write, if every trip writes that same tile and nothing else."""
        writes = whole(self.writes[trip.carried])
        if any(trip.counter in i.free for w in writes for i in (*w.index, *w.parameters.values())):
            return None
        left = unshadowed(writes, trip.inside, trip.buffer.name)
        return left[0] if len(left) == 1 else None

    def _others(self, write: Write, trip: Trip) -> frozenset[str]:
        return write.value.tensors & self.unknown - {trip.carried}

    def _invariant(self, trip: Trip) -> Write:
        """The buffer's tile at the end of each trip."""
        if trip.carried not in self.invariants:
            reason = f"{trip.buffer.name} depends on what an earlier trip of {trip.counter} wrote"
            self.invariants[trip.carried] = Lost(reason)  # which also ends a circular argument
            if state := self._state(trip):
                try:
                    self.invariants[trip.carried] = self._solved(state, trip)
                except Unproved as failure:
                    self.invariants[trip.carried] = Lost(str(failure))
        return whole([self.invariants[trip.carried]])[0]

    def _solved(self, state: Write, trip: Trip) -> Write:
        if trip.carried not in state.value.tensors:
            return self._closed(state, trip)
        require_wide(trip)
        now = f"{trip.counter}.now"
        so_far = replace(
            trip, trips=Index.of(now) + 1, context=trip.context.ranging({now: trip.trips})
        )
        widened = _widened(state.value, so_far, so_far.context.ranging(state.parameters))
        if widened is state.value and not self._others(state, trip):  # one element a trip
            guess = reduced(state, so_far).value
        else:
            guess = self._first(replace(state, value=widened), so_far, self.unknown)
        invariant = replace(state, value=substitute(guess, {now: Index.of(trip.counter)}))
        self._require_inductive(invariant, state, trip)
        return invariant

    def _require_inductive(self, invariant: Write, state: Write, trip: Trip) -> None:
        name, context = trip.buffer.name, trip.context.ranging(state.parameters)
        first = self._first(state, trip, self.unknown)
        claim = f"the invariant of {name} holds after the first trip of {trip.counter}"
        require_same(first, _at_trip(invariant, trip, ZERO).value, context, claim)
        if later := _later(trip, state):
            readers = self._previous(self._others(state, trip))
            readers[trip.carried] = _reader(invariant, trip)
            found = regrouped(later.simplify(state.value, readers), later)
            claim = f"each later trip of {trip.counter} keeps the invariant of {name}"
            if not are_same(found, regrouped(invariant.value, later), later, claim):
                raise Unproved(
                    f"the trips of {trip.counter} do not accumulate onto {name}: "
                    f"could not prove that {claim}"
                )

    def _first(self, write: Write, trip: Trip, carried: frozenset[str]) -> Term:
        """The value in the first trip, where these buffers are as they were before the loop."""
        readers = {name: t.before for name, t in self.trips.items() if name in carried}
        value = _earliest(trip, write).simplify(_at_trip(write, trip, ZERO).value, readers)
        return without_infinities(value)

    def _previous(self, carried: frozenset[str]) -> dict[str, Reader]:
        trips = (self.trips[name] for name in sorted(carried))
        return {trip.carried: _reader(self._invariant(trip), trip) for trip in trips}

    def _closed(self, write: Write, trip: Trip) -> Write:
        """The write, with the closed forms of the other buffers that it reads."""
        if not (others := self._others(write, trip)):
            return write
        first = self._first(write, trip, others)
        if not (later := _later(trip, write)):
            return replace(write, value=first)
        value = with_folds_joined(later.simplify(write.value, self._previous(others)), later)
        claim = f"the first trip of {trip.counter} writes {trip.buffer.name} as later ones do"
        if not are_same(
            first, substitute(value, {trip.counter: ZERO}), _earliest(trip, write), claim
        ):
            value = case([Index.of(trip.counter) - 1], value, first)
        return replace(write, value=value)


def _earliest(trip: Trip, write: Write) -> Context:
    extents = {name: n.substitute({trip.counter: ZERO}) for name, n in write.parameters.items()}
    return trip.context.ranging(extents)


def _later(trip: Trip, write: Write) -> Context | None:
    """What is known in every trip but the first, if there can be such a trip."""
    if trip.context.proves(text.equal(trip.trips, Index.of(1)), f"{trip.counter} has one trip"):
        return None
    context = trip.inside.assuming(text.nonnegative(Index.of(trip.counter) - 1))
    return context.ranging(write.parameters)


def _at_trip(write: Write, trip: Trip, number: Index) -> Write:
    return replace(write, value=substitute(write.value, {trip.counter: number}))


def _reader(invariant: Write, trip: Trip) -> Reader:
    """Reads the buffer as the trip before this one left it."""
    previous = _at_trip(invariant, trip, Index.of(trip.counter) - 1)
    return partial(read_back, trip.buffer.name, [previous], trip.before)


def _widened(term: Term, trip: Trip, context: Context) -> Term:
    """The term with each fold over the trip's tile made a fold over the tiles of all trips."""

    @cache
    def visit(part: Term) -> Term:
        if trip.counter not in part.free:
            return part
        part = part.rebuilt(tuple(map(visit, part.children)), part.indices)
        if isinstance(part, Fold) and part.free <= outside:
            return end_to_end(part.function, part, trip, context) or part
        return part

    outside = term.free.union(trip.trips.free)
    return visit(term)
