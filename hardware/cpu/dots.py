"""Finds the compute statements whose innermost sum is one dot-product instruction."""

from typing import NamedTuple

from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.kernel import Compute
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Apply, Read, substitute


class Dot(NamedTuple):
    """`factors` read the first element of each group, and a group is one word in memory."""

    factors: tuple[Read, ...]
    group: int


def dot_of(compute: Compute, target: CpuTarget) -> Dot | None:
    lanes = compute.hints.lanes
    if not compute.reductions or compute.scan or lanes not in compute.extents:
        return None
    inner = compute.reductions[-1]
    match inner.function, inner.body:
        case "add", Apply("multiply", (Read() as left, Read() as right)):
            accesses = compute.reads[left], compute.reads[right]
        case _:
            return None
    group = target.dot_group(*(access.buffer.dtype for access in accesses))
    if not group or inner.stop - inner.start != Index.of(group):
        return None
    steps = [(a.address.factor(inner.variable), a.address.factor(str(lanes))) for a in accesses]
    if not all(step in ((1, 0), (1, group)) for step in steps):
        return None
    firsts = (substitute(read, {inner.variable: inner.start}) for read in (left, right))
    return Dot(tuple(read for read in firsts if isinstance(read, Read)), group)
