"""Keeps a NaN or an infinity to the results that depend on it.

A chip may transpose by multiplying with the identity. Since 0 times either is NaN, one such element
then spoils its neighbours. The target file says so by giving the move a `valid` range."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property

from tilewright.hardware.target import Target
from tilewright.program.ir.terms import Read, Reduction, Term, subterms
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Form, instruction_table
from tilewright.synthesis.schedulers.accelerator.isel.layouts import Layout
from tilewright.synthesis.schedulers.accelerator.isel.matches import operations
from tilewright.verifier.kernels.precision import Precision


def spoils(form: Form) -> bool:
    return isinstance(form.element, Read) and bool(form.instruction.valid)


@cache
def transposes_freely(target: Target) -> bool:
    """Whether an instruction turns a tile of all the partitions, and spoils nothing."""

    def turns(form: Form) -> bool:
        instruction, width = form.instruction, target.work_memory.partitions
        own = instruction.slots[instruction.result].axes
        if not isinstance(form.element, Read) or spoils(form):
            return False
        wide = all(instruction.limits.get(axis, width) >= width for axis in own)
        return wide and len(own) > 1 and instruction.slots[form.element.tensor].axes == own[::-1]

    return any(map(turns, instruction_table(target).forms))


class Containment:
    def __init__(self, stage: Stage, target: Target, precision: Precision) -> None:
        self.stage, self.target, self.precision = stage, target, precision

    def allows(self, layout: Layout) -> bool:
        """A move that spoils is for what is always finite, and for turning a factor of a matrix
        product to the axis that is summed: nothing else keeps up with such a product."""
        operation, instruction = layout.operation, layout.operation.instruction
        if not spoils(operation.form):
            return True
        exact = self.precision.exact(operation.body)
        partition_axis = layout.partitioned.get(instruction.slots[instruction.result].axes[0])
        return (
            bool(exact and not exact.is_float) or (operation.body, partition_axis) in self._factors
        )

    @cached_property
    def _factors(self) -> set[tuple[Term, str | None]]:
        """Each with each axis along which it is summed."""
        terms = subterms(*(store.term for store in self.stage.stores))
        return {
            pair for term in terms if isinstance(term, Reduction) for pair in self._factors_of(term)
        }

    def _factors_of(self, reduction: Reduction) -> Iterator[tuple[Term, str]]:
        for operation in operations(reduction, self.target):
            factors = list(operation.inputs.values())
            if operation.form.accumulates and all(f.free < operation.body.free for f in factors):
                halos = (self.stage.halos.get(factor) for factor in factors)
                for factor in (*factors, *(halo.region for halo in halos if halo)):
                    yield from ((factor, axis) for axis in operation.reduced)
