"""What one call costs: the resources that it holds, for how long, and the bytes that it moves."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Call, tile_variable
from tilewright.hardware.isa.formula import Facts
from tilewright.hardware.isa.instruction import CONSTANT, INDEX
from tilewright.hardware.isa.memory import Memory
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index

_facts = lru_cache(maxsize=4096)(Facts)


def tile_facts(memory: Memory, dtype: DType, pattern: Sequence[tuple[int, int]]) -> Facts:
    """`pattern` has a stride and a count for each axis that a run may span, outermost first."""
    run, innermost = 1, 0
    for stride, count in reversed(pattern):
        if count > 1:
            if run == 1:
                innermost = abs(stride)
            if stride != run:
                break
            run *= count
    return _facts(memory.name, dtype, dtype.bytes, run, innermost * dtype.bytes)


def call_facts(call: Call, target: AcceleratorTarget, sizes: Mapping[str, int]) -> dict[str, Facts]:
    """`sizes` has the extent of each tile variable."""
    slots, facts = target.instructions[call.instruction].slots, {}
    for name, operand in call.operands.items():
        if isinstance(operand, Access):
            memory, strides = target.memories[operand.buffer.memory], _strides(operand)
            variables = call.variables(*slots[name].axes[memory.on_chip :])
            pattern = [(strides.get(variable, 0), sizes[variable]) for variable in variables]
            facts[name] = tile_facts(memory, operand.buffer.dtype, pattern)
        else:
            facts[name] = Facts(INDEX if isinstance(operand, Index) else CONSTANT)
    return facts


def _strides(access: Access) -> dict[str, int]:
    """Each variable's factor in the address, which costs more to build."""
    strides, step = dict[str, int](), 1
    for digit, extent in zip(reversed(access.index), reversed(access.shape), strict=True):
        for atom, factor in digit.parts:
            if isinstance(atom, str):
                strides[atom] = strides.get(atom, 0) + factor * step
        step *= extent
    return strides


def duration(call: Call, target: AcceleratorTarget, counters: Mapping[str, int]) -> float:
    """Nanoseconds on its engine, at these values of the loop counters."""
    sizes, totals = {}, dict.fromkeys(call.extents, 1)
    for axis, extents in call.extents.items():
        for position, extent in enumerate(extents):
            size = sizes[tile_variable(axis, position)] = extent.evaluate(counters)
            totals[axis] *= size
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
            picks = instruction.slots[instruction.picks.get(name, name)]
            extents = call.variables(*instruction.slots[name].axes, *picks.axes).values()
            size = math.prod(n.evaluate(counters) for n in extents) * access.buffer.dtype.bytes
            moved["written" if name in instruction.written else "read"] += size
    return moved
