"""Sums up what a whole loop writes, from one iteration with a symbolic counter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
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
)
from tilewright.verifier.kernels.memory import Lost, Write, never_collide
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved


@dataclass(frozen=True, eq=False)
class Iteration:
    """One iteration's view of a buffer. `carried` names what the buffer held when the iteration
    began, and `before` reads what it held before the loop. The context is the one outside the
    loop."""

    counter: str
    trips: Index  # at least 1
    buffer: Buffer
    carried: str
    before: Reader
    context: Context

    @property
    def inside(self) -> Context:
        return self.context.ranging({self.counter: self.trips})


Written = Mapping[Iteration, Sequence[Write | Lost]]  # by one iteration, to each buffer


def mapped(writes: Sequence[Write], loop: Iteration) -> list[Write]:
    """The writes of all iterations, where each iteration has its own tiles."""
    whole = [Write({loop.counter: loop.trips, **w.parameters}, w.index, w.value) for w in writes]
    claim = f"the iterations of {loop.counter} write disjoint tiles of {loop.buffer.name}"
    loop.context.require(never_collide(whole, [loop.counter]), claim)
    return [Write(w.parameters, w.index, _from_before(w.value, w, loop)) for w in whole]


def _from_before(term: Term, write: Write, loop: Iteration) -> Term:
    """The term, where no earlier iteration has touched the element that `write` writes."""
    if loop.carried not in term.tensors:
        return term
    if not _reads_only(term, Read(loop.carried, write.index)):
        raise Unproved(f"iterations of {loop.counter} share values through {loop.buffer.name}")
    return loop.context.ranging(write.parameters).simplify(term, {loop.carried: loop.before})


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
    for loop, own in list(written.items()):
        writes = [write for write in own if isinstance(write, Write)]
        others = (w for other, some in written.items() if other is not loop for w in some)
        shared = any(isinstance(w, Write) and loop.carried in w.value.tensors for w in others)
        moving = all(any(loop.counter in digit.free for digit in w.index) for w in writes)
        if shared and moving and len(writes) == len(own):
            readers = {loop.carried: partial(_untouched, loop, writes)}
            with suppress(Unproved):
                written = {
                    other: [_read_with(write, readers, loop) for write in some]
                    for other, some in written.items()
                }
    return written


def _untouched(loop: Iteration, writes: Sequence[Write], at: At, context: Context) -> Term:
    earlier = (Write({loop.counter: loop.trips, **w.parameters}, w.index, w.value) for w in writes)
    reached = text.any_of(write.reaches_otherwise(at, loop.counter) for write in earlier)
    claim = f"each iteration of {loop.counter} reads its own part of {loop.buffer.name}"
    context.require(text.negation(reached), claim)
    return loop.before(at, context)


def _read_with(write: Write | Lost, readers: Mapping[str, Reader], loop: Iteration) -> Write | Lost:
    if isinstance(write, Lost) or write.value.tensors.isdisjoint(readers):
        return write
    value = loop.inside.ranging(write.parameters).simplify(write.value, readers)
    return replace(write, value=value)


def require_wide(loop: Iteration) -> None:
    if loop.buffer.dtype not in (DType.F32, DType.I32, DType.I64):
        raise Unproved(f"the accumulator {loop.buffer.name} is not float32")


def reduced(write: Write, loop: Iteration) -> Write:
    """What is left in a tile that every iteration overwrites, or accumulates onto."""
    value, counter = write.value, Index.of(loop.counter)
    if loop.carried not in value.tensors:
        return Write(
            write.parameters, write.index, substitute(value, {loop.counter: loop.trips - 1})
        )
    failure = Unproved(
        f"the iterations of {loop.counter} do not accumulate onto {loop.buffer.name}"
    )
    if not isinstance(value, Apply) or value.function not in REDUCTIONS:
        raise failure
    require_wide(loop)
    step, old = sorted(value.arguments, key=lambda argument: loop.carried in argument.tensors)
    context = loop.context.ranging(write.parameters)
    later = context.assuming(text.nonnegative(counter - 1))
    if loop.carried in step.tensors or later.simplify(old) is not Read(loop.carried, write.index):
        raise failure
    initial = _from_before(substitute(old, {loop.counter: ZERO}), write, loop)
    total = reduction(value.function, loop.counter, ZERO, loop.trips, step)
    return Write(write.parameters, write.index, apply(value.function, initial, total))
