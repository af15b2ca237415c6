"""Checks that a kernel is well formed: that every name in it means one thing, and that each call
has the parts that its instruction declares. The target's rules and the proof presume this."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tilewright.hardware.kernel import Access, Body, Buffer, Call, Kernel, Loop, Sweep, statements
from tilewright.hardware.sweep_rules import sweep_faults
from tilewright.hardware.target import Target
from tilewright.program.functions import FUNCTIONS, SYMBOLS
from tilewright.program.terms import Apply, Number, Symbol, Term, subterms


def malformations(kernel: Kernel, target: Target, functions: Collection[str]) -> Iterator[str]:
    body = (*kernel.arguments, *kernel.results, *kernel.body)
    buffers = {s.name for s in statements(body) if isinstance(s, Buffer)}
    counters = {s.counter for s in statements(body) if isinstance(s, Loop)}
    yield from (
        f"{name!r} is no name" for name in sorted(buffers | counters) if not name.isidentifier()
    )
    yield from (f"{name} names a buffer and a counter" for name in sorted(buffers & counters))
    yield from _body(body, target, functions, frozenset())
    for buffer in (*kernel.arguments, *kernel.results):
        if buffer.memory != target.main_memory.name:
            yield f"{buffer.name} must be in {target.main_memory.name}"
    for statement in statements(kernel.body):
        if isinstance(statement, Buffer) and statement.dtype not in target.dtypes:
            yield f"{target.name} cannot store {statement.dtype}"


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
        elif isinstance(statement, Sweep):
            yield from (
                f"a sweep {fault}" for fault in sweep_faults(statement, functions, counters)
            )
        elif statement.instruction not in target.instructions:
            yield f"{target.name} has no instruction {statement.instruction}"
        else:
            yield from (f"{statement.instruction}: {v}" for v in _call(statement, target, counters))


def _buffer(buffer: Buffer, target: Target) -> Iterator[str]:
    if buffer.memory not in target.memories:
        yield f"{target.name} has no memory {buffer.memory}"
    if min(buffer.shape, default=1) < 1:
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
