"""Runs a function of the current API on the older one's tensors, in the box that a mask leaves."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tilewright.hardware.accelerator.nki import language
from tilewright.hardware.accelerator.nki.legacy.indices import Crop, Mask
from tilewright.hardware.accelerator.nki.legacy.results import producer_of, stored
from tilewright.hardware.accelerator.nki.legacy.tensors import Tensor, result_of, unwrapped
from tilewright.hardware.accelerator.nki.names import broken, unsupported
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile

Arguments: TypeAlias = Mapping[str, Any]
# For an axis of a mask and its extent: the operands that it cuts, and its axis in the result.
Axes: TypeAlias = Callable[[Arguments, int, int], tuple[list[str], int | None]]
_HINTS = ("name", "lazy_initialization")


def elementwise(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    return [name for name, t in tensors.items() if t.shape[axis : axis + 1] == (extent,)], axis


def transposed(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    return elementwise(arguments, axis, extent)[0], 1 - axis


def reduced(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    cut = elementwise(arguments, axis, extent)[0]
    gone = reduced_axes(arguments["axis"], arguments[cut[0]].ndim) if cut else []
    before = 0 if arguments.get("keepdims") else sum(other < axis for other in gone)
    return cut, None if axis in gone else axis - before


def contracted(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    cut = elementwise(arguments, axis, extent)[0]
    if axis and (len(cut) != 1 or arguments[cut[0]].ndim != 2):
        raise unsupported("a mask that may be about either operand of a matmul", "Slice that one.")
    return cut, int(cut == ["moving"]) if axis else None


def by_partition(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    return (unmasked if axis else elementwise)(arguments, axis, extent)


def unmasked(arguments: Arguments, axis: int, extent: int) -> tuple[list[str], int | None]:
    raise unsupported(f"a mask along axis {axis} of this function", "Slice its operands instead.")


def reduced_axes(axis: Any, rank: int) -> list[int]:
    return sorted(range(rank)[one] for one in (axis if isinstance(axis, list | tuple) else [axis]))


def crop_of(mask: Any) -> Crop | None:
    if isinstance(mask, Tensor):
        raise unsupported("a mask that is a tensor", "Compare indices, or use nl.where.")
    return mask.crop() if isinstance(mask, Mask) else {} if mask is None or mask else None


def masked(function: Callable[..., Tile | None], axes: Axes = elementwise) -> Callable[..., Any]:
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*positional: Any, mask: Any = None, **named: Any) -> Tensor | None:
        if len(positional) > len(names) or not named.keys().isdisjoint(names[: len(positional)]):
            raise TypeError(f"too many arguments: it takes {', '.join(names)}")
        arguments = dict(zip(names, positional, strict=False))
        arguments |= {name: value for name, value in named.items() if name not in _HINTS}
        if (crop := crop_of(mask)) is None:
            return _skipped(function, arguments)
        if crop:
            return _cropped(function, arguments, axes, mask, crop)
        result = function(**{name: unwrapped(value) for name, value in arguments.items()})
        return None if result is None else result_of(result)

    return call


def _skipped(function: Callable[..., Tile | None], arguments: Arguments) -> Tensor | None:
    """A result of which nothing is computed still has a shape."""
    with active().discarding():
        blanks = {name: _blank(value) for name, value in arguments.items()}
        result = function(**blanks)
    return None if result is None else Tensor(language.empty_like(result), crop=None)


def _blank(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return unwrapped(value)
    return active().allocate(value.shape, value.tile.dtype, value.tile.buffer)


def _cropped(
    function: Callable[..., Tile | None], arguments: Arguments, axes: Axes, mask: Mask, crop: Crop
) -> Tensor | None:
    crops: dict[str, Crop] = {}
    kept: Crop = {}
    extents: dict[int, int] = {}
    for axis, left in crop.items():
        cut, place = axes(arguments, axis, extent := mask.extent(axis))
        if not cut:
            cause = f"the mask has {extent} elements along axis {axis}, and no operand has"
            raise broken(cause, "Make it from the indices of the operands.")
        for name in cut:
            crops.setdefault(name, {})[axis] = left
        if place is not None:
            kept[place], extents[place] = left, extent
    operands = {
        name: value.cropped(crops[name]) if name in crops else unwrapped(value)
        for name, value in arguments.items()
    }
    if (part := function(**operands)) is None:
        return None
    shape = [extents.get(axis, size) for axis, size in enumerate(part.shape)]
    whole = Tensor(language.ndarray(shape, part.dtype, part.buffer), crop=kept)
    stored(whole.cropped(kept), part, producer_of(part))
    whole.producer = producer_of(whole.cropped(kept))
    return whole
