"""The largest or smallest elements along an axis, in order, and their places.

An element's place in the order is the number of those that come before it. Equal elements keep
their order, and NaN counts as larger than any number."""

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import cast, elementwise, reduce
from tilewright.program.builders.lookups import along_axis
from tilewright.program.builders.movement import (
    Run,
    concatenate,
    constant,
    expand,
    iota,
    mismatch,
    permute,
    reshape,
    select,
)
from tilewright.program.builders.nn import as_places
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.sizes import Size, lowest

_BLOCK = 8  # elements that one stands for, where comparing all pairs would take too long
_FEW = 128


def top_k(x: Node, count: int, axis: int, largest: bool = True) -> tuple[Node, Node]:
    rank, extent = len(x.shape), x.shape[axis]
    if lowest(count) < 1 or lowest(extent - count) < 0:
        cause = f"cannot take the top {count} along axis {axis} of {x.type}"
        raise mismatch(cause, f"Ask for 1 to {extent}.")
    order = [*range(axis), *range(axis + 1, rank), axis]
    x = cast(x, DType.I64) if x.dtype is DType.INT else x
    values, places = _top(permute(x, order), count, largest)
    back = [*map(order.index, range(rank))]
    return permute(values, back), permute(as_places(places, extent), back)


def _top(x: Node, count: int, largest: bool) -> tuple[Node, Node]:
    """Along the last axis. The best elements lie in the blocks whose own best are the best."""
    *rows, extent = x.shape
    last = len(rows)
    if Size in (type(extent), type(count)) or extent <= max(_FEW, 2 * _BLOCK * count):
        return _by_pairs(x, iota((*[1] * last, extent), last), count, largest)
    whole = extent - extent % _BLOCK
    blocks = reshape(select(x, last, Run(0, whole)), (*rows, whole // _BLOCK, _BLOCK))
    chosen = expand(_top(_best(blocks, largest), count, largest)[1], [last + 1])
    within = iota((*[1] * (last + 1), _BLOCK), last + 1)
    places = reshape(f.add(f.multiply(chosen, _BLOCK), within), (*rows, count * _BLOCK))
    if whole < extent:
        tail = f.add(iota((*rows, extent - whole), last), whole)
        places = concatenate([places, tail], last)
    places = as_places(places, extent)
    return _by_pairs(along_axis(x, places, last), places, count, largest)


def _best(blocks: Node, largest: bool) -> Node:
    last = [len(blocks.shape) - 1]
    if largest or not blocks.dtype.is_float:
        return reduce("maximum" if largest else "minimum", blocks, last)
    missing = elementwise("isnan", blocks)
    least = reduce("minimum", f.where(missing, constant("inf"), blocks), last)
    return f.where(reduce("minimum", missing, last), reduce("maximum", blocks, last), least)


def _by_pairs(x: Node, places: Node, count: int, largest: bool) -> tuple[Node, Node]:
    last = len(x.shape) - 1
    own, other = expand(x, [last + 1]), expand(x, [last])
    earlier = f.less(expand(places, [last]), expand(places, [last + 1]))
    low, high = (own, other) if largest else (other, own)
    before = f.where(earlier, elementwise("logical_not", below(high, low)), below(low, high))
    ranks = expand(reduce("add", before, [last + 1]), [last])
    hit = elementwise("equal", ranks, iota((*[1] * last, count, 1), last))
    found = reduce("maximum", f.where(hit, expand(places, [last]), 0), [last + 1])
    least = f.LOWEST if x.dtype.is_float else constant(x.dtype.integers[0])
    return cast(reduce("maximum", f.where(hit, other, least), [last + 1]), x.dtype), found


def below(a: Node, b: Node) -> Node:
    if not a.dtype.is_float:
        return f.less(a, b)
    return elementwise(
        "logical_or", f.less(a, b), f.less(elementwise("isnan", a), elementwise("isnan", b))
    )
