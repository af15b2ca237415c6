"""What `nl.arange` and `nl.mgrid` make: affine indices, and the masks that compare them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from operator import index as integer
from typing import Any, NoReturn, TypeAlias

from tilewright.hardware.accelerator.nki.names import broken, unsupported

_BY_HAND = "Shorten the last tile with min() and slices instead."
Crop: TypeAlias = dict[int, range]  # by axis: the positions that are left, if not all are


class Grid:
    """At each position of `shape`, `start` plus the position times `steps`."""

    __slots__ = ("shape", "start", "steps")
    __array_ufunc__ = None  # so that a NumPy integer leaves arithmetic to it

    def __init__(self, start: int, steps: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self.start, self.steps, self.shape = start, steps, shape

    def __getitem__(self, key: Any) -> Grid:
        keys = key if type(key) is tuple else (key,)
        whole = [part for part in keys if part is not None]
        if whole != [slice(None)] * len(self.shape):
            raise unsupported("a part of an index", "Add axes to it as in [:, None].")
        steps, shape = iter(self.steps), iter(self.shape)
        return Grid(
            self.start,
            tuple([0 if part is None else next(steps) for part in keys]),
            tuple([1 if part is None else next(shape) for part in keys]),
        )

    def __add__(self, other: Grid | int) -> Grid:
        if not isinstance(other, Grid):
            return Grid(self.start + integer(other), self.steps, self.shape)
        shape = broadcast(self.shape, other.shape)
        steps = zip(self.along(shape), other.along(shape), strict=True)
        return Grid(self.start + other.start, tuple([a + b for a, b in steps]), shape)

    def __mul__(self, other: int) -> Grid:
        if isinstance(other, Grid):
            self._not_affine(other)
        factor = integer(other)
        return Grid(self.start * factor, tuple([s * factor for s in self.steps]), self.shape)

    def _not_affine(self, other: object) -> NoReturn:
        raise unsupported("an index that is not affine", "Give each digit an axis of its own.")

    __radd__, __rmul__, __floordiv__, __mod__ = __add__, __mul__, _not_affine, _not_affine

    def __neg__(self) -> Grid:
        return self * -1

    def __sub__(self, other: Grid | int) -> Grid:
        return self + -other

    def __rsub__(self, other: int) -> Grid:
        return -self + other

    def __ge__(self, other: Grid | int) -> Mask:
        return Mask((self - other,))

    def __gt__(self, other: Grid | int) -> Mask:
        return self - 1 >= other

    def __le__(self, other: Grid | int) -> Mask:
        return -self >= -other

    def __lt__(self, other: Grid | int) -> Mask:
        return self + 1 <= other

    def __eq__(self, other: Any) -> Any:
        return (self >= other) & (self <= other)

    def __ne__(self, other: Any) -> NoReturn:
        raise unsupported("a mask with !=", _BY_HAND)

    def along(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Its steps, once it is broadcast."""
        return (0,) * (len(shape) - len(self.shape)) + self.steps

    def bounds(self, crop: Crop) -> tuple[int, int]:
        """Its lowest and its highest value."""
        low = high = self.start
        for axis, step in enumerate(self.steps):
            if step:
                left = crop.get(axis) or range(self.shape[axis])
                low += step * left[0 if step > 0 else -1]
                high += step * left[-1 if step > 0 else 0]
        return low, high


@dataclass(frozen=True, eq=False)
class Mask:
    """True where none of its grids is negative."""

    grids: tuple[Grid, ...]

    def __and__(self, other: Mask | bool) -> Mask:
        more = other.grids if isinstance(other, Mask) else (Grid(0 if other else -1, (), ()),)
        return Mask(self.grids + more)

    __rand__ = __and__

    def __or__(self, other: object) -> NoReturn:
        raise unsupported("a mask with |", _BY_HAND)

    def __bool__(self) -> NoReturn:
        raise broken("a mask has a value for each element", "Join masks with &, not with `and`.")

    def extent(self, axis: int) -> int:
        return max(grid.shape[axis] for grid in self.grids if axis < len(grid.shape))

    def crop(self) -> Crop | None:
        """The box in which it is true, or None if it is true nowhere."""
        crop: Crop = {}
        for grid in self.grids:
            low, high = grid.bounds({})
            if high < 0:
                return None
            if low < 0:
                axis, left = _true_part(grid)
                old = crop.get(axis, left)
                crop[axis] = range(max(old.start, left.start), min(old.stop, left.stop))
        return crop if all(crop.values()) else None


def _true_part(grid: Grid) -> tuple[int, range]:
    (axis, step), *more = ((axis, step) for axis, step in enumerate(grid.steps) if step)
    if more:
        raise unsupported("a mask that cuts across two axes", _BY_HAND)
    if step > 0:
        return axis, range(-(grid.start // step), grid.shape[axis])
    return axis, range(grid.start // -step + 1)


@cache
def broadcast(one: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(len(one), len(other))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (one, other)), strict=True))
    if any(1 not in pair and pair[0] != pair[1] for pair in pairs):
        cause = f"indices of the shapes {list(one)} and {list(other)} do not broadcast"
        raise broken(cause, "Give each its own axis, as in [:, None] and [None, :].")
    return tuple(map(max, pairs))


def arange(*bounds: int) -> Grid:
    values = range(*bounds)
    if not values:
        raise broken(f"the index over {values} is empty", "Make every size 1 or more.")
    return Grid(values.start, (values.step if len(values) > 1 else 0,), (len(values),))


class _MeshGrid:
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Grid | tuple[Grid, ...]:
        if isinstance(key, slice):
            return arange(key.start or 0, key.stop, key.step or 1)
        return tuple(
            arange(part.start or 0, part.stop, part.step or 1)[
                tuple(slice(None) if other == axis else None for other in range(len(key)))
            ]
            for axis, part in enumerate(key)
        )


mgrid = _MeshGrid()
