"""Turns the views that an instruction is given into one call of the kernel IR, and checks them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.hardware.accelerator.nki.patterns import Pattern, common_counts, merged, regrouped
from tilewright.hardware.accelerator.nki.tiles import Tile
from tilewright.hardware.accelerator.simulator.cost import call_facts
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Call, Operand, tile_variable
from tilewright.hardware.isa.instruction import Instruction
from tilewright.program.ir.index import Index, total
from tilewright.program.ir.terms import Term

QUADRANT = 32  # partitions; a compute engine starts at the edge of one


class Affine(NamedTuple):
    """An operand that is computed from the position in the tile, as `iota`'s is."""

    step: int  # from one partition to the next
    pattern: Pattern
    offset: int


class Misfit(Exception):
    """The operands break a rule. The text starts with an operand's name, if it is about one."""


def counter(operand: str) -> str:
    """The counter that says where in its buffer an operand starts."""
    return f"{operand}_at"


def laid_out(
    blank: Call,
    operands: Mapping[str, Tile | Term | Affine],
    parts: Mapping[str, Any],
    target: AcceleratorTarget,
) -> Call:
    instruction = target.instructions[blank.instruction]
    walk = _Walk(instruction, parts)
    tiles = {name: tile for name, tile in operands.items() if isinstance(tile, Tile)}
    for name, tile in tiles.items():
        if tile.on_chip:
            _check_view(name, tile, instruction, target)
            walk.add(name, _on_chip(name, tile, instruction.slots[name].axes, parts))
    for name, operand in operands.items():
        if isinstance(operand, Affine):
            height = walk.sizes[instruction.slots[name].axes[0]][0]
            walk.add(name, [[(operand.step, height)], operand.pattern])
        elif isinstance(operand, Tile) and not operand.on_chip:
            walk.add(name, walk.off_chip(name, operand, target.work_memory.partitions))
    counts = walk.counts()
    call = replace(
        blank,
        extents={axis: tuple(map(Index.of, counts[axis])) for axis in instruction.axes},
        operands={name: walk.operand(name, value, counts) for name, value in operands.items()},
    )
    _check_call(call, instruction, walk, target)
    return call


def _on_chip(
    name: str, tile: Tile, axes: tuple[str, ...], parts: Mapping[str, Any]
) -> list[Pattern]:
    """The view's pattern along each axis of the instruction."""
    height, free = [(1, tile.shape[0])], tile.pattern[1:]
    if len(axes) == 1 and tile.size != tile.shape[0]:
        raise Misfit(f"{name} must have one element in each partition")
    if len(axes) <= 2:
        return [height, free][: len(axes)]
    given = parts.get(f"{name}.{axes[-1]}") or ()
    last = sorted(axis + tile.ndim if axis < 0 else axis for axis in given)
    kept = len(free) - len(last)
    if kept < 0 or last != list(range(kept + 1, tile.ndim)):
        raise Misfit(f"{name} can only be reduced along its last axes, and not across partitions")
    return [height, free[:kept], free[kept:]]


