"""Checks that a kernel is well formed: that every name in it means one thing, and that each call
has the parts that its instruction declares. The target's rules and the proof presume this."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Compute,
    Kernel,
    Loop,
    statements,
)
from tilewright.hardware.target import Target
from tilewright.program.ir.functions import FUNCTIONS, SYMBOLS
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.operators import REDUCTIONS
from tilewright.program.ir.sizes import lowest
from tilewright.program.ir.terms import (
    LINEAR,
    NOUGHT,
    Apply,
    Case,
    Link,
    Lookup,
    Number,
    Symbol,
    Term,
    subterms,
)


def malformations(kernel: Kernel, target: Target, functions: Collection[str]) -> Iterator[str]:
    body = (*kernel.arguments, *kernel.results, *kernel.body)
    buffers = {s.name for s in statements(body) if isinstance(s, Buffer)}
    counters = {s.counter for s in statements(body) if isinstance(s, Loop)}
    yield from (f"{n!r} is no name" for n in sorted(buffers | counters) if not n.isidentifier())
    yield from (f"{name} names a buffer and a counter" for name in sorted(buffers & counters))
    yield from _body(body, target, functions, frozenset())
    for buffer in (*kernel.arguments, *kernel.results):
        if buffer.memory != target.main_memory.name:
            yield f"{buffer.name} must be in {target.main_memory.name}"
    for statement in statements(kernel.body):
        if isinstance(statement, Buffer) and statement.dtype not in target.dtypes:
            yield f"{target.name} cannot store {statement.dtype}"
    for result, given in kernel.inplace:
        pair = (*kernel.results[result : result + 1], *kernel.arguments[given : given + 1])
        if len(pair) < 2 or pair[0] != replace(pair[1], name=pair[0].name):
            yield f"result {result} cannot lie in argument {given}"


def _body(
    body: Body, target: Target, functions: Collection[str], counters: frozenset[str]
) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, Loop):
            if statement.counter in counters or not statement.trips.free <= counters:
                yield f"the loop over {statement.counter} hides a counter or uses an unknown one"
            yield from _body(statement.body, target, functions, counters | {statement.counter})
        elif isinstance(statement, Buffer):
            yield from _buffer(statement, target)
        elif isinstance(statement, Compute):
            faults = _compute_faults(statement, functions, counters)
            yield from (f"a compute statement {fault}" for fault in faults)
        elif statement.instruction not in target.instructions:
            yield f"{target.name} has no instruction {statement.instruction}"
        else:
            yield from (f"{statement.instruction}: {v}" for v in _call(statement, target, counters))


def _buffer(buffer: Buffer, target: Target) -> Iterator[str]:
    if buffer.memory not in target.memories:
        yield f"{target.name} has no memory {buffer.memory}"
    if min(map(lowest, buffer.shape), default=1) < 1:
        yield f"{buffer.name} has no elements"


def _call(call: Call, target: Target, counters: frozenset[str]) -> Iterator[str]:
    instruction = target.instructions[call.instruction]
    for kind, given, declared in (
        ("axes", call.extents.keys(), instruction.axes),
        ("operands", {*call.operands, *instruction.defaults}, instruction.slots),
        ("options", call.options.keys(), instruction.options),
        ("flags", call.flags.keys(), instruction.flags),
    ):
        if given != set(declared):
            yield f"its {kind} are {', '.join(declared) or 'none'}"
    for option, choice in call.options.items():
        if choice not in instruction.options.get(option, [choice]):
            yield f"{option} cannot be {choice}"
    if not call.shaping.union(*(flag.free for flag in call.flags.values())) <= counters:
        yield "an extent or a flag uses an unknown counter"
    for name, operand in call.operands.items():
        if isinstance(operand, Access):
            yield from _buffer(operand.buffer, target)
            if len(operand.index) != len(operand.shape):
                yield f"{name} needs one index for each axis of {operand.buffer.name}"
            if bool(operand.picked) != (name in instruction.picks):
                yield f"{name} must {'not ' * bool(operand.picked)}be moved by rows"
        elif name in instruction.written:
            yield f"{name} must be in a buffer"
        elif isinstance(operand, Term) and not all(map(_is_arithmetic, subterms(operand))):
            yield f"{name} is no constant"


def _is_arithmetic(term: Term) -> bool:
    match term:
        case Apply(function, arguments):
            return function in FUNCTIONS and FUNCTIONS[function].arity == len(arguments)
        case Symbol(name):
            return name in SYMBOLS
    return isinstance(term, Number)


def _compute_faults(
    compute: Compute, functions: Collection[str], counters: frozenset[str]
) -> Iterator[str]:
    if sorted(buffer.name for buffer in compute.sources) != sorted(compute.value.tensors):
        yield "must list the buffers that it reads"
    else:
        yield from _variables(compute, counters)
        yield from _reductions(compute, counters)
        for term in subterms(compute.value):
            yield from _term(term, compute, functions)


def _variables(compute: Compute, counters: frozenset[str]) -> Iterator[str]:
    names = compute.variables
    if len({*names} - counters) < len(names) or not all(map(str.isidentifier, names)):
        yield "needs a name of its own for each variable"
    known = set(counters)
    for name, extent in compute.extents.items():
        if not extent.free <= known:
            yield f"has an extent of {name} that uses an unknown variable"
        known.add(name)
    if not compute.value.free | compute.result.address.free <= counters.union(compute.extents):
        yield "uses an unknown variable"
    if bool(compute.row) != bool(compute.result.picked):
        yield "has a row without a picked result, or the reverse"
    if compute.row and not (len(compute.row.index) == 1 and compute.row.address.free <= counters):
        yield "needs one flat index of loop counters for its row"
    accesses = [compute.result, *compute.reads.values(), *compute.hints.ahead]
    if any(len(access.index) != len(access.shape) for access in accesses):
        yield "needs one index for each axis of a buffer"
    indices = [index for term in subterms(compute.value) for index in term.indices]
    for index in (*indices, *compute.result.index):
        if any(not isinstance(a, str) and Index.of(a).free - counters for a, _ in index.parts):
            yield f"has the index {index}, which is not affine in its variables"


def _reductions(compute: Compute, counters: frozenset[str]) -> Iterator[str]:
    reductions, last = compute.reductions, [*compute.extents][-1:]
    if any(a.body is not b or a.function != b.function for a, b in itertools.pairwise(reductions)):
        yield "has more than one run of reductions"
    for reduction in reductions:
        link = reduction.body if isinstance(reduction.body, Link) else None
        if reduction.function not in ((LINEAR,) if link else REDUCTIONS):
            yield f"cannot reduce with {reduction.function}"
        if link or not reduction.start.free | reduction.stop.free <= counters:
            scans = (
                reductions == (compute.value,)
                and [reduction.stop - 1] == [*map(Index.of, last)]
                and reduction.start == ZERO
                and not compute.extents[last[0]].free
                and last[0] not in reduction.body.free
                and (not link or link.initial is NOUGHT)
                and compute.result.buffer not in compute.sources
            )
            if not scans:
                yield "has a reduction that is neither of a fixed range nor a scan of its last axis"


def _term(term: Term, compute: Compute, functions: Collection[str]) -> Iterator[str]:
    match term:
        case Apply(function, arguments):
            if function not in functions or FUNCTIONS[function].arity != len(arguments):
                yield f"cannot compute {function}"
        case Lookup(start, _, stride, rows) if len(start.index) != 1 or stride.free | rows.free:
            yield "has a lookup whose start is not flat, or whose rows vary"
        case Symbol(name) if name not in SYMBOLS:
            yield f"has the unknown constant {name}"
        case Link() if all(reduction.body is not term for reduction in compute.reductions):
            yield "has a link outside a scan"
        case Case() if not set(subterms(term)).isdisjoint(compute.reductions):
            yield "has a reduction under a guard"
