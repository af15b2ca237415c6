"""A scatter on a chip: each row's number is loaded, and its stores take it as their offset."""

from dataclasses import replace

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Buffer, Call, Compute, Operand
from tilewright.hardware.isa.instruction import Instruction
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.terms import Read
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.updates import Scattering
from tilewright.synthesis.instructions.table import instruction_table
from tilewright.synthesis.schedulers.candidates import Lowered
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.scattering import each_row, for_row, row_number


def scattered(
    lowered: Lowered, scatter: Scattering, target: AcceleratorTarget, namer: Namer
) -> Lowered:
    counter, origins = namer("row"), {}
    tile = Buffer(namer("index"), target.work_memory.name, DType.I32, (1, 1))
    number = Access(tile, (ZERO, ZERO))
    store = next(one for one in target.selectable if one.result in one.picks)

    def moved(call: Call | Compute) -> Call:
        assert isinstance(call, Call)
        accesses = {name: for_row(one, scatter, counter) for name, one in call.accesses.items()}
        new = replace(call, operands={**call.operands, **accesses})
        if any(access.picked for access in accesses.values()):
            new = _picking(new, store, number)
        origins[new] = lowered.origins[call]
        return new

    first = tile, _load(number, row_number(scatter, counter), target)
    return Lowered((each_row(lowered.body, scatter, counter, moved, first),), origins)


def _picking(call: Call, store: Instruction, number: Access) -> Call:
    operands: dict[str, Operand] = {**call.operands, store.picks[store.result]: number}
    if operands.keys() != store.slots.keys():
        raise Infeasible(f"cannot store a row with {store.name} in place of {call.instruction}")
    return Call(store.name, {a: call.extents.get(a, ()) for a in store.axes}, operands, {}, {})


def _load(tile: Access, source: Access, target: AcceleratorTarget) -> Call:
    for form in instruction_table(target).forms:
        one, copied = form.instruction, form.element
        if isinstance(copied, Read) and source.buffer.memory in one.slots[copied.tensor].memories:
            operands = {one.result: tile, copied.tensor: source}
            return Call(one.name, dict.fromkeys(one.axes, ()), operands, form.options, form.flags)
    raise Infeasible("has no instruction to load an index")