class _Walk:
    """The one loop nest in which an instruction walks all its operands."""

    def __init__(self, instruction: Instruction, parts: Mapping[str, Any]) -> None:
        self.instruction, self.parts = instruction, parts
        self.sizes: dict[str, tuple[int, str]] = {}  # by axis, with the operand that fixed it
        self.patterns: dict[str, dict[str, Pattern]] = {}

    def add(self, name: str, patterns: list[Pattern]) -> None:
        axes = self.instruction.slots[name].axes
        self.patterns[name] = dict(zip(axes, map(merged, patterns), strict=True))
        for axis, pattern in zip(axes, patterns, strict=True):
            size = math.prod(count for _, count in pattern)
            wanted, other = self.sizes.setdefault(axis, (size, name))
            if size != wanted:
                unit = "partitions" if axis == axes[0] else "elements in a partition"
                raise Misfit(f"{name} has {size} {unit}, but {other} calls for {wanted}")

    def off_chip(self, name: str, tile: Tile, partitions: int) -> list[Pattern]:
        """Off the chip, only the order of the elements counts."""
        if self.sizes:
            sizes = [self.sizes[axis][0] for axis in self.instruction.slots[name].axes]
        else:
            height = math.gcd([*merged(tile.pattern), (1, 1)][0][1], partitions)
            sizes = [height, tile.size // height]
        if (groups := regrouped(tile.pattern, sizes)) is None:
            raise Misfit(f"{name} has the shape {list(tile.shape)}, which does not fill {sizes}")
        return groups

    def counts(self) -> dict[str, list[int]]:
        found = {}
        for axis in self.instruction.axes:
            counts = common_counts(p[axis] for p in self.patterns.values() if axis in p)
            if counts is None:
                raise Misfit("the simulator cannot walk these strided views side by side")
            found[axis] = counts
        return found

    def operand(
        self, name: str, value: Tile | Term | Affine, counts: Mapping[str, list[int]]
    ) -> Operand:
        """A tile's buffer is only a placeholder, named after the operand."""
        if isinstance(value, Term):
            return value
        height, *free = (self._along(name, axis, counts[axis]) for axis in self.patterns[name])
        if isinstance(value, Affine):
            return total([height, *free]) + value.offset
        kind = value.storage.kind
        buffer, start = replace(kind.buffer, name=name), Index.of(counter(name))
        if not value.on_chip:
            return Access(
                buffer, (total([start, height, *free]),), self.parts.get(f"{name}.picked")
            )
        top, within = divmod(value.offset - value.offset % kind.period, kind.buffer.row)
        return Access(buffer, (height + top, total([start, *free]) + within))

    def _along(self, name: str, axis: str, counts: list[int]) -> Index:
        groups = regrouped(self.patterns[name][axis], counts) or []
        return total(Index.of(tile_variable(axis, at)) * g[0][0] for at, g in enumerate(groups))


def _check_view(name: str, tile: Tile, instruction: Instruction, target: AcceleratorTarget) -> None:
    kind, limits, height = tile.storage.kind, target.operand_limits, tile.shape[0]
    if height > 1 and tile.strides[0] != kind.buffer.row:
        raise Misfit(f"{name} must take its partitions in order, not strided or broadcast")
    if instruction.print.startswith("nisa.dma_"):
        return
    box, free = tile.box, merged(tile.pattern[1:])
    multiple = max(QUADRANT, 1 << (height - 1).bit_length())
    if box.top % multiple:
        raise Misfit(f"{name} starts at partition {box.top}, which is no multiple of {multiple}")
    if 1 + len(free) > limits.axes or tile.size // height > limits.elements:
        most = f"{limits.axes} axes or {limits.elements} elements in a partition"
        raise Misfit(f"{name} has more than {most}")
    if any(abs(stride) > limits.stride for stride, _ in free):
        raise Misfit(f"{name} has a stride above {limits.stride}")
    bank = kind.memory.bank // kind.buffer.dtype.bytes
    if bank and instruction.engine.name == "tensor" and box.left // bank != box.right // bank:
        raise Misfit(f"{name} must lie in one bank of {bank} elements")


def _check_call(
    call: Call, instruction: Instruction, walk: _Walk, target: AcceleratorTarget
) -> None:
    for axis, (size, name) in walk.sizes.items():
        if size > instruction.limits.get(axis, size):
            raise Misfit(f"{name} has an axis of {size}, above {instruction.limits[axis]}")
    sizes = {name: extent.constant for name, extent in call.variables(*call.extents).items()}
    if refusal := instruction.refusal(call.options, call_facts(call, target, sizes)):
        stated = any(refusal == rule.text for rule in instruction.requires)
        raise Misfit(f"it requires {refusal}" if stated else refusal)
