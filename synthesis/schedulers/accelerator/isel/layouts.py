"""Assigns the axes of a stage to the axes of an instruction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tilewright.hardware.target import Target
from tilewright.program.ir.terms import Read, Reduction, Term
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Form, instruction_table
from tilewright.synthesis.schedulers.accelerator.isel.matches import Operation, operations
from tilewright.verifier.kernels.precision import Precision

EVERY_PARTITION = "*"  # as a partition axis: the same value in every partition
_TYPICAL_TILE = 4096  # elements in a partition, for costing an instruction before it is tiled


class Wanted(NamedTuple):
    """The layout of a result. Off the chip it has no partition axis, and any may write it."""

    axes: tuple[str, ...]  # outermost first
    on_chip: bool
    partition_axis: str | None


@dataclass(frozen=True, eq=False)
class Layout:
    """`partitioned` gives the stage's axis for each instruction axis that takes just one, and
    `groups` the axes that each other one may take, outermost first. The remaining axes become
    loops."""

    operation: Operation
    partitioned: Mapping[str, str | None]
    groups: Mapping[str, tuple[str, ...]]

    def typical_tile(self, extents: Mapping[str, int]) -> dict[str, list[tuple[str, int]]]:
        """For each instruction axis, the stage's axes with their sizes."""
        limits, tile = self.operation.instruction.limits, dict[str, list[tuple[str, int]]]()
        singles = {own: (axis,) if axis else () for own, axis in self.partitioned.items()}
        for own, members in (singles | dict(self.groups)).items():
            room, tile[own] = limits.get(own, _TYPICAL_TILE), []
            for axis in reversed(members):
                tile[own].insert(0, (axis, min(extents.get(axis, room), room)))
                room = max(room // extents.get(axis, room), 1)
        return tile

    @cached_property
    def tiled(self) -> frozenset[str | None]:
        """The stage's axes that its tile spans. It loops over the others."""
        return frozenset([*self.partitioned.values(), *itertools.chain(*self.groups.values())])

    def can_feed(self, consumer: Layout) -> bool:
        """Whether it can make the consumer's input tile by tile, each tile from partition 0."""
        partitioned = set(self.partitioned.values()) - {None, EVERY_PARTITION}
        return partitioned.difference(self.operation.reduced) <= consumer.tiled

    def stackable(self, own: str) -> bool:
        """Whether this axis of the instruction can take several widths of the partition axis."""
        operation, axis = self.operation, next(iter(self.partitioned.values()), None)
        if len(self.partitioned) != 1 or axis in (None, EVERY_PARTITION, *operation.reduced):
            return False
        varying = (name for name, term in operation.inputs.items() if axis in term.free)
        slots = operation.instruction.slots
        return own != operation.form.axis and all(own in slots[name].axes for name in varying)

    def stacking(
        self, sizes: Mapping[str, int], extents: Mapping[str, int], axes: Sequence[str]
    ) -> tuple[str | None, int]:
        """The axis along which a typical tile of these sizes would be stacked, and how high.
        A block spans the innermost of the result's `axes` even if the tile does not."""
        for own in filter(self.stackable, self.groups):
            ((across, partition_axis),) = self.partitioned.items()
            room = _TYPICAL_TILE // math.prod(sizes[group] for group in self.groups)
            room //= math.prod(extents[axis] for axis in axes[-1:] if axis not in self.tiled)
            return own, max(min(room, extents[str(partition_axis)] // sizes[across]), 1)
        return None, 1


def tile_count(tile: Mapping[str, list[tuple[str, int]]], extents: Mapping[str, int]) -> int:
    sizes = dict(itertools.chain(*tile.values()))
    return math.prod(-(-extent // sizes.get(axis, 1)) for axis, extent in extents.items())


def layouts(
    operation: Operation, wanted: Wanted, reduced: Sequence[str], partitions: int
) -> Iterator[Layout]:
    """`reduced` has the operation's reduced axes, outermost first."""
    instruction, across = operation.instruction, wanted.partition_axis
    candidates = {a: _candidates(operation, a, wanted.axes, reduced) for a in instruction.axes}
    choices: dict[str, list[str | None]] = {
        own: [*candidates[own], *([] if own in instruction.single else [None])]
        for own in instruction.axes
        if own in instruction.partition_axes or own in instruction.single
    }
    if wanted.on_chip:
        own = instruction.slots[instruction.result].axes[0]
        limit = instruction.limits[own]
        if across == EVERY_PARTITION:
            possible = limit >= partitions and None in choices[own]
        else:
            possible = across in choices[own] and (limit > 1 or across is None)
        choices[own] = [across] if possible else []
    for chosen in itertools.product(*choices.values()):
        taken, groups = [axis for axis in chosen if axis], {}
        for own in (own for own in instruction.axes if own not in choices):
            groups[own] = tuple(axis for axis in candidates[own] if axis not in taken)
            taken += groups[own]
        layout = Layout(operation, dict(zip(choices, chosen, strict=True)), groups)
        valid = len(set(taken)) == len(taken) and _covers_reduction(operation, taken)
        if valid and not _wasteful(layout, wanted, taken):
            yield layout


def _candidates(
    operation: Operation, own: str, axes: Sequence[str], reduced: Sequence[str]
) -> list[str]:
    """An axis can be `own` only if every input that varies along it has `own`."""
    if own == operation.form.axis:
        axes = [operation.scanned] if operation.scanned else reduced
    else:
        axes = [axis for axis in axes if axis != operation.scanned]
    slots = operation.instruction.slots
    without = [term for name, term in operation.inputs.items() if own not in slots[name].axes]
    return [axis for axis in axes if not any(axis in term.free for term in without)]


def _covers_reduction(operation: Operation, taken: Sequence[str]) -> bool:
    """Only an instruction that accumulates can leave reduced axes to loops."""
    covered = [axis in taken for axis in operation.reduced]
    return all(covered) or (any(covered) and bool(operation.form.accumulates))


def _wasteful(layout: Layout, wanted: Wanted, taken: Sequence[str]) -> bool:
    """Whether it surely does no better than another layout or instruction."""
    operation, looped = layout.operation, not set(wanted.axes) <= set(taken)
    if operation.reduced or operation.scanned:
        return False
    if operation.instruction.picks:  # one row number for a whole tile needs no partitions
        limits = operation.instruction.limits
        return any(axis and limits.get(own) == 1 for own, axis in layout.partitioned.items())
    if operation.form.accumulates:  # an outer product, which must spread something out
        copies, across = operation.body in operation.inputs.values(), wanted.partition_axis
        return across is None or (copies and across != EVERY_PARTITION)
    if looped and wanted.partition_axis and None in layout.partitioned.values():
        return True
    slots = operation.instruction.slots
    return looped and any(
        len(slots[name].axes) < 2 and term.free.issuperset(wanted.axes)
        for name, term in operation.inputs.items()
    )


def _spoils(form: Form) -> bool:
    return isinstance(form.element, Read) and bool(form.instruction.valid)


@cache
def transposes_freely(target: Target) -> bool:
    """Whether an instruction transposes a tile of all the partitions, and spoils nothing."""

    def transposes(form: Form) -> bool:
        instruction, width = form.instruction, target.work_memory.partitions
        own = instruction.slots[instruction.result].axes
        if not isinstance(form.element, Read) or _spoils(form):
            return False
        wide = all(instruction.limits.get(axis, width) >= width for axis in own)
        return wide and len(own) > 1 and instruction.slots[form.element.tensor].axes == own[::-1]

    return any(map(transposes, instruction_table(target).forms))


@dataclass
class Containment:
    """Keeps a NaN or an infinity to the results that depend on it.

    A chip may transpose by multiplying with the identity. As 0 times either is NaN, one such
    element then spoils its neighbours. The target file gives such a move a `valid` range."""

    stage: Stage
    target: Target
    precision: Precision

    def allows(self, layout: Layout) -> bool:
        """A move that spoils is for what is always finite, and for transposing a factor of a
        matrix product to the axis that is summed: nothing else keeps up with such a product."""
        operation, instruction = layout.operation, layout.operation.instruction
        if not _spoils(operation.form):
            return True
        exact = self.precision.exact(operation.body)
        axis = layout.partitioned.get(instruction.slots[instruction.result].axes[0])
        return bool(exact and not exact.is_float) or (operation.body, axis) in self._factors

    @cached_property
    def _factors(self) -> set[tuple[Term, str | None]]:
        """Each with each axis along which it is summed."""
        reductions = (term for term in self.stage.terms if isinstance(term, Reduction))
        return {pair for reduction in reductions for pair in self._factors_of(reduction)}

    def _factors_of(self, reduction: Reduction) -> Iterator[tuple[Term, str]]:
        for operation in operations(reduction, self.target):
            factors = list(operation.inputs.values())
            if operation.form.accumulates and all(f.free < operation.body.free for f in factors):
                halos = (self.stage.halos.get(factor) for factor in factors)
                for factor in (*factors, *(halo.region for halo in halos if halo)):
                    yield from ((factor, axis) for axis in operation.reduced)
