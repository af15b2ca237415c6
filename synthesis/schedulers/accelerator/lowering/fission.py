"""Loop fission: the phases of a long iteration each run for several iterations in turn.

Iterations overlap only as far as banks and ports allow. Where one has several phases that use them,
the next can hardly begin before it ends. In a loop of one phase, the engines work as a pipeline."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilewright.hardware.accelerator.simulator.cost import duration, resources
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Loop,
    Operand,
    Statement,
    calls,
    statements,
)
from tilewright.hardware.ir.liveness import lifetimes
from tilewright.program.ir.index import Index
from tilewright.synthesis.fusion.spans import Span
from tilewright.synthesis.schedulers.loop_nest import Namer, divided

_HEAVY = 0.3  # of the work of an iteration's busiest statement


def distributed(
    body: Body, counter: str, size: int, target: AcceleratorTarget, namer: Namer
) -> tuple[Body, dict[Call, Call]]:
    """The nest with this counter's loop in runs of `size`, and the source of each new call."""
    distributor = _Distributor(namer)

    def visit(nest: Body, counters: Mapping[str, int]) -> Body:
        *before, loop = nest
        assert isinstance(loop, Loop)
        middle = {**counters, loop.counter: loop.trips.constant // 2}
        if loop.counter != counter:
            return *before, replace(loop, body=visit(loop.body, middle))
        starts = _phase_starts(loop.body, middle, target)
        if not starts or _carries(loop, target):
            return nest
        return *before, distributor(loop, min(size, loop.trips.constant), starts)

    return visit(body, {}), distributor.sources


def _phase_starts(body: Body, counters: Mapping[str, int], target: AcceleratorTarget) -> list[int]:
    """A phase ends before its work would return to an engine or a port that it has left. The light
    work at the start is a phase of its own, as it would find no gap in the others."""
    loads = [_loads((statement,), counters, target) for statement in body]
    least = _HEAVY * max(max(load.values(), default=0) for load in loads)
    banked = [span for b, span in lifetimes(body).items() if target.memories[b.memory].bank]
    starts, left, current = list[int](), set[str](), set[str]()
    for at, load in enumerate(loads):
        if load and load[held := max(load, key=load.__getitem__)] >= least:
            begins = not (current or starts) and any(last < at for _, last in banked)
            left |= set() if held[0] in current else current
            returns = not left.isdisjoint(held)
            if (begins or returns) and not any(first < at <= last for first, last in banked):
                starts, left, current = [*starts, at], set(), set()
            current = {*held} | (current if held[0] in current else set())
    return starts


def _loads(
    body: Body, counters: Mapping[str, int], target: AcceleratorTarget
) -> Counter[tuple[str, ...]]:
    """Nanoseconds, by engine and ports. Transfers fit in anywhere, and are left out."""
    loads = Counter[tuple[str, ...]]()
    for statement in body:
        if isinstance(statement, Loop):
            trips = statement.trips.evaluate(counters)
            inner = _loads(statement.body, {**counters, statement.counter: 0}, target)
            loads.update({held: ns * trips for held, ns in inner.items()})
        elif isinstance(statement, Call) and not _interleaves(statement, target):
            loads[resources(statement, target)] += round(duration(statement, target, counters))
    return loads


def _interleaves(call: Call, target: AcceleratorTarget) -> bool:
    return target.instructions[call.instruction].engine.interleaves


def _carries(loop: Loop, target: AcceleratorTarget) -> bool:
    """Whether an iteration writes to a buffer on the chip that outlives it."""
    own = {s.name for s in statements(loop.body) if isinstance(s, Buffer)}
    written = (
        call.accesses[name].buffer
        for call in calls(loop.body)
        for name in target.instructions[call.instruction].written
    )
    return any(target.memories[b.memory].on_chip and b.name not in own for b in written)


@dataclass
class _Distributor:
    """`sources` has the call that each new one was made from."""

    namer: Namer
    sources: dict[Call, Call] = field(default_factory=dict)

    def __call__(self, loop: Loop, size: int, starts: Collection[int]) -> Loop:
        """Runs of `size` iterations, with a loop for each stretch of the body between `starts`.
        A buffer that several use gets a place for each iteration."""
        stem, lives = loop.counter.rstrip("0123456789"), lifetimes(loop.body)
        outer = self.namer(stem)
        trips, run = divided(Span.whole(loop.trips.constant), size, outer, self.namer)
        shared = {
            buffer: replace(buffer, shape=(buffer.shape[0], size, *buffer.shape[1:]))
            for buffer, (first, last) in lives.items()
            if any(first < start <= last for start in starts)
        }
        body: list[Buffer | Loop] = []
        for start, stop in itertools.pairwise([0, *sorted(starts), len(loop.body)]):
            inner, part = Index.of(counter := self.namer(stem)), list[Statement]()
            for at in range(start, stop):
                born = [buffer for buffer, (first, _) in lives.items() if first == at]
                body += [shared[buffer] for buffer in born if buffer in shared]
                part += [buffer for buffer in born if buffer not in shared]
                part += [] if isinstance(loop.body[at], Buffer) else [loop.body[at]]
            moved = self._moved(tuple(part), {loop.counter: run.start + inner}, shared, inner)
            body.append(Loop(counter, run.size, tuple(moved)))
        return Loop(outer, trips, tuple(body))

    def _moved(
        self, body: Body, values: Mapping[str, Index], shared: Mapping[Buffer, Buffer], place: Index
    ) -> Iterator[Statement]:
        def operand(old: Operand) -> Operand:
            if not isinstance(old, Access):
                return old.substitute(values) if isinstance(old, Index) else old
            index = tuple(digit.substitute(values) for digit in old.index)
            if old.buffer in shared:
                return Access(shared[old.buffer], (index[0], place, *index[1:]))
            return replace(old, index=index)

        for old in body:
            if isinstance(old, Loop):
                inside = tuple(self._moved(old.body, values, shared, place))
                yield Loop(old.counter, old.trips.substitute(values), inside)
            elif isinstance(old, Call):
                extents = {
                    a: tuple(n.substitute(values) for n in e) for a, e in old.extents.items()
                }
                operands = {name: operand(one) for name, one in old.operands.items()}
                flags = {name: flag.substitute(values) for name, flag in old.flags.items()}
                new = Call(old.instruction, extents, operands, old.options, flags)
                self.sources[new] = old
                yield new
            else:
                yield old
