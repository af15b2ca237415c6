"""The tensors of the older API: views by affine indices, operators, and assignment."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import index as integer
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tilewright.hardware.accelerator.nki import arithmetic, isa, language
from tilewright.hardware.accelerator.nki.legacy.indices import Crop, Grid, Mask, broadcast
from tilewright.hardware.accelerator.nki.legacy.results import Producer, producer_of, stored
from tilewright.hardware.accelerator.nki.names import broken, unsupported
from tilewright.hardware.accelerator.nki.tiles import Tile


class Overhang(NamedTuple):
    """An index that leaves its axis, which is right only under a mask."""

    grid: Grid
    axis: int
    extent: int


class LoopReduction(NamedTuple):
    """What `nl.loop_reduce` gives. It is combined with the tile to which it is assigned."""

    value: Tensor
    op: Any
    iteration: tuple[int, ...]
    crop: Crop | None


def operation(name: str) -> Callable[..., Tile]:
    """One of the current API's operators. Here a comparison gives booleans."""
    operator: Any = arithmetic.FUNCTIONS[name]
    function = functools.partial(operator.apply, operator)
    logical = name.startswith(("less", "greater", "equal", "not_equal", "logical"))
    return functools.partial(function, dtype="bool") if logical else function


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        operands = (other, self) if reflected else (self, other)
        return result_of(operation(name)(*map(unwrapped, operands)))

    return apply


def _in_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        self.update(name, other)
        return self

    return apply


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    tile: Tile
    overhangs: tuple[Overhang, ...] = ()
    producer: Producer | None = None  # of an instruction's result
    crop: Crop | None = field(default_factory=dict)  # the part of a result that its mask leaves
    # Shared by all views of a tile: the iteration in which each was first reduced into.
    reductions: dict[object, tuple[int, ...]] = field(default_factory=dict)

    __array_ufunc__ = None
    __add__, __radd__, __iadd__ = _operator("add"), _operator("add", True), _in_place("add")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __isub__, __imul__, __itruediv__ = map(_in_place, ("subtract", "multiply", "divide"))
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: Any) -> Any:
        return other is not None and _operator("equal")(self, other)

    def __ne__(self, other: Any) -> Any:
        return other is None or _operator("not_equal")(self, other)

    def __neg__(self) -> Tensor:
        return self * -1

    def __bool__(self) -> NoReturn:
        raise unsupported("a branch on a tensor's values")

    def __repr__(self) -> str:
        return repr(self.tile)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tile.shape

    @property
    def ndim(self) -> int:
        return self.tile.ndim

    @property
    def size(self) -> int:
        return self.tile.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.tile.dtype)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self._view(self.cropped({}).reshape(shape))

    def expand_dims(self, axis: int) -> Tensor:
        return self._view(self.cropped({}).expand_dim(axis))

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        return result_of(arithmetic.broadcast_to(self.cropped({}), tuple(shape)), self.tile)

    def astype(self, dtype: Any) -> Tensor:
        result = language.ndarray(self.shape, dtype)
        result[...] = self.cropped({})
        return result_of(result)

    def _view(self, tile: Tile, overhangs: tuple[Overhang, ...] = ()) -> Tensor:
        return Tensor(tile, overhangs, reductions=self.reductions)

    def cropped(self, crop: Crop) -> Tile:
        """The part that a mask leaves, which must lie inside the tensor."""
        for grid, axis, extent in self.overhangs:
            low, high = grid.bounds(crop)
            if low < 0 or high >= extent:
                cause = f"the index {low if low < 0 else high} is outside axis {axis}"
                raise broken(f"{cause} of size {extent}", "Stay inside it, or give a mask.")
        tile = self.tile
        for axis, left in crop.items():
            tile = tile.slice(axis, left.start, left.stop)
        return tile

    def __getitem__(self, key: Any) -> Tensor:
        keys, tile = key if type(key) is tuple else (key,), self.cropped({})
        if isinstance(key, Mask) or Tensor in (types := set(map(type, keys))):
            raise unsupported("an index that is a mask or a tensor")
        if Grid not in types:
            return self._view(tile[key])
        if len(keys) != tile.ndim or types & {slice, type(...)}:
            remedy = f"Give each of the {tile.ndim} axes an integer, or an index from nl.arange."
            raise unsupported(f"this mix of indices into {tile}", remedy)
        return self._view(*_indexed(tile, keys))

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].assign(value)
        self.crop = {}

    def assign(self, value: Any) -> None:
        if isinstance(value, LoopReduction):
            self._reduce(value)
        elif not isinstance(value, Tensor):
            self.cropped({})[...] = unwrapped(value)
        elif value.crop is not None and _place(value.tile) != _place(self.tile):
            stored(self._under(value, value.crop), value.cropped(value.crop), value.producer)

    def update(self, op: str, value: Any) -> None:
        """As in `+=`. In PSUM, a matmul adds its own result."""
        crop = value.crop if isinstance(value, Tensor) else {}
        if crop is None:
            return
        if not isinstance(value, Tensor):
            return _combine(self.cropped({}), arithmetic.FUNCTIONS[op], unwrapped(value))
        dst = self._under(value, crop)
        if not (op == "add" and value.producer and value.producer.accumulated(dst)):
            _combine(dst, arithmetic.FUNCTIONS[op], value.cropped(crop))

    def _under(self, value: Tensor, crop: Crop) -> Tile:
        if any(value.shape[: axis + 1] != self.shape[: axis + 1] for axis in crop):
            raise unsupported(f"assigning a masked {value} to {self}", "Give both one shape.")
        return self.cropped(crop)

    def _reduce(self, reduction: LoopReduction) -> None:
        """A tile that nothing has initialized takes the first iteration's value."""
        value, op, iteration, crop = reduction
        if crop is None:
            return
        dst, blank = self._under(value, crop), self.reductions or self.tile.storage.last < 0
        if blank and self.reductions.setdefault(_place(dst), iteration) == iteration:
            dst[...] = value.cropped(crop)
        else:
            isa.tensor_tensor(dst, dst, value.cropped(crop), op)


