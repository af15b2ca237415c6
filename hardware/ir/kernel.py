"""The kernel IR: loops, buffers, calls and compute statements, as they are proved and printed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index, flatten
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import Sizes, dims_in, resolved
from tilewright.program.ir.sizes import Dim
from tilewright.program.ir.terms import Lookup, Read, Reduction, Term, subterms


@dataclass(frozen=True)
class Buffer:
    """As a statement, it allocates the buffer for the rest of the enclosing body.

    On the chip, the first axis lies across the partitions."""

    name: str
    memory: str
    dtype: DType
    shape: tuple[int, ...]

    @property
    def row(self) -> int:
        """Elements in one partition."""
        return math.prod(self.shape[1:])

    @property
    def bytes(self) -> int:
        return TensorType(self.dtype, self.shape).bytes


class Picked(NamedTuple):
    """An access moves by a number of rows that is known only when the kernel runs."""

    stride: int  # elements in a row
    rows: int  # a number outside these is an error


@dataclass(frozen=True)
class Access:
    """A tile of a buffer. Its index is affine in loop counters and the call's tile variables.

    One index into an off-chip buffer of another rank is a flat position."""

    buffer: Buffer
    index: tuple[Index, ...]
    picked: Picked | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that `index` refers to."""
        shape = self.buffer.shape
        return shape if len(self.index) == len(shape) else (math.prod(shape),)

    @cached_property
    def address(self) -> Index:
        return flatten(self.index, self.shape)


# A tile, a number, or an index whose value is the operand.
Operand: TypeAlias = Access | Term | Index


@cache
def tile_variable(axis: str, position: int) -> str:
    return f"{axis}.{position}"


@dataclass(frozen=True, eq=False)
class Call:
    """One instruction. Each of its axes runs over the nested tile variables of `extents`: none
    for an axis of one element. A flag is true where its index is at least 0."""

    instruction: str
    extents: Mapping[str, tuple[Index, ...]]
    operands: Mapping[str, Operand]
    options: Mapping[str, str]
    flags: Mapping[str, Index]

    def variables(self, *axes: str) -> dict[str, Index]:
        """The tile variables of these axes, outermost first, with their extents."""
        return {
            tile_variable(axis, position): extent
            for axis in axes
            for position, extent in enumerate(self.extents[axis])
        }

    @cached_property
    def accesses(self) -> dict[str, Access]:
        return {name: o for name, o in self.operands.items() if isinstance(o, Access)}

    @cached_property
    def buffers(self) -> frozenset[str]:
        return frozenset(access.buffer.name for access in self.accesses.values())

    @cached_property
    def shaping(self) -> frozenset[str]:
        """The loop counters on which the amount of work depends."""
        return frozenset().union(*(n.free for group in self.extents.values() for n in group))


@dataclass(frozen=True)
class Hints:
    """How a back end is to run a compute statement. They change no meaning, and no proof reads
    them."""

    lanes: str | None = None  # the variable, perhaps a reduction's, that lies across a vector
    tile: Mapping[str, int] = field(default_factory=dict)  # values in registers at once
    streams: bool = False  # whether the result goes past the caches
    ahead: tuple[Access, ...] = ()  # fetched into the cache meanwhile; they may lie outside
    # On a GPU, `tile` has the width of each variable's block, and these are for the whole launch.
    warps: int = 0
    stages: int = 0  # iterations of a loop whose loads are under way at once
    bulk: bool = False  # whether blocks move through tensor descriptors where they can
    programs: int = 0  # if it is set, so many programs share the iterations of the grid


