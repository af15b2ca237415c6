"""Checking the arguments that convolutions and pools share, and spelling them out by axis."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TypeAlias

from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.convolution.filtering import Layout
from tilewright.program.builders.convolution.sliding import Slide, fitted, same_padding
from tilewright.program.builders.movement import mismatch
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
_SPATIAL_RANKS = (1, 2, 3)


def _bad(name: str, value: object, remedy: str) -> InputError:
    return InputError("bad_argument", f"`{name}` cannot be {_shown(value)}", remedy)


def _shown(value: object, depth: int = 2) -> str:
    if isinstance(value, list | tuple) and depth and len(value) <= 8:
        return f"({', '.join(_shown(item, depth - 1) for item in value)})"
    if value is None or isinstance(value, Integral | float | str):
        return repr(value)[:40]
    return f"a {type(value).__name__.lower()}"


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def count(name: str, value: int) -> int:
    if not _is_whole(value, 1):
        raise _bad(name, value, "Give an integer of 1 or more.")
    return int(value)


def flag(name: str, value: bool) -> bool:
    if value not in (False, True):
        raise _bad(name, value, "Give True or False.")
    return bool(value)


def each(name: str, value: Sizes, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for each spatial axis."""
    items = value if isinstance(value, Sequence) else [value] * rank
    if len(items) != rank or not all(_is_whole(item, least) for item in items):
        remedy = f"Give an integer of {least} or more, or one for each spatial axis: {rank} here."
        raise _bad(name, value, remedy)
    return tuple(map(int, items))


def sizes(name: str, value: Sequence[int]) -> Shape:
    if not isinstance(value, Sequence) or not all(_is_whole(item, 1) for item in value):
        raise _bad(name, value, "Give a tuple of sizes, such as a tensor's `.shape`.")
    return tuple(map(int, value))


def pairs(padding: Padding, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis, for any form but "same"."""
    given = 0 if isinstance(padding, str) and padding == "valid" else padding
    items = given if isinstance(given, Sequence) else [given] * rank
    found = [item if isinstance(item, Sequence) else (item, item) for item in items[: rank + 1]]
    if len(found) != rank or not all(
        len(pair) == 2 and all(_is_whole(width, 0) for width in pair) for pair in found
    ):
        remedy = 'Give "same", "valid", an integer of 0 or more, or for each spatial axis'
        raise _bad("padding", padding, f"{remedy} ({rank} here) an integer or `(before, after)`.")
    return [(int(pair[0]), int(pair[1])) for pair in found]


def is_same(padding: Padding) -> bool:
    return isinstance(padding, str) and padding == "same"


def slides(
    extents: Shape,
    kernel: Sequence[int],
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    ceil: bool = False,
) -> list[Slide]:
    rank = len(extents)
    steps = each("stride", stride, rank), each("dilation", dilation, rank)
    axes = list(zip(extents, kernel, *steps, strict=True))
    if is_same(padding):
        return [fitted(*axis, same_padding(*axis)) for axis in axes]
    return [fitted(*a, pair, ceil) for a, pair in zip(axes, pairs(padding, rank), strict=True)]


def layout_of(shape: Shape, channels_last: bool) -> Layout:
    layout = Layout(flag("channels_last", channels_last))
    if len(shape) - 2 not in _SPATIAL_RANKS:
        order = "*spatial, channels" if channels_last else "channels, *spatial"
        remedy = f"Give [batch, {order}] with 1 to 3 spatial axes. `x[None]` adds a batch axis."
        raise mismatch(f"cannot slide windows over a tensor of shape {list(shape)}", remedy)
    return layout


def require_shape(name: str, node: Node, shape: Shape, axes: str) -> None:
    if node.shape != shape:
        cause = f"`{name}` is {node.type}, and must have the shape {list(shape)}"
        raise mismatch(cause, f"Its axes are [{axes}].")


def require_bias(bias: Node | None, filters: int) -> None:
    if bias is not None:
        require_shape("bias", bias, (filters,), "filters")


def require_rank(weight: Shape, rank: int, image: Shape, axes: str) -> None:
    if len(weight) != rank:
        cause = f"cannot convolve {list(image)} with a weight of shape {list(weight)}"
        raise mismatch(cause, f"Give the weight {rank} axes: [{axes}].")


def require_channels(image: Shape, layout: Layout, wanted: int, remedy: str) -> None:
    if (channels := layout.channels(image)) != wanted:
        if Layout(not layout.channels_last).channels(image) == wanted:
            remedy += f" Or is `channels_last={not layout.channels_last}` meant?"
        cause = f"the input {list(image)} has {channels} channels, and the weight takes {wanted}"
        raise mismatch(cause, remedy)


def summable(left: Node, right: Node) -> tuple[Node, Node]:
    """Products of integers are summed in 32 bits at least."""
    if left.dtype.is_float or right.dtype.is_float:
        return left, right
    dtype = promote(left.dtype, right.dtype, DType.I32)
    return cast(left, dtype), cast(right, dtype)
