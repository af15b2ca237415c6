"""Chooses the order of the axes in which a tensor is kept between two kernels.

A product with a weight runs best with its vectors along the weight's own axis: that weight is
packed beforehand, and the axis is long and whole where an image's rows are short and ragged. So
that axis is stored last, which for a convolution is channels-last."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from tilewright.program.builders.movement import permute
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Contract,
    Map,
    Pad,
    Reduce,
    Reshape,
    View,
)

Order = tuple[int, ...]


def orders(
    nodes: Iterable[Node], varying: Collection[Node], free: Collection[Node], shortest: float
) -> dict[Node, Order]:
    """For those of the `free` tensors that are better not row-major. `nodes` are in order."""
    features: dict[Node, int] = {}
    for node in nodes:
        if node in varying and (axis := _feature_axis(node, features, varying)) is not None:
            features[node] = axis
    chosen = {
        node: (*(other for other in range(len(node.shape)) if other != axis), axis)
        for node, axis in features.items()
        if node in free and node.shape[axis] >= shortest
        if max(node.shape[axis + 1 :], default=1) > 1
    }
    # Where the model has that very transposition, it is a tensor with its own place in the plan.
    return {node: order for node, order in chosen.items() if permute(node, order) not in varying}


def _feature_axis(node: Node, known: Mapping[Node, int], varying: Collection[Node]) -> int | None:
    """The axis that comes from the weight of the last product before this node."""
    axis = next((known[operand] for operand in node.operands if operand in known), None)
    match node.operator:
        case Contract(left, right, result):
            pairs = zip(node.operands, (left, right), strict=True)
            own = {label for operand, labels in pairs if operand not in varying for label in labels}
            return max((at for at, label in enumerate(result) if label in own), default=None)
        case _ if axis is None:
            return None
        case Map() | Cast() | Pad() | Concatenate():
            return axis
        case Reduce(axes=axes) if axis not in axes:
            return axis - sum(gone < axis for gone in axes)
        case View(steps=steps) if sum(map(bool, steps[axis])) == 1 and 1 in steps[axis]:
            return steps[axis].index(1)
        case Reshape() as reshape:
            groups = reshape.groups(node.operands[0].shape)
            return next((new.stop - 1 for old, new in groups if old.stop == axis + 1), None)
    return None
