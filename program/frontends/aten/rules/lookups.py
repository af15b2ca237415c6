"""Reading and writing through tensors of indices, and sorting. Only in a subscript may an index
count from the end."""

from collections.abc import Sequence
from typing import Any

from tilewright.program.builders import formulas as f
from tilewright.program.builders.lookups import along_axis, gather, scatter
from tilewright.program.builders.movement import Run, axis_of, reshape, select, with_extent
from tilewright.program.builders.sorting import top_k
from tilewright.program.frontends.aten.rules.registry import Declined, converted, rule
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.sizes import highest

_MOST_SORTED = 256  # elements that come out of one row; torch's own sort is faster for more


def _flat(picks: Node) -> Node:
    return reshape(picks, (picks.type.size,))


@rule("embedding")
def _embedding(table: Node, picks: Node, *_: Any) -> Node:
    """Its other arguments concern gradients."""
    return gather(table, 0, [picks], from_end=False)


@rule("index_select")
def _index_select(table: Node, dim: int, picks: Node) -> Node:
    return gather(table, axis_of(dim, len(table.shape)), [_flat(picks)], from_end=False)


@rule("gather")
def _gather(table: Node, dim: int, picks: Node, sparse_grad: bool = False) -> Node:
    axis = axis_of(dim, len(table.shape))
    for other in (other for other in range(len(picks.shape)) if other != axis):
        table = select(table, other, Run(0, picks.shape[other]))
    return along_axis(table, picks, axis, from_end=False)


def _subscript(indices: Sequence[Node | None]) -> tuple[int, list[Node]]:
    axes, given = [axis for axis, picks in enumerate(indices) if picks], [*filter(None, indices)]
    masks = any(picks.dtype in (DType.BOOL, DType.U8) for picks in given)
    if masks or not axes or axes[-1] - axes[0] >= len(axes):
        raise Declined("only indexing neighbouring axes by integers is supported")
    return axes[0], given


@rule("index.Tensor")
def _index(table: Node, indices: Sequence[Node | None]) -> Node:
    return gather(table, *_subscript(indices))


@rule("index_put _unsafe_index_put")
def _index_put(
    table: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False
) -> Node:
    if accumulate and table.dtype is DType.BOOL:
        raise Declined("this form of it is not supported")
    return scatter(table, *_subscript(indices), values, "add" if accumulate else "replace")


def _along(table: Node, dim: int, picks: Node, values: Node, function: str) -> Node:
    axis = axis_of(dim, len(table.shape))
    slices = reshape(values, with_extent(table.shape, axis, picks.type.size))
    return scatter(table, axis, [_flat(picks)], slices, function, from_end=False)


@rule("index_copy")
def _index_copy(table: Node, dim: int, picks: Node, values: Node) -> Node:
    return _along(table, dim, picks, values, "replace")


@rule("index_add")
def _index_add(table: Node, dim: int, picks: Node, values: Node, alpha: float = 1) -> Node:
    if table.dtype is DType.BOOL:
        raise Declined("this form of it is not supported")
    return _along(table, dim, picks, f.multiply(values, converted(alpha, values.dtype)), "add")


@rule("topk")
def _top_k(x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Node]:
    if highest(k) > _MOST_SORTED:
        raise Declined(f"it sorts over {_MOST_SORTED} elements")
    return [*top_k(x, k, axis_of(dim, len(x.shape)), largest)]


@rule("sort sort.stable")
def _sort(x: Node, dim: int = -1, descending: bool = False, stable: bool = True) -> list[Node]:
    return _top_k(x, x.shape[axis_of(dim, len(x.shape))], dim, descending)
