"""How a kernel's body falls into launches, and the rules under which Triton can run them.

A launch is a nest of parallel loops, its grid, around the body of one program. Each variable of a
compute statement is a block of `tl.arange`, whose width the hints give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.gpu.target import GLOBAL, GROUP_ROWS, GROUP_WARPS, MOST_WARPS, REGISTERS
from tilewright.hardware.ir.kernel import Body, Buffer, Compute, Hints, Loop, computes, statements
from tilewright.program.ir.dtypes import STORAGE_FLOATS
from tilewright.program.ir.index import ZERO, Index, options_of
from tilewright.program.ir.sizes import highest
from tilewright.program.ir.terms import LINEAR, NOUGHT, Apply, Case, Read

LEAST_DOT = 16  # the width of each side of a `tl.dot`
_MOST_ELEMENTS = 2**20  # of a block
_MOST_PROGRAMS = 2**31 - 1
Axis = tuple[str, ...]  # the variables that share one axis of a block, as its digits


class Dot(NamedTuple):
    """A sum of products of two buffers in registers, which is a product of matrices."""

    left: Read
    right: Read
    rows: Axis
    columns: Axis
    depth: Axis


@dataclass(frozen=True, eq=False)
class Launch:
    grid: tuple[Loop, ...]
    body: Body

    @staticmethod
    def of(loop: Loop) -> Launch:
        """A scatter's loop over rows moves inside, since each program keeps to its own columns."""
        scatters = any(compute.row for compute in computes(loop.body))
        grid, body = [] if scatters else [loop], loop.body
        while (inner := only_loop(body)) and (inner.parallel or (scatters and _divides(inner))):
            grid, body = [*grid, inner], inner.body
        return Launch((*grid,), (replace(loop, body=body),) if scatters else body)

    @cached_property
    def computes(self) -> list[Compute]:
        return [*computes(self.body)]

    @property
    def hints(self) -> Hints:
        return self.computes[0].hints

    @cached_property
    def widths(self) -> dict[str, int]:
        return {name: n for compute in self.computes for name, n in compute.hints.tile.items()}

    @cached_property
    def trips(self) -> dict[str, int]:
        """The most of each loop."""
        found: dict[str, int] = {}
        for loop in (*self.grid, *(s for s in statements(self.body) if isinstance(s, Loop))):
            found[loop.counter] = loop.trips.ends(found)[1]
        return found

    @property
    def iterations(self) -> int:
        return math.prod(loop.trips.offset for loop in self.grid)

    @property
    def programs(self) -> int:
        return self.hints.programs or self.iterations

    @cached_property
    def dots(self) -> dict[Compute, Dot]:
        return {compute: dot for compute in self.computes if (dot := self._dot(compute))}

    @cached_property
    def chains_dots(self) -> bool:
        """Whether one product sums along an axis of another's result."""
        results = {axis for dot in self.dots.values() for axis in (dot.rows, dot.columns)}
        return any(dot.depth in results for dot in self.dots.values())

    @cached_property
    def copies(self) -> dict[Compute, Read]:
        """The statements that load a factor of a product as it is, with what they read."""
        factors = {read.tensor for dot in self.dots.values() for read in dot[:2]}
        found = {}
        for compute in (c for c in self.computes if c.result.buffer.name in factors):
            value = compute.value
            read = value.then if isinstance(value, Case) and value.otherwise is NOUGHT else value
            if isinstance(read, Read) and compute.sources[0].dtype is compute.result.buffer.dtype:
                found[compute] = read
        return found

    @cached_property
    def _axes(self) -> dict[str, Axis]:
        return {name: axis for dot in self.dots.values() for axis in dot[2:] for name in axis}

    def axes(self, variables: Iterable[str]) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(self._axes.get(name, (name,)) for name in variables))

    def width(self, axis: Axis) -> int:
        return math.prod(self.widths[name] for name in axis)

    def elements(self, variables: Iterable[str]) -> int:
        """Of a block that depends on these. Counters may be among them."""
        return math.prod(map(self.width, self.axes(v for v in variables if v in self.widths)))

    def is_chunked(self, compute: Compute) -> bool:
        """Whether it is a scan that takes its axis a block at a time."""
        if not compute.scan:
            return False
        last, extent = [*compute.extents.items()][-1]
        return highest(extent.offset) > self.widths[last]

    def _dot(self, compute: Compute) -> Dot | None:
        if not compute.reductions or compute.scan or compute.reductions[0].function != "add":
            return None
        match compute.reductions[-1].body:
            case Apply("multiply", (Read() as left, Read() as right)):
                one, other = compute.reads[left].buffer, compute.reads[right].buffer
            case _:
                return None
        if {one.memory, other.memory} != {REGISTERS} or one.dtype is not other.dtype:
            return None
        depth = tuple(reduction.variable for reduction in compute.reductions)
        if left.free & right.free != {*depth} or one.dtype not in STORAGE_FLOATS:
            return None
        if right.free.intersection([*compute.extents][:1]):
            left, right = right, left
        rows, columns = (tuple(v for v in compute.extents if v in r.free) for r in (left, right))
        wide = min(map(self.width, (rows, columns, depth))) >= LEAST_DOT
        return Dot(left, right, rows, columns, depth) if wide else None


