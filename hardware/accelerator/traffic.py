"""Counts the bytes that a kernel moves to and from main memory."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from tilewright.hardware.ir.kernel import Body, Buffer, Call, Compute, Loop
from tilewright.hardware.target import Target

_SAMPLED_ITERATIONS = 32  # of a longer loop whose iterations differ


def bytes_moved(body: Body, target: Target) -> float:
    def of_body(inside: Body, counters: Mapping[str, int]) -> float:
        return sum(
            of_statement(s, tuple((n, counters[n]) for n in sorted(s.shaping) if n in counters))
            for s in inside
            if not isinstance(s, Buffer)
        )

    @cache
    def of_statement(statement: Call | Compute | Loop, known: tuple[tuple[str, int], ...]) -> float:
        counters = dict(known)
        if isinstance(statement, Call):
            return _bytes_of_call(statement, counters, target)
        if isinstance(statement, Compute):
            return 0
        if (last := statement.trips.evaluate(counters) - 1) < 0:
            return 0
        *earlier, final = (
            of_body(statement.body, counters | {statement.counter: iteration})
            for iteration in [*range(0, last, -(-last // _SAMPLED_ITERATIONS) or 1), last]
        )
        return final + last * sum(earlier) / max(len(earlier), 1)

    return of_body(body, {})


def _bytes_of_call(call: Call, counters: Mapping[str, int], target: Target) -> int:
    total = 0
    for name, access in call.accesses.items():
        if not target.memories[access.buffer.memory].on_chip:
            moved = access.buffer.dtype.bytes
            for n in call.variables(
                *target.instructions[call.instruction].slots[name].axes
            ).values():
                moved *= n.evaluate(counters)
            total += moved
    return total
