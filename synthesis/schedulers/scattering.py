"""Turns a stage that copies one row into the loop of a scatter."""

import math
from collections.abc import Callable
from dataclasses import replace

from tilewright.hardware.ir.kernel import Access, Body, Buffer, Call, Compute, Loop, Statement
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Read, replace_reads
from tilewright.synthesis.fusion.updates import Scattering


def each_row(
    body: Body,
    scatter: Scattering,
    counter: str,
    moved: Callable[[Call | Compute], Statement],
    first: Body = (),
) -> Loop:
    """Each iteration runs `first`, and then the body with each statement `moved`."""

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            parallel = statement.parallel and not scatter.adds
            return replace(statement, body=tuple(map(visit, statement.body)), parallel=parallel)
        return statement if isinstance(statement, Buffer) else moved(statement)

    return Loop(counter, Index.of(math.prod(scatter.rows.shape)), (*first, *map(visit, body)))


def row_number(scatter: Scattering, counter: str) -> Access:
    return Access(scatter.rows, (Index.of(counter),))


def for_row(access: Access, scatter: Scattering, counter: str) -> Access:
    """An access to the first row or slice, as one to that of this iteration."""
    if access.buffer == scatter.values:
        return Access(access.buffer, (access.address + Index.of(counter) * scatter.picked.stride,))
    return replace(access, picked=scatter.picked) if access.buffer == scatter.table else access


def compute_for_row(compute: Call | Compute, scatter: Scattering, counter: str) -> Compute:
    assert isinstance(compute, Compute)

    def later(at: tuple[Index, ...]) -> Read:
        return Read(
            scatter.values.name, for_row(Access(scatter.values, at), scatter, counter).index
        )

    result = for_row(compute.result, scatter, counter)
    return replace(
        compute,
        result=result,
        value=replace_reads(compute.value, {scatter.values.name: later}),
        hints=replace(compute.hints, ahead=()),
        row=row_number(scatter, counter) if result.picked else None,
    )
