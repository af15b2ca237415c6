"""Sums up what all iterations of a loop write, from what one iteration with a symbolic counter
writes."""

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
    Read,
    Reduction,
    Term,
    apply,
    reduction,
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
class Iteration(Count):
    """One iteration's view of a buffer. `carried` names what the buffer held when the iteration
    began, and `before` reads what it held before the loop. The context is the one outside the
    loop."""

    buffer: Buffer
    carried: str
    before: Reader
    context: Context

    @property
    def inside(self) -> Context:
        return self.context.ranging({self.counter: self.trips})


Written = Mapping[Iteration, Sequence[Write | Lost]]  # by one iteration, to each buffer


def mapped(writes: Sequence[Write], iteration: Iteration) -> list[Write]:
    """The writes of all iterations, where each iteration has its own tiles."""
    whole = [
        Write({iteration.counter: iteration.trips, **w.parameters}, w.index, w.value)
        for w in writes
    ]
    claim = f"the iterations of {iteration.counter} write disjoint tiles of {iteration.buffer.name}"
    iteration.context.require(never_collide(whole, [iteration.counter]), claim)
    return [Write(w.parameters, w.index, _from_before(w.value, w, iteration)) for w in whole]


def _from_before(term: Term, write: Write, iteration: Iteration) -> Term:
    """The term, where no earlier iteration has touched the element that `write` writes."""
    if iteration.carried not in term.tensors:
        return term
    if not _reads_only(term, Read(iteration.carried, write.index)):
        raise Unproved(
            f"iterations of {iteration.counter} share values through {iteration.buffer.name}"
        )
    return iteration.context.ranging(write.parameters).simplify(
        term, {iteration.carried: iteration.before}
    )


def _reads_only(term: Term, element: Read) -> bool:
    """Whether every read of the element's tensor is that element, with no variable rebound."""
    parts = [part for part in subterms(term) if element.tensor in part.tensors]
    bound = {part.variable for part in parts if isinstance(part, Reduction)}
    reads = {part for part in parts if isinstance(part, Read)}
    return reads == {element} and bound.isdisjoint(element.free)


def with_own_tiles_read(written: Written) -> Written:
    """Where each iteration reads a buffer only at tiles that no other iteration writes, it finds
    what was there before the loop. A scan's carries are such a buffer, in a loop over its other
    axes."""
    for iteration, own in list(written.items()):
        writes = [write for write in own if isinstance(write, Write)]
        others = (w for other, some in written.items() if other is not iteration for w in some)
        shared = any(isinstance(w, Write) and iteration.carried in w.value.tensors for w in others)
        moving = all(any(iteration.counter in digit.free for digit in w.index) for w in writes)
        if shared and moving and len(writes) == len(own):
            readers = {iteration.carried: partial(_untouched, iteration, writes)}
            with suppress(Unproved):
                written = {
                    other: [_read_with(write, readers, iteration) for write in some]
                    for other, some in written.items()
                }
    return written


def _untouched(iteration: Iteration, writes: Sequence[Write], at: At, context: Context) -> Term:
    earlier = (
        Write({iteration.counter: iteration.trips, **w.parameters}, w.index, w.value)
        for w in writes
    )
    reached = text.any_of(write.reaches_otherwise(at, iteration.counter) for write in earlier)
    claim = f"each iteration of {iteration.counter} reads its own part of {iteration.buffer.name}"
    context.require(text.negation(reached), claim)
    return iteration.before(at, context)


def _read_with(
    write: Write | Lost, readers: Mapping[str, Reader], iteration: Iteration
) -> Write | Lost:
    if isinstance(write, Lost) or write.value.tensors.isdisjoint(readers):
        return write
    value = iteration.inside.ranging(write.parameters).simplify(write.value, readers)
    return replace(write, value=value)


def require_wide(iteration: Iteration) -> None:
    if iteration.buffer.dtype not in (DType.F32, DType.I32):
        raise Unproved(f"the accumulator {iteration.buffer.name} is not float32")


