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

    def __init__(self, loops: Mapping[Iteration, Sequence[Write | Lost]]) -> None:
        self.loops = {loop.carried: loop for loop in loops}
        self.writes = {loop.carried: writes for loop, writes in loops.items()}
        self.unknown = frozenset(self.loops)
        self.invariants: dict[str, Write | Lost] = {}

    def summary(self, loop: Iteration) -> Sequence[Write | Lost]:
        """What all iterations write. A buffer that is only reused needs no summary, so a failure
        counts only if the buffer is read after the loop."""
        try:
            return self._summary(loop)
        except Unproved as failure:
            return [Lost(str(failure))]

    def _summary(self, loop: Iteration) -> list[Write]:
        state = self._state(loop)
        if state is None:
            writes = whole(self.writes[loop.carried])
            return mapped([self._closed(write, loop) for write in writes], loop)
        if not self._others(state, loop):
            with suppress(Unproved):
                return [reduced(state, loop)]
        return [_at_iteration(self._invariant(loop), loop, loop.trips - 1)]

    def _state(self, loop: Iteration) -> Write | None:
        """The iteration's last write, if every iteration writes that same tile and nothing else."""
        writes = whole(self.writes[loop.carried])
        if any(loop.counter in i.free for w in writes for i in (*w.index, *w.parameters.values())):
            return None
        left = unshadowed(writes, loop.inside, loop.buffer.name)
        return left[0] if len(left) == 1 else None

    def _others(self, write: Write, loop: Iteration) -> frozenset[str]:
        return write.value.tensors & self.unknown - {loop.carried}

    def _invariant(self, loop: Iteration) -> Write:
        """The buffer's tile at the end of each iteration."""
        if loop.carried not in self.invariants:
            earlier = f"an earlier iteration of {loop.counter}"
            reason = f"{loop.buffer.name} depends on what {earlier} wrote"
            self.invariants[loop.carried] = Lost(reason)  # which also ends a circular argument
            if state := self._state(loop):
                try:
                    self.invariants[loop.carried] = self._solved(state, loop)
                except Unproved as failure:
                    self.invariants[loop.carried] = Lost(str(failure))
        return whole([self.invariants[loop.carried]])[0]

    def _solved(self, state: Write, loop: Iteration) -> Write:
        if loop.carried not in state.value.tensors:
            return self._closed(state, loop)
        require_wide(loop)
        now = f"{loop.counter}.now"
        so_far = replace(
            loop, trips=Index.of(now) + 1, context=loop.context.ranging({now: loop.trips})
        )
        widened = _widened(state.value, so_far, so_far.context.ranging(state.parameters))
        if widened is state.value and not self._others(state, loop):  # one element an iteration
            guess = reduced(state, so_far).value
        else:
            guess = self._first(replace(state, value=widened), so_far, self.unknown)
        invariant = replace(state, value=substitute(guess, {now: Index.of(loop.counter)}))
        self._require_inductive(invariant, state, loop)
        return invariant

    def _require_inductive(self, invariant: Write, state: Write, loop: Iteration) -> None:
        name, context = loop.buffer.name, loop.context.ranging(state.parameters)
        first = self._first(state, loop, self.unknown)
        claim = f"the invariant of {name} holds after the first iteration of {loop.counter}"
        require_same(first, _at_iteration(invariant, loop, ZERO).value, context, claim)
        if later := _later(loop, state):
            readers = self._previous(self._others(state, loop))
            readers[loop.carried] = _reader(invariant, loop)
            found = regrouped(later.simplify(state.value, readers), later)
            claim = f"each later iteration of {loop.counter} keeps the invariant of {name}"
            if not are_same(found, regrouped(invariant.value, later), later, claim):
                raise Unproved(
                    f"the iterations of {loop.counter} do not accumulate onto {name}: "
                    f"could not prove that {claim}"
                )

    def _first(self, write: Write, loop: Iteration, carried: frozenset[str]) -> Term:
        """The value in the first iteration, with these buffers as they were before the loop."""
        readers = {name: t.before for name, t in self.loops.items() if name in carried}
        value = _earliest(loop, write).simplify(_at_iteration(write, loop, ZERO).value, readers)
        return without_infinities(value)

    def _previous(self, carried: frozenset[str]) -> dict[str, Reader]:
        loops = (self.loops[name] for name in sorted(carried))
        return {loop.carried: _reader(self._invariant(loop), loop) for loop in loops}

    def _closed(self, write: Write, loop: Iteration) -> Write:
        """The write, with the closed forms of the other buffers that it reads."""
        if not (others := self._others(write, loop)):
            return write
        first = self._first(write, loop, others)
        if not (later := _later(loop, write)):
            return replace(write, value=first)
        value = with_reductions_joined(later.simplify(write.value, self._previous(others)), later)
        claim = f"all iterations of {loop.counter} write {loop.buffer.name} alike"
        if not are_same(
            first, substitute(value, {loop.counter: ZERO}), _earliest(loop, write), claim
        ):
            value = case([Index.of(loop.counter) - 1], value, first)
        return replace(write, value=value)


def _earliest(loop: Iteration, write: Write) -> Context:
    extents = {name: n.substitute({loop.counter: ZERO}) for name, n in write.parameters.items()}
    return loop.context.ranging(extents)


def _later(loop: Iteration, write: Write) -> Context | None:
    """What is known in every iteration but the first, if there can be such an iteration."""
    if loop.context.proves(
        text.equal(loop.trips, Index.of(1)), f"{loop.counter} has one iteration"
    ):
        return None
    context = loop.inside.assuming(text.nonnegative(Index.of(loop.counter) - 1))
    return context.ranging(write.parameters)


def _at_iteration(write: Write, loop: Iteration, number: Index) -> Write:
    return replace(write, value=substitute(write.value, {loop.counter: number}))


def _reader(invariant: Write, loop: Iteration) -> Reader:
    """Reads the buffer as the iteration before this one left it."""
    previous = _at_iteration(invariant, loop, Index.of(loop.counter) - 1)
    return partial(read_back, loop.buffer.name, [previous], loop.before)


def _widened(term: Term, loop: Iteration, context: Context) -> Term:
    """The term with each reduction over one iteration's tile widened to the tiles of all."""

    @cache
    def visit(part: Term) -> Term:
        if loop.counter not in part.free:
            return part
        part = part.rebuilt(tuple(map(visit, part.children)), part.indices)
        if isinstance(part, Reduction) and part.free <= outside:
            return end_to_end(part.function, part, loop, context) or part
        return part

    outside = term.free.union(loop.trips.free)
    return visit(term)
