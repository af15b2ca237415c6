"""Finds the accesses that Hopper's bulk copy engine can make, through a tensor descriptor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.hardware.gpu.launches import Launch, limits
from tilewright.hardware.ir.kernel import Access, Buffer, Compute
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index, options_of
from tilewright.program.ir.sizes import Size, exact_quotient, highest

_ALIGNMENT = 16  # bytes
_WIDTHS = range(16, 257)


class Descriptor(NamedTuple):
    """A buffer as a matrix, of which blocks are copied. Outside it, loads give 0."""

    buffer: Buffer
    shape: tuple[int, int]
    stride: int
    block: tuple[int, int]


class Window(NamedTuple):
    descriptor: Descriptor
    variables: tuple[str, str]
    corner: tuple[Index, Index]
    exact: frozenset[str]  # the variables that leave the matrix just where they leave their extent


def loading_window(compute: Compute, launch: Launch) -> Window | None:
    """Of a factor that needs no mask, and so never passes through registers."""
    if launch.copies.get(compute) is not compute.value:
        return None
    window = window_of(compute.reads[launch.copies[compute]], compute.extents, launch)
    own = (
        d
        for d in launch.dots.values()
        if compute.result.buffer.name in (d.left.tensor, d.right.tensor)
    )
    return window if window and all(window.exact.issuperset(dot.depth) for dot in own) else None


def window_of(access: Access, ranges: Mapping[str, Index], launch: Launch) -> Window | None:
    buffer, address = access.buffer, access.address
    own = [name for name in ranges if name in address.free]
    if not launch.hints.bulk or len(own) != 2 or access.picked or buffer.dtype is DType.BOOL:
        return None
    column, row = sorted(own, key=lambda name: highest(address.factor(name)))
    stride, unit = address.factor(row), _ALIGNMENT // buffer.dtype.bytes
    if address.factor(column) != 1 or type(stride) is Size or stride < unit or stride % unit:
        return None
    if any(launch.axes([v]) != ((v,),) or launch.widths[v] not in _WIDTHS for v in own):
        return None
    top, left = address.substitute(dict.fromkeys(own, ZERO)).split(stride)
    rows = exact_quotient(math.prod(buffer.shape), stride)
    if left.dims or left.split(unit)[1] != ZERO or not rows or highest(rows) >= 2**31:
        return None
    if min(top.bounds(launch.trips)[0], left.bounds(launch.trips)[0]) < 0:
        return None
    ends = [left + option for option in options_of(ranges[column])]
    if min(end.bounds(launch.trips)[1] for end in ends) > stride:
        return None
    columns = min([stride, *(end.constant for end in ends if not end.parts)])
    exact = [
        name
        for name, start, stop in ((row, top, rows), (column, left, columns))
        if all(start + n == Index.of(stop) for n in limits(ranges[name], launch.widths[name]))
    ]
    descriptor = Descriptor(
        buffer, (rows, columns), stride, (launch.widths[row], launch.widths[column])
    )
    return Window(descriptor, (row, column), (top, left), frozenset(exact))