def only_loop(body: Body) -> Loop | None:
    """If that is all of the body, and no counter decides its trip count."""
    loop = body[0] if len(body) == 1 else None
    return loop if isinstance(loop, Loop) and is_fixed(loop) else None


def is_fixed(loop: Loop) -> bool:
    return not loop.trips.free and len(options_of(loop.trips)) == 1


def _divides(loop: Loop) -> bool:
    """Whether its iterations write other places, which the proof then shows to be disjoint."""
    moves = all(loop.counter in compute.result.address.free for compute in computes(loop.body))
    return moves or loop.trips == Index.of(1)


def launches(body: Body) -> list[Launch]:
    return [Launch.of(statement) for statement in body if isinstance(statement, Loop)]


def ranges_of(compute: Compute) -> dict[str, Index]:
    """The extents of all its variables. A scan's own has that of the axis that it runs along."""
    if compute.scan:
        return {**compute.extents, compute.scan.variable: [*compute.extents.values()][-1]}
    return {**compute.extents, **{r.variable: r.stop for r in compute.reductions}}


def limits(extent: Index, width: int) -> list[Index]:
    """What a variable must be masked to stay below."""
    return [option for option in options_of(extent) if option.parts or option.constant < width]


def violations(body: Body) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, Loop):
            yield from _launch_faults(statement)
        elif not (isinstance(statement, Buffer) and statement.memory == GLOBAL):
            yield "only buffers in global memory may lie outside a launch"


def _launch_faults(loop: Loop) -> Iterator[str]:
    launch = Launch.of(loop)
    scatters = all(compute.row for compute in launch.computes)
    if not launch.computes or not (scatters or (loop.parallel and is_fixed(loop))):
        yield "a launch needs a parallel loop of a fixed length, and something to compute"
        return
    if highest(launch.iterations) > _MOST_PROGRAMS or launch.hints.programs < 0:
        yield "a launch has too many programs, or none"
    if launch.hints.warps not in _powers(MOST_WARPS) or launch.hints.stages < 1:
        yield "a launch needs its numbers of warps and stages"
    if faults := [f for compute in launch.computes for f in _width_faults(compute, launch)]:
        yield from faults
        return
    if any(launch.axes(axis) != (axis,) for dot in launch.dots.values() for axis in dot[2:]):
        yield "two products group their variables differently"
    for compute in launch.computes:
        reduced = {reduction.variable for reduction in compute.reductions}
        reduced.update([*compute.extents][-1:] if compute.scan else ())
        axes = launch.axes(reduced)
        if any(not reduced.issuperset(axis) or (compute.scan and axis[1:]) for axis in axes):
            yield "a reduction takes part of an axis of a block"
        if launch.elements(compute.variables) > _MOST_ELEMENTS and compute not in launch.dots:
            yield "a block is too large"
    yield from _register_faults(launch.body, {}, {})
    yield from _memory_faults(launch)
    yield from _compiler_faults(launch)


def _powers(most: int) -> list[int]:
    return [1 << n for n in range(most.bit_length())]