def _combine(dst: Tile, function: Any, other: Tile | float) -> None:
    result = function(dst, other, dst.dtype)
    stored(dst, result, producer_of(result))


def _place(tile: Tile) -> object:
    return tile.storage, tile.offset, tile.shape, tile.strides


def _indexed(tile: Tile, keys: Sequence[Grid | int]) -> tuple[Tile, tuple[Overhang, ...]]:
    shape = functools.reduce(broadcast, [key.shape for key in keys if isinstance(key, Grid)])
    offset, strides, overhangs = tile.offset, [0] * len(shape), []
    for axis, (key, stride, extent) in enumerate(zip(keys, tile.strides, tile.shape, strict=True)):
        if isinstance(key, Grid):
            grid = Grid(key.start, key.along(shape), shape)
            if tile.on_chip and (grid.steps[0] if axis else any(grid.steps[1:])):
                remedy = "Index the partitions, and only them, as in [:, None]."
                raise broken(f"an index of {tile} mixes partitions and free axes", remedy)
            strides = [s + step * stride for s, step in zip(strides, grid.steps, strict=True)]
        else:
            grid = Grid(integer(key), (), ())
        low, high = grid.bounds({})
        if low < 0 or high >= extent:
            overhangs.append(Overhang(grid, axis, extent))
        offset += grid.start * stride
    if tile.on_chip and len(shape) == 1:
        shape, strides = (*shape, 1), [*strides, 1]
    return Tile(tile.storage, offset, shape, tuple(strides)), tuple(overhangs)


def result_of(tile: Tile, operand: Tile | None = None) -> Tensor:
    """What a function has just computed, unless that is only a view of its operand."""
    is_view = operand is not None and operand.storage is tile.storage
    return Tensor(tile, producer=None if is_view else producer_of(tile))


def unwrapped(value: Any) -> Any:
    """An argument as the current API takes it."""
    if isinstance(value, Tensor):
        return value.cropped({})
    if isinstance(value, LoopReduction):
        remedy = "Assign it, as in `total[...] = nl.loop_reduce(...)`."
        raise unsupported("a result of nl.loop_reduce that is not assigned to a tile", remedy)
    if isinstance(value, np.dtype):
        return value.name
    return value.item() if isinstance(value, np.generic) else value
