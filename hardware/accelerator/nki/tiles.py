"""What a kernel holds in its variables: strided views of allocations, without values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import index as integer
from typing import Any, NamedTuple

from tilewright.hardware.accelerator.nki.names import DTYPES, broken, dtype_name, unsupported
from tilewright.hardware.accelerator.nki.patterns import Pattern, reach, regrouped
from tilewright.hardware.ir.kernel import Buffer, Picked
from tilewright.hardware.isa.memory import Memory

_PARTITIONS = "Keep the first axis of a tile as it is: it lies across the partitions."


class Site(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class Kind:
    """What allocations of one dtype and shape in one memory share."""

    buffer: Buffer  # on the chip, partitions by elements; off it, flat
    memory: Memory
    region: str  # such as "nl.sbuf"
    dtype: str
    footprint: int
    period: int  # views whose offsets have the same quotient by this obey the same rules
    recasts: dict[str, Kind] = field(default_factory=dict, init=False)

    def recast(self, name: str) -> Kind:
        """The same bytes, as elements of another dtype."""
        if name not in self.recasts:
            old, new = self.buffer, DTYPES[name]
            *outer, inner = old.shape
            shape = *outer, inner * old.dtype.bytes // new.bytes
            buffer = replace(old, dtype=new, shape=shape)
            self.recasts[name] = replace(self, buffer=buffer, dtype=name, period=shape[-1])
        return self.recasts[name]


class Box(NamedTuple):
    """Bounds, both included, on the partitions of a view and on its place in each."""

    top: int
    bottom: int
    left: int
    right: int

    def meets(self, other: Box) -> bool:
        across = self.top <= other.bottom and other.top <= self.bottom
        return across and self.left <= other.right and other.left <= self.right


Assign = Callable[["Tile", "Tile | float"], None]  # what `tile[...] = value` does


@dataclass(eq=False, slots=True)
class Storage:
    kind: Kind
    site: Site
    assign: Assign
    last: int = -1  # the last instruction that uses it
    sums: frozenset[Box] = field(default=frozenset())  # where a matmul may accumulate
    has_values: bool = False  # other than zeros and those sums
    base: Storage | None = None  # whose bytes these are, in another dtype


class Tile:
    """NKI's `NkiTensor`. `offset` and `strides` count elements of the whole allocation."""

    __slots__ = ("offset", "shape", "storage", "strides")

    def __init__(
        self, storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        self.storage, self.offset, self.shape, self.strides = storage, offset, shape, strides

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in {self.storage.kind.memory.name}"

    @property
    def dtype(self) -> str:
        return self.storage.kind.dtype

    @property
    def buffer(self) -> str:
        return self.storage.kind.region

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def on_chip(self) -> bool:
        return self.storage.kind.memory.on_chip

    @property
    def pattern(self) -> Pattern:
        return list(zip(self.strides, self.shape, strict=True))

    @property
    def box(self) -> Box:
        top, start = divmod(self.offset, self.storage.kind.buffer.shape[1])
        low, high = reach(zip(self.strides[1:], self.shape[1:], strict=True))
        return Box(top, top + self.shape[0] - 1, start + low, start + high)

    def get_pattern(self) -> list[list[int]]:
        return [list(pair) for pair in self.pattern]

    def __getitem__(self, key: Any) -> Tile:
        keys = key if type(key) is tuple else (key,)
        if Ellipsis in keys:
            at = keys.index(Ellipsis)
            keys = (*keys[:at], *[slice(None)] * (self.ndim + 1 - len(keys)), *keys[at + 1 :])
        if len(keys) > len(self.shape):
            raise broken(f"{self} has no {len(keys)} axes to index", "Give fewer indices.")
        offset, shape, strides, on_chip = self.offset, [], [], self.on_chip
        for axis, part in enumerate(keys):
            (start, count, step), stride = _span(part, self.shape[axis], axis), self.strides[axis]
            offset += start * stride
            if type(part) is slice or (on_chip and not axis):
                shape.append(count)
                strides.append(step * stride)
        shape += self.shape[len(keys) :]
        strides += self.strides[len(keys) :]
        if on_chip and len(shape) == 1:
            return Tile(self.storage, offset, (shape[0], 1), (strides[0], 1))
        return Tile(self.storage, offset, tuple(shape), tuple(strides))

    def __setitem__(self, key: Any, value: Tile | float) -> None:
        self.storage.assign(self[key], value)

    def _viewed(self, pattern: Pattern, offset: int | None = None) -> Tile:
        shape, strides = tuple(n for _, n in pattern), tuple(stride for stride, _ in pattern)
        return Tile(self.storage, self.offset if offset is None else offset, shape, strides)

    def ap(
        self,
        pattern: Sequence[Sequence[int]],
        offset: int | None = None,
        scalar_offset: Tile | None = None,
        vector_offset: Tile | None = None,
        indirect_dim: int = 0,
        dtype: Any = None,
    ) -> Tile | Indirect:
        if dtype is not None and DTYPES[dtype_name(dtype)] is not DTYPES[self.dtype]:
            recast = self._recast(dtype_name(dtype))
            return recast.ap(pattern, offset, scalar_offset, vector_offset, indirect_dim)
        pairs = [(integer(stride), integer(count)) for stride, count in pattern]
        if vector_offset is not None:
            pairs[0] = 0, pairs[0][1]
        view = self._viewed(pairs, self.offset + integer(offset or 0))
        if min(view.shape, default=0) < 1 or not view._inside():
            cause = f"the pattern {pattern} at offset {view.offset} is not inside {self}"
            raise broken(cause, "Check its strides, counts and offset, which count elements.")
        rows = scalar_offset if vector_offset is None else vector_offset
        if rows is None:
            return view
        if self.on_chip or not isinstance(rows, Tile):
            raise unsupported("an indirect access to a tile, or by anything but a tile")
        stride, room = self.strides[indirect_dim], self.storage.kind.period - view.offset
        picked = Picked(stride, (room - 1 - reach(pairs)[1]) // max(stride, 1) + 1)
        return Indirect(view, rows, picked, per_partition=vector_offset is not None)

    def _recast(self, dtype: str) -> Tile:
        old, kind = self.storage, self.storage.kind.recast(dtype)
        size, new_size = DTYPES[self.dtype].bytes, DTYPES[dtype].bytes
        if kind.memory.bank or old.base or (self.on_chip and new_size > size):
            raise unsupported(f"a view of {self} as {dtype}")
        offset, *strides = (n * size // new_size for n in (self.offset, *self.strides[:-1]))
        shape = *self.shape[:-1], self.shape[-1] * size // new_size
        return Tile(Storage(kind, old.site, old.assign, base=old), offset, shape, (*strides, 1))

    def _inside(self) -> bool:
        whole, (low, high) = self.storage.kind.buffer.shape, reach(self.pattern)
        if self.offset + low < 0 or self.offset + high >= math.prod(whole):
            return False
        return not self.on_chip or 0 <= self.box.left <= self.box.right < whole[1]

    def reshape(self, shape: Sequence[int]) -> Tile:
        sizes = [integer(size) for size in shape]
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = self.size // -math.prod(sizes)
        groups = regrouped(self.pattern, sizes)
        if groups is None or any(len(group) > 1 for group in groups):
            remedy = "Keep the number of elements, and merge only contiguous axes."
            raise broken(f"{self} has no view of the shape {list(shape)}", remedy)
        if self.on_chip and sizes[:1] != [self.shape[0]]:
            raise broken(f"{self} cannot take the shape {sizes}", _PARTITIONS)
        return self._viewed([group[0] if group else (1, 1) for group in groups])

    def permute(self, dims: Sequence[int]) -> Tile:
        if sorted(dims) != list(range(self.ndim)):
            raise broken(f"{list(dims)} is no order of the axes of {self}", "Name each once.")
        if self.on_chip and dims[0]:
            raise broken(f"a view cannot move the first axis of {self}", _PARTITIONS)
        return self._viewed([self.pattern[dim] for dim in dims])

    def broadcast(self, dim: int, size: int) -> Tile:
        if self.shape[dim] != 1:
            raise broken(f"axis {dim} of {self} cannot be broadcast", "Its size must be 1.")
        pattern = self.pattern
        pattern[dim] = 0, integer(size)
        return self._viewed(pattern)

    def reshape_dim(self, dim: int, shape: Sequence[int]) -> Tile:
        return self.reshape((*self.shape[:dim], *shape, *self.shape[dim:][1:]))

    def flatten_dims(self, start_dim: int, end_dim: int) -> Tile:
        return self.reshape((*self.shape[:start_dim], -1, *self.shape[end_dim:][1:]))

    def expand_dim(self, dim: int) -> Tile:
        at = dim % (self.ndim + 1)
        return self.reshape((*self.shape[:at], 1, *self.shape[at:]))

    def squeeze_dim(self, dim: int) -> Tile:
        return self.reshape_dim(dim, ())

    def slice(self, dim: int, start: int, end: int, step: int = 1) -> Tile:
        return self._along(dim, slice(start, end, step))

    def select(self, dim: int, index: int) -> Tile:
        return self._along(dim, index)

    def _along(self, dim: int, part: object) -> Tile:
        return self[(*[slice(None)] * range(self.ndim)[dim], part)]


@dataclass(frozen=True, eq=False)
class Indirect:
    """A view off the chip that is moved by a number of rows, which a tile holds."""

    view: Tile
    rows: Tile
    picked: Picked
    per_partition: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> str:
        return self.view.dtype


def _span(part: Any, extent: int, axis: int) -> tuple[int, int, int]:
    """The start, count and step of one index or slice."""
    if type(part) is not slice:
        if isinstance(part, Tile):
            raise unsupported("an index that is a tensor")
        if -extent <= (at := integer(part)) < extent:
            return at % extent, 1, 1
        raise broken(f"the index {at} is outside axis {axis} of size {extent}", "Stay inside it.")
    start, stop, step = part.indices(extent)
    count = len(range(start, stop, step))
    if not count or (part.stop or 0) > extent or (part.start or 0) < -extent:
        ends = ":".join("" if end is None else str(end) for end in (part.start, part.stop))
        cause = f"the slice {ends} is {'not inside' if count else 'empty on'} axis {axis}"
        raise broken(f"{cause} of size {extent}", "Shorten a last tile with min().")
    return start, count, step