def _width_faults(compute: Compute, launch: Launch) -> Iterator[str]:
    ranges = ranges_of(compute)
    for name in ranges:
        width = compute.hints.tile.get(name, 0)
        if width not in _powers(_MOST_ELEMENTS) or width != launch.widths[name]:
            yield f"{name} needs one width in a launch, which is a power of two"
            return
    along = [[*compute.extents][-1], compute.scan.variable] if compute.scan else []
    for name, extent in ranges.items():
        if not extent.free <= launch.trips.keys():
            yield f"the extent of {name} depends on a variable"
        elif extent.bounds(launch.trips)[1] > launch.widths[name] and name not in along:
            yield f"{name} is longer than its block"
    if any(reduction.start != ZERO for reduction in compute.reductions):
        yield "a reduction does not start at 0"
    if scan := compute.scan:
        if launch.widths[along[0]] != launch.widths[along[1]]:
            yield "a scan's two variables have different widths"
        if scan.function == LINEAR and launch.widths[scan.variable] > 1:
            yield "a linear recurrence takes one element at a time"
        moving = [a for read, a in compute.reads.items() if scan.variable in read.free]
        held = any(access.buffer.memory != GLOBAL for access in (compute.result, *moving))
        if held and launch.is_chunked(compute):
            yield "a scan that is longer than its block must read and write global memory"


def _register_faults(
    body: Body, indices: dict[Buffer, tuple[Index, ...]], written: dict[Buffer, object]
) -> Iterator[str]:
    """A buffer in registers is one Triton variable, which is read and assigned whole."""
    own = set()
    for statement in body:
        if isinstance(statement, Loop):
            yield from _register_faults(statement.body, indices, written)
        elif isinstance(statement, Buffer):
            own.add(statement)
            if statement.memory != REGISTERS:
                yield f"{statement.name} is allocated inside a program, but not in registers"
        elif isinstance(statement, Compute):
            for access in (statement.result, *statement.reads.values()):
                names = {digit.variable for digit in access.index}
                plain = names <= {*statement.variables} and len(names) == len(access.index)
                same = indices.setdefault(access.buffer, access.index) == access.index
                if access.buffer.memory == REGISTERS and not (plain and same):
                    yield f"{access.buffer.name} must always be indexed by the same variables"
            if (buffer := statement.result.buffer).memory == REGISTERS:
                is_first = buffer not in written
                alike = written.setdefault(buffer, {**statement.extents}) == statement.extents
                if not alike or (is_first and buffer not in own):
                    yield f"{buffer.name} must be written whole, and first where it is allocated"


def _memory_faults(launch: Launch) -> Iterator[str]:
    """Nothing orders the threads of a program between a store and a later access."""
    stores = [compute for compute in launch.computes if compute.result.buffer.memory == GLOBAL]
    for compute in launch.computes:
        for other in stores:
            updates = other is compute and not any(isinstance(s, Loop) for s in launch.body)
            if other.result.buffer in compute.sources and not (updates or other.row):
                yield f"{other.result.buffer.name} is read by the launch that writes it"
        if any(compute.reads[lookup.start].buffer.memory != GLOBAL for lookup in compute.lookups):
            yield "a lookup's table is not in global memory"


def _compiler_faults(launch: Launch) -> Iterator[str]:
    """Forms that compile to wrong code for Hopper. benchmarks/gpu/schedules.py looks for more."""
    loaded = {compute.result.buffer.name: read for compute, read in launch.copies.items()}
    # Triton 3.6 to 3.9 give a pipelined load one buffer too few if it has another use besides a
    # product, so a later load overwrites it too soon. For other arithmetic it is loaded again.
    roles: dict[Read, set[object]] = {}
    for dot in launch.dots.values():
        for side, factor in enumerate(dot[:2]):
            if read := loaded.get(factor.tensor):
                roles.setdefault(read, set()).add((factor, side, dot.rows))
    if launch.hints.stages > 1 and any(len(own) > 1 for own in roles.values()):
        yield "a pipelined load is a factor in two ways"
    # With Triton 3.6, a product that overlaps the next iteration goes wrong if its left factor is
    # in registers: they are written again too soon. None overlaps another whose result is needed.
    grouped = launch.hints.stages > 1 and launch.hints.warps >= GROUP_WARPS
    for loop in (s for s in statements(launch.body) if isinstance(s, Loop) and grouped):
        own = [s for s in loop.body if isinstance(s, Compute) and s not in launch.copies]
        dots = {compute: launch.dots[compute] for compute in own if compute in launch.dots}
        computed = {c.result.buffer.name for c in own if c.result.buffer.dtype.is_narrow_float}
        tall = (dot for dot in dots.values() if launch.width(dot.rows) >= GROUP_ROWS)
        overlaps = all(compute.result.buffer in compute.sources for compute in dots)
        if overlaps and any(dot.left.tensor in computed for dot in tall):
            yield "a pipelined product of a group of warps cannot have a computed left factor"
