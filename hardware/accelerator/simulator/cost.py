"""What one call costs: the resources that it holds, for how long, and the bytes that it moves."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Call, Operand
from tilewright.hardware.isa.formula import Facts
from tilewright.hardware.isa.instruction import CONSTANT, INDEX
from tilewright.hardware.isa.memory import Memory
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index


def tile_facts(memory: Memory, dtype: DType, pattern: Sequence[tuple[int, int]]) -> Facts:
    """`pattern` has a stride and a count for each axis that a run may span, outermost first."""
    moving = [(stride, count) for stride, count in pattern if count > 1]
    run = 1
    for stride, count in reversed(moving):
        if stride != run:
            break
        run *= count
    innermost = abs(moving[-1][0]) if moving else 0
    return Facts(memory.name, dtype, dtype.bytes, run, innermost * dtype.bytes)


def call_facts(call: Call, target: AcceleratorTarget, sizes: Mapping[str, int]) -> dict[str, Facts]:
    """`sizes` has the extent of each tile variable."""
    slots = target.instructions[call.instruction].slots

    def facts(name: str, operand: Operand) -> Facts:
        if not isinstance(operand, Access):
            return Facts(INDEX if isinstance(operand, Index) else CONSTANT)
        memory = target.memories[operand.buffer.memory]
        variables = call.variables(*slots[name].axes[memory.on_chip :])
        pattern = [(operand.address.factor(variable), sizes[variable]) for variable in variables]
        return tile_facts(memory, operand.buffer.dtype, pattern)

    return {name: facts(name, operand) for name, operand in call.operands.items()}


def duration(call: Call, target: AcceleratorTarget, counters: Mapping[str, int]) -> float:
    """Nanoseconds on its engine, at these values of the loop counters."""
    sizes = {name: n.evaluate(counters) for name, n in call.variables(*call.extents).items()}
    totals = {axis: math.prod(sizes[v] for v in call.variables(axis)) for axis in call.extents}
    instruction = target.instructions[call.instruction]
    return instruction.duration(call.options, call_facts(call, target, sizes), totals)


def resources(call: Call, target: AcceleratorTarget) -> tuple[str, ...]:
    """Its engine, and the shared ports that it holds for as long."""
    engine = target.instructions[call.instruction].engine.name
    return engine, *target.shared_ports(engine, {a.buffer.memory for a in call.accesses.values()})


def banks(call: Call, target: AcceleratorTarget) -> set[str]:
    """The buffers whose banks it holds for as long as its engine."""
    engine = target.instructions[call.instruction].engine.name
    memories = {p.memory for p in target.ports.values() if p.per_bank and engine in p.engines}
    return {a.buffer.name for a in call.accesses.values() if a.buffer.memory in memories}


def traffic(call: Call, target: AcceleratorTarget, counters: Mapping[str, int]) -> Counter[str]:
    """The bytes that it reads from main memory, and writes to it."""
    instruction, moved = target.instructions[call.instruction], Counter[str]()
    for name, access in call.accesses.items():
        if access.buffer.memory == target.main_memory.name:
            extents = call.variables(*instruction.slots[name].axes).values()
            size = math.prod(n.evaluate(counters) for n in extents) * access.buffer.dtype.bytes
            moved["written" if name in instruction.written else "read"] += size
    return moved
