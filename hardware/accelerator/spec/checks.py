"""Finds the faults of a target file when it is read, rather than in the middle of a search.

Each fault is a ValueError that begins with its key."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable

from tilewright.hardware.accelerator.spec.schema import ChipFile, MemoryTable
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.isa.formula import Facts
from tilewright.hardware.isa.instruction import CONSTANT, INDEX, Instruction, Slot
from tilewright.hardware.isa.semantics import Choice, Ranges, Recurrence, read_choice, size_of
from tilewright.hardware.target_file import naming
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import Position, Read, subterms

_FIELD, _OPTIONAL = re.compile(r"\{([^{}]*)\}"), re.compile(r"<[^<>]*>")
_LONG_AXIS = 512  # the size at which a formula is tried, on an axis without a limit


def check_tables(file: ChipFile) -> None:
    """All but the instructions."""
    on_chip = [name for name, memory in file.memories.items() if memory.partitions]
    one_main = len(file.memories) - len(on_chip) == 1
    fault = "memories: give one without partitions, and at least one with them"
    _require(one_main and on_chip, fault)
    for name, memory in file.memories.items():
        _check_memory(name, memory)
    for name, port in file.ports.items():
        _known(f"ports.{name}.memory", [port.memory], on_chip)
        _known(f"ports.{name}.engines", port.engines, file.engines)
        banked = file.memories[port.memory].bank
        _require(banked or not port.per_bank, f"ports.{name}.per_bank: there are no banks")
    _check_choices(file)
    _require(DType.F32 in file.dtypes, "dtypes: f32 is missing, and sums are accumulated in it")
    _require(DType.F64 not in file.dtypes, "dtypes: only the host has f64")
    rates = file.peak.multiply_adds_per_ns
    _require(rates, "peak.multiply_adds_per_ns: give the rate of at least one dtype")
    _require(file.operand_limits.axes >= 2, "operand_limits.axes: a tile has two axes or more")
    with naming("print.imports"):
        _check_python("\n".join(file.print.imports))
    with naming("print.decorator"):
        _check_python(f"{file.print.decorator}\ndef kernel(): pass")
    _check_template("print.allocate", file.print.allocate, ("shape", "dtype", "memory"))


def check_target(target: AcceleratorTarget) -> None:
    for name, instruction in target.instructions.items():
        key = f"instructions.{name}"
        _check_names(key, instruction)
        with naming(f"{key}.meaning"):
            _check_meaning(instruction)
        _check_picks(f"{key}.picks", instruction, target.main_memory.name)
        _check_print(f"{key}.print", instruction)
        _try_formulas(instruction, target)
    main = target.main_memory.name
    uses = {
        name in instruction.written
        for instruction in target.selectable
        for name, slot in instruction.slots.items()
        if main in slot.memories and not instruction.picks
    }
    _require(False in uses, f"instructions: none that the search may select reads {main}")
    _require(True in uses, f"instructions: none that the search may select writes {main}")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _known(key: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        _require(name in known, f"{key}: '{name}' is none of {', '.join(known)}")


def _check_memory(name: str, memory: MemoryTable) -> None:
    key = f"memories.{name}"
    _require(name not in (CONSTANT, INDEX, "absent"), f"{key}: this name is reserved")
    _require(memory.bytes or not memory.partitions, f"{key}.bytes: give the size of a partition")
    _require(memory.partitions or not memory.bytes, f"{key}.bytes: the main memory has no size")
    _require(memory.bank <= memory.bytes, f"{key}.bank: a bank is larger than its partition")


def _check_choices(file: ChipFile) -> None:
    for kind, choices in file.choices.items():
        _require(choices, f"choices.{kind}: the table is empty")
        for name, table in choices.items():
            with naming(f"choices.{kind}.{name}.meaning"):
                read_choice(Choice(name, **dict(table)), Read("a", ()), Read("b", ()))
            _check_ranges(f"choices.{kind}.{name}.valid", table.valid)


def _check_ranges(key: str, ranges: Ranges) -> None:
    _require(all(low <= high for low, high in ranges), f"{key}: a range is [lowest, highest]")


def _check_names(key: str, instruction: Instruction) -> None:
    slots, axes = instruction.slots, instruction.axes
    _require(slots, f"{key}.operands: give the result, and then the inputs")
    for name, count in Counter([*slots, *axes, *instruction.options, *instruction.flags]).items():
        _require(count == 1, f"{key}: '{name}' names two of its operands, axes, options and flags")
    _known(f"{key}.limits", instruction.limits, axes)
    _known(f"{key}.single", sorted(instruction.single), axes)
    _known(f"{key}.defaults", instruction.defaults, list(slots)[1:])
    _known(f"{key}.valid", instruction.valid, slots)
    _known(f"{key}.align", instruction.align, slots)
    for name, ranges in instruction.valid.items():
        _check_ranges(f"{key}.valid.{name}", ranges)


def _check_picks(key: str, instruction: Instruction, main: str) -> None:
    slots = instruction.slots
    for moved, counting in instruction.picks.items():
        _known(key, [moved, counting], slots)
        _require(slots[moved].memories == (main,), f"{key}: '{moved}' must be in {main}")
        _require(slots[counting].dtypes == (DType.I32,), f"{key}: '{counting}' must be i32")
        plain = len(slots) == 3 and not (instruction.options or instruction.flags)
        _require(plain, f"{key}: only a copy can pick rows, with three operands and no options")


def _check_meaning(instruction: Instruction) -> None:
    slots, everywhere = instruction.slots, {*instruction.flags, *map(size_of, instruction.axes)}
    for options in instruction.settings():
        results = instruction.meaning(options, slots).results
        _require(instruction.result in results, "it must assign the first operand")
        for name, term in results.items():
            in_memory = {CONSTANT, INDEX}.isdisjoint(slots[name].memories)
            _require(in_memory, f"'{name}' is assigned, so it must be in a memory")
            provable = not any(isinstance(part, Recurrence | Position) for part in subterms(term))
            _require(provable or not instruction.selectable, "recur and % need selectable = false")
            extra = min(term.free - everywhere - set(slots[name].axes), default="").split(".")[0]
            _require(not extra, f"'{name}' depends on '{extra}', which is none of its axes")


def _check_python(text: str) -> None:
    try:
        ast.parse(text)
    except SyntaxError as error:
        raise ValueError(f"this would not print as Python: {error.msg}") from None


def _check_template(key: str, template: str, fields: Collection[str]) -> None:
    _known(key, _FIELD.findall(template), fields)
    with naming(key):
        for filled in (_OPTIONAL.sub("", template), _OPTIONAL.sub(lambda m: m[0][1:-1], template)):
            _check_python(_FIELD.sub("x", filled))


def _fields(name: str, slot: Slot) -> list[str]:
    if INDEX in slot.memories:
        return [f"{name}.{part}" for part in ("pattern", "offset", "step")]
    return [name, *(f"{name}.{axis}" for axis in slot.axes[1:] if CONSTANT not in slot.memories)]


def _check_print(key: str, instruction: Instruction) -> None:
    template, options = instruction.print, instruction.options
    fields = [field for name, slot in instruction.slots.items() for field in _fields(name, slot)]
    fields += [f"{n}.{part}" for n in instruction.picks for part in ("rows", "pattern", "offset")]
    _check_template(key, template, [*fields, *options, *instruction.flags])
    printed = {field.partition(".")[0] for field in _FIELD.findall(template)}
    chosen = (option for option, choices in options.items() if len(choices) > 1)
    for name in (*instruction.slots, *instruction.flags, *chosen):
        _require(name in printed, f"{key}: it leaves out {{{name}}}")
    for name in _FIELD.findall(_OPTIONAL.sub("", template)):
        _require(name not in instruction.defaults, f"{key}: put the optional {{{name}}} in <...>")


def _try_formulas(instruction: Instruction, target: AcceleratorTarget) -> None:
    """On the smallest and the largest tile. A formula that fails says so itself."""
    largest = {axis: instruction.limits.get(axis, _LONG_AXIS) for axis in instruction.axes}
    for sizes in (dict.fromkeys(largest, 1), largest):
        for options in instruction.settings():
            for dtype, side in ((DType.F32, 0), (DType.BF16, -1)):
                facts = {
                    name: _facts(slot, slot.memories[side], dtype, sizes, target)
                    for name, slot in instruction.slots.items()
                }
                if instruction.refusal(options, facts) is None:
                    instruction.duration(options, facts, sizes)


def _facts(
    slot: Slot, memory: str, dtype: DType, sizes: dict[str, int], target: AcceleratorTarget
) -> Facts:
    if memory not in target.memories:
        return Facts(memory)
    dtype = dtype if dtype in (slot.dtypes or [dtype]) else slot.dtypes[0]
    run = sizes[slot.axes[-1]]
    return Facts(memory, dtype, dtype.bytes, run, dtype.bytes if run > 1 else 0)