@dataclass(frozen=True, eq=False)
class Compute:
    """Stores `value` for all values of `extents`: any term over a tile.

    The value reads `sources` by name, and has at most one run of directly nested reductions. An
    extent may use loop counters and the variables before it. If the result is picked, `row` holds
    the number of its row, and what the value reads of that buffer is in that row too."""

    extents: Mapping[str, Index]
    result: Access
    value: Term
    sources: tuple[Buffer, ...]
    hints: Hints = field(default_factory=Hints)
    row: Access | None = None

    @cached_property
    def reads(self) -> dict[Read, Access]:
        named = {buffer.name: buffer for buffer in self.sources}
        found = (term for term in subterms(self.value) if isinstance(term, Read))
        return {read: Access(named[read.tensor], read.index) for read in found}

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        return tuple(term for term in subterms(self.value) if isinstance(term, Lookup))

    @cached_property
    def reductions(self) -> tuple[Reduction, ...]:
        """Outermost first."""
        return tuple(term for term in subterms(self.value) if isinstance(term, Reduction))

    @cached_property
    def scan(self) -> Reduction | None:
        """The reduction whose length depends on one of its variables."""
        return next((r for r in self.reductions if not r.stop.free.isdisjoint(self.extents)), None)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Its own, and then those of its reductions."""
        return *self.extents, *(reduction.variable for reduction in self.reductions)

    @cached_property
    def buffers(self) -> frozenset[str]:
        rows = [self.row.buffer] if self.row else []
        return frozenset(buffer.name for buffer in (self.result.buffer, *self.sources, *rows))

    @cached_property
    def shaping(self) -> frozenset[str]:
        return frozenset().union(*(n.free for n in self.extents.values())) - set(self.extents)


@dataclass(frozen=True, eq=False)
class Loop:
    """The iterations of a `parallel` loop may run on any threads, in any order."""

    counter: str
    trips: Index
    body: Body
    parallel: bool = False

    @cached_property
    def buffers(self) -> frozenset[str]:
        return frozenset().union(*(s.buffers for s in self.body if not isinstance(s, Buffer)))

    @cached_property
    def shaping(self) -> frozenset[str]:
        inside = (s.shaping for s in self.body if not isinstance(s, Buffer))
        return self.trips.free.union(*inside)

    def is_even(self, counters: Mapping[str, int]) -> bool:
        """Whether all iterations do the same work, but for a tail in the last."""
        trips = self.trips.evaluate(counters)
        if trips < 3 or not self._sizes:
            return True
        starts = dict.fromkeys(self.shaping, 0) | dict(counters)
        places = (starts | {self.counter: iteration} for iteration in (0, trips // 2, trips - 2))
        return len({tuple(size.evaluate(at) for size in self._sizes) for at in places}) == 1

    @cached_property
    def _sizes(self) -> list[Index]:
        """The extents and trip counts inside that depend on the counter."""
        sizes: list[Index] = []
        for inner in statements(self.body) if self.counter in self.shaping else ():
            if isinstance(inner, Call):
                sizes += [size for group in inner.extents.values() for size in group]
            elif isinstance(inner, Loop):
                sizes.append(inner.trips)
        return [size for size in dict.fromkeys(sizes) if self.counter in size.free]


Statement: TypeAlias = Buffer | Call | Compute | Loop
Body: TypeAlias = tuple[Statement, ...]


class Small(NamedTuple):
    """The body for calls whose results have at most so many elements."""

    most: int
    body: Body


@dataclass(frozen=True, eq=False)
class Kernel:
    """`inplace` has the position of each result that lies in an argument, and the argument's."""

    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    body: Body
    small: Small | None = None
    inplace: tuple[tuple[int, int], ...] = ()

    @property
    def overwritten(self) -> dict[Buffer, Buffer]:
        """Those arguments, by their results."""
        return {self.results[result]: self.arguments[given] for result, given in self.inplace}

    @property
    def elements(self) -> int:
        return sum(math.prod(result.shape) for result in self.results)

    @property
    def versions(self) -> list[Kernel]:
        """One for each body. Each must be right at every size, so the choice costs only time."""
        bodies = [self.body, self.small.body] if self.small else [self.body]
        return [replace(self, body=body, small=None) for body in bodies]

    def choice(self, sizes: Sizes) -> int:
        """Which of its versions such a call runs."""
        return int(self.small is not None and resolved(self.elements, sizes) <= self.small.most)

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """Its run-time sizes, in the order in which it takes them."""
        other = self.small.body if self.small else ()
        return dims_of((*self.arguments, *self.results, *self.body, *other))


class TraceStep(NamedTuple):
    """One execution of a call, in a kernel that was recorded instead of written as loops."""

    call: Call
    counters: dict[str, int]
    buffers: dict[str, Buffer]  # by the name of each of the call's own, the one used instead
    born: list[Buffer]  # used here for the first time
    dead: list[Buffer]  # used here for the last time; a later step may allocate them anew


def statements(body: Body) -> Iterator[Statement]:
    """Every statement as it is written, each loop before its body."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements(statement.body)


def calls(body: Body) -> Iterator[Call]:
    return (statement for statement in statements(body) if isinstance(statement, Call))


def computes(body: Body) -> Iterator[Compute]:
    return (statement for statement in statements(body) if isinstance(statement, Compute))


def dims_of(body: Body) -> tuple[Dim, ...]:
    found: set[Dim] = set()
    for statement in statements(body):
        accesses: list[Access] = []
        if isinstance(statement, Buffer):
            found.update(dims_in(statement.shape))
        elif isinstance(statement, Loop):
            found |= statement.trips.dims
        elif isinstance(statement, Compute):
            accesses = [statement.result, *statement.reads.values(), *statement.hints.ahead]
            found.update(statement.value.dims, *(n.dims for n in statement.extents.values()))
        else:
            accesses = [*statement.accesses.values()]
            extents = (n for group in statement.extents.values() for n in group)
            parts = (*extents, *statement.flags.values(), *statement.operands.values())
            found.update(*(part.dims for part in parts if not isinstance(part, Access)))
        found.update(dims_in([access.picked for access in accesses if access.picked]))
        found.update(
            *(index.dims for access in accesses for index in (access.address, *access.index))
        )
    return tuple(sorted(found))
