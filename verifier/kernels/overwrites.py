"""Proves that a kernel reads no element of an argument after a result has overwritten it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.hardware.ir.kernel import Access, Body, Buffer, Call, Compute, Kernel, Loop
from tilewright.hardware.target import Target
from tilewright.program.ir.index import ZERO, Index
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.verdicts import Unproved


class _Touch(NamedTuple):
    """An access, with the loops around it and its statement's position in each body."""

    access: Access
    is_known: bool  # or else a tensor decides where it is
    statement: Call | Compute
    loops: tuple[Loop, ...]
    path: tuple[int, ...]

    @property
    def ranges(self) -> dict[str, tuple[Index, Index]]:
        """The start and the length of each variable."""
        own = self.statement
        extents = own.extents if isinstance(own, Compute) else own.variables(*own.extents)
        counts = {loop.counter: loop.trips for loop in self.loops} | dict(extents)
        reductions = own.reductions if isinstance(own, Compute) else ()
        reduced = {r.variable: (r.start, r.stop - r.start) for r in reductions}
        return {name: (ZERO, count) for name, count in counts.items()} | reduced


def require_read_first(kernel: Kernel, target: Target, context: Context) -> None:
    touches = list(_touches(kernel.body, (), ())) if kernel.inplace else []
    for result, argument in kernel.overwritten.items():
        writes = [t for t in touches if t.access.buffer == result and _writes(t, target)]
        for read in (touch for touch in touches if touch.access.buffer == argument):
            for write in (write for write in writes if write.path[0] <= read.path[0]):
                _require_order(read, write, context)


def _require_order(read: _Touch, write: _Touch, context: Context) -> None:
    """If they meet, it is in one iteration of the loops that they share, and the read is first."""
    claim = f"no element of {read.access.buffer.name} is read after it is overwritten"
    if not (read.is_known and write.is_known):
        raise Unproved(f"could not prove that {claim}")
    other = {name: Index.of(f"{name}'") for name in write.ranges}
    for touch, names in ((read, {}), (write, other)):
        for name, (start, count) in touch.ranges.items():
            place = (Index.of(name) - start).substitute(names)
            context = context.assuming(text.within(place, count.substitute(names)))
    shared = [loop.counter for loop in read.loops if loop in write.loops]
    together = read.path == write.path and isinstance(read.statement, Compute)
    shared += read.statement.extents if together else ()
    in_step = text.all_of(text.equal(Index.of(name), other[name]) for name in shared)
    meet = text.equal(read.access.address, write.access.address.substitute(other))
    first = in_step if together or read.path < write.path else text.NEVER
    context.require(text.any_of([text.negation(meet), first]), claim)


def _writes(touch: _Touch, target: Target) -> bool:
    if isinstance(own := touch.statement, Compute):
        return touch.access == own.result
    return any(
        own.accesses[n] == touch.access for n in target.instructions[own.instruction].written
    )


def _touches(body: Body, loops: tuple[Loop, ...], path: tuple[int, ...]) -> Iterator[_Touch]:
    for position, statement in enumerate(body):
        if isinstance(statement, Loop):
            yield from _touches(statement.body, (*loops, statement), (*path, position))
        elif not isinstance(statement, Buffer):
            for access, is_known in _accesses(statement):
                yield _Touch(access, is_known, statement, loops, (*path, position))


def _accesses(statement: Call | Compute) -> Iterator[tuple[Access, bool]]:
    if isinstance(statement, Call):
        yield from ((access, not access.picked) for access in statement.accesses.values())
        return
    starts = {lookup.start for lookup in statement.lookups}
    yield from ((access, read not in starts) for read, access in statement.reads.items())
    yield from ((one, not one.picked) for one in (statement.result, statement.row) if one)