def reduced(write: Write, iteration: Iteration) -> Write:
    """What is left in a tile that every iteration overwrites, or accumulates onto."""
    value, counter = write.value, Index.of(iteration.counter)
    if iteration.carried not in value.tensors:
        return Write(
            write.parameters,
            write.index,
            substitute(value, {iteration.counter: iteration.trips - 1}),
        )
    failure = Unproved(
        f"the iterations of {iteration.counter} do not accumulate onto {iteration.buffer.name}"
    )
    if not isinstance(value, Apply) or value.function not in REDUCTIONS:
        raise failure
    require_wide(iteration)
    step, old = sorted(value.arguments, key=lambda argument: iteration.carried in argument.tensors)
    context = iteration.context.ranging(write.parameters)
    later = context.assuming(text.nonnegative(counter - 1))
    if iteration.carried in step.tensors or later.simplify(old) is not Read(
        iteration.carried, write.index
    ):
        raise failure
    initial = _from_before(substitute(old, {iteration.counter: ZERO}), write, iteration)
    total = end_to_end(value.function, step, iteration, context)
    total = total or reduction(value.function, iteration.counter, ZERO, iteration.trips, step)
    return Write(write.parameters, write.index, apply(value.function, initial, total))


def end_to_end(function: str, step: Term, iteration: Count, context: Context) -> Term | None:
    """The reduction of `step` over all iterations as one reduction, if the iterations' own
    reductions join end to end."""
    around: list[Reduction] = []
    inner = step
    while isinstance(inner, Reduction) and inner.function == function:
        taken = step.free.union([iteration.counter], (outer.variable for outer in around))
        inner = inner.renamed(unused("k", taken)) if inner.variable in taken else inner
        ends = inner.start.free | inner.stop.free
        if ends.isdisjoint(outer.variable for outer in around):
            for shift in _shifts(inner, iteration.counter):
                if joined := _joined(inner, shift, iteration, context):
                    for outer in reversed(around):
                        joined = Reduction(
                            function, outer.variable, outer.start, outer.stop, joined
                        )
                    return joined
        if iteration.counter in ends:
            break
        around.append(inner)
        inner = inner.body
    return None


def with_parts_joined(value: Term, extents: Mapping[str, Index], context: Context) -> Term:
    """A reduction of partial results, as one reduction. `extents` are the tile's, and none is 0."""
    if not isinstance(value, Reduction) or extents.get(value.variable) != value.stop - value.start:
        return value
    count, others = Count(value.variable, value.stop), {**extents}
    del others[value.variable]
    joins = value.start == ZERO and value.function in REDUCTIONS
    return (
        joins and end_to_end(value.function, value.body, count, context.ranging(others))
    ) or value


def _shifts(tile: Reduction, counter: str) -> Iterator[int]:
    """Guesses at how far the reduction's variable moves from one iteration to the next."""
    for term in subterms(tile.body):
        for index in term.indices:
            if index.factor(tile.variable) and index.factor(counter):
                yield index.factor(counter) // index.factor(tile.variable)
                return
    if tile.variable not in tile.body.free:
        yield from (n.constant for n in options_of(tile.stop - tile.start) if not n.parts)


def _joined(tile: Reduction, shift: int, iteration: Count, context: Context) -> Term | None:
    counter = Index.of(iteration.counter)
    body = substitute(tile.body, {tile.variable: Index.of(tile.variable) - counter * shift})
    if iteration.counter in body.free:
        return None
    start, stop = tile.start + counter * shift, least(tile.stop + counter * shift)
    last = text.equal(counter, iteration.trips - 1)
    adjacent = text.any_of(
        [last, text.equal(stop, start.substitute({iteration.counter: counter + 1}))]
    )
    claim = f"the tiles that are reduced over {iteration.counter} join end to end"
    goal = text.all_of([text.nonnegative(stop - start), adjacent])
    if not context.ranging({iteration.counter: iteration.trips}).proves(goal, claim):
        return None
    first, end = (
        start.substitute({iteration.counter: ZERO}),
        stop.substitute({iteration.counter: iteration.trips - 1}),
    )
    return reduction(tile.function, tile.variable, first, least(end), body)
