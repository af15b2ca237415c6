"""State that a loop carries between iterations: a closed form is guessed, then proved by induction.

The guess is that the first iterations together do what one iteration would do on all their tiles at
once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import Reduction, Term, case, substitute
from tilewright.verifier.algebra.laws import (
    are_same,
    regrouped,
    require_same,
    with_reductions_joined,
    without_infinities,
)
from tilewright.verifier.kernels.loops import Iteration, end_to_end, mapped, reduced, require_wide
from tilewright.verifier.kernels.memory import Lost, Write, read_back, unshadowed, whole
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved


class Recurrence:
    """What one iteration of a loop writes to each outer buffer, by the buffer's `carried` name."""

    def __init__(self, trips: Mapping[Iteration, Sequence[Write | Lost]]) -> None:
        self.trips = {iteration.carried: iteration for iteration in trips}
        self.writes = {iteration.carried: writes for iteration, writes in trips.items()}
        self.unknown = frozenset(self.trips)
        self.invariants: dict[str, Write | Lost] = {}

    def summary(self, iteration: Iteration) -> Sequence[Write | Lost]:
        """What all iterations write. A buffer that is only reused needs no summary, so a failure
        counts only if the buffer is read after the loop."""
        try:
            return self._summary(iteration)
        except Unproved as failure:
            return [Lost(str(failure))]

    def _summary(self, iteration: Iteration) -> list[Write]:
        state = self._state(iteration)
        if state is None:
            writes = whole(self.writes[iteration.carried])
            return mapped([self._closed(write, iteration) for write in writes], iteration)
        if not self._others(state, iteration):
            with suppress(Unproved):
                return [reduced(state, iteration)]
        return [_at_iteration(self._invariant(iteration), iteration, iteration.trips - 1)]

    def _state(self, iteration: Iteration) -> Write | None:
        """The iteration's last write, if every iteration writes that same tile and nothing else."""
        writes = whole(self.writes[iteration.carried])
        if any(
            iteration.counter in i.free for w in writes for i in (*w.index, *w.parameters.values())
        ):
            return None
        left = unshadowed(writes, iteration.inside, iteration.buffer.name)
        return left[0] if len(left) == 1 else None

    def _others(self, write: Write, iteration: Iteration) -> frozenset[str]:
        return write.value.tensors & self.unknown - {iteration.carried}

    def _invariant(self, iteration: Iteration) -> Write:
        """The buffer's tile at the end of each iteration."""
        if iteration.carried not in self.invariants:
            earlier = f"an earlier iteration of {iteration.counter}"
            reason = f"{iteration.buffer.name} depends on what {earlier} wrote"
            self.invariants[iteration.carried] = Lost(reason)  # which also ends a circular argument
            if state := self._state(iteration):
                try:
                    self.invariants[iteration.carried] = self._solved(state, iteration)
                except Unproved as failure:
                    self.invariants[iteration.carried] = Lost(str(failure))
        return whole([self.invariants[iteration.carried]])[0]

    def _solved(self, state: Write, iteration: Iteration) -> Write:
        if iteration.carried not in state.value.tensors:
            return self._closed(state, iteration)
        require_wide(iteration)
        now = f"{iteration.counter}.now"
        so_far = replace(
            iteration,
            trips=Index.of(now) + 1,
            context=iteration.context.ranging({now: iteration.trips}),
        )
        widened = _widened(state.value, so_far, so_far.context.ranging(state.parameters))
        if widened is state.value and not self._others(
            state, iteration
        ):  # one element an iteration
            guess = reduced(state, so_far).value
        else:
            guess = self._first(replace(state, value=widened), so_far, self.unknown)
        invariant = replace(state, value=substitute(guess, {now: Index.of(iteration.counter)}))
        self._require_inductive(invariant, state, iteration)
        return invariant

    def _require_inductive(self, invariant: Write, state: Write, iteration: Iteration) -> None:
        name, context = iteration.buffer.name, iteration.context.ranging(state.parameters)
        first = self._first(state, iteration, self.unknown)
        claim = f"the invariant of {name} holds after the first iteration of {iteration.counter}"
        require_same(first, _at_iteration(invariant, iteration, ZERO).value, context, claim)
        if later := _later(iteration, state):
            readers = self._previous(self._others(state, iteration))
            readers[iteration.carried] = _reader(invariant, iteration)
            found = regrouped(later.simplify(state.value, readers), later)
            claim = f"each later iteration of {iteration.counter} keeps the invariant of {name}"
            if not are_same(found, regrouped(invariant.value, later), later, claim):
                raise Unproved(
                    f"the iterations of {iteration.counter} do not accumulate onto {name}: "
                    f"could not prove that {claim}"
                )

    def _first(self, write: Write, iteration: Iteration, carried: frozenset[str]) -> Term:
        """The value in the first iteration, where these buffers are as they were before the
        loop."""
        readers = {name: t.before for name, t in self.trips.items() if name in carried}
        value = _earliest(iteration, write).simplify(
            _at_iteration(write, iteration, ZERO).value, readers
        )
        return without_infinities(value)

    def _previous(self, carried: frozenset[str]) -> dict[str, Reader]:
        trips = (self.trips[name] for name in sorted(carried))
        return {
            iteration.carried: _reader(self._invariant(iteration), iteration) for iteration in trips
        }

    def _closed(self, write: Write, iteration: Iteration) -> Write:
        """The write, with the closed forms of the other buffers that it reads."""
        if not (others := self._others(write, iteration)):
            return write
        first = self._first(write, iteration, others)
        if not (later := _later(iteration, write)):
            return replace(write, value=first)
        value = with_reductions_joined(later.simplify(write.value, self._previous(others)), later)
        claim = f"all iterations of {iteration.counter} write {iteration.buffer.name} alike"
        if not are_same(
            first, substitute(value, {iteration.counter: ZERO}), _earliest(iteration, write), claim
        ):
            value = case([Index.of(iteration.counter) - 1], value, first)
        return replace(write, value=value)


def _earliest(iteration: Iteration, write: Write) -> Context:
    extents = {
        name: n.substitute({iteration.counter: ZERO}) for name, n in write.parameters.items()
    }
    return iteration.context.ranging(extents)


def _later(iteration: Iteration, write: Write) -> Context | None:
    """What is known in every iteration but the first, if there can be such an iteration."""
    if iteration.context.proves(
        text.equal(iteration.trips, Index.of(1)), f"{iteration.counter} has one iteration"
    ):
        return None
    context = iteration.inside.assuming(text.nonnegative(Index.of(iteration.counter) - 1))
    return context.ranging(write.parameters)


def _at_iteration(write: Write, iteration: Iteration, number: Index) -> Write:
    return replace(write, value=substitute(write.value, {iteration.counter: number}))


def _reader(invariant: Write, iteration: Iteration) -> Reader:
    """Reads the buffer as the iteration before this one left it."""
    previous = _at_iteration(invariant, iteration, Index.of(iteration.counter) - 1)
    return partial(read_back, iteration.buffer.name, [previous], iteration.before)


def _widened(term: Term, iteration: Iteration, context: Context) -> Term:
    """The term with each reduction over the iteration's tile made a reduction over the tiles of all
    iterations."""

    @cache
    def visit(part: Term) -> Term:
        if iteration.counter not in part.free:
            return part
        part = part.rebuilt(tuple(map(visit, part.children)), part.indices)
        if isinstance(part, Reduction) and part.free <= outside:
            return end_to_end(part.function, part, iteration, context) or part
        return part

    outside = term.free.union(iteration.trips.free)
    return visit(term)
