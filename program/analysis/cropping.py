"""Graphs that compute only a box of a result, and take large reductions a piece at a time.

Bounds inference gives each node the smallest box that holds what its users read. A reduction that
would read too much at once is halved, and each half has its own bounds. An interpreter that drops
values after their last use then needs little memory, however large the tensors in between are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.program.builders.movement import concatenate, coordinates, padded, reshape, view
from tilewright.program.ir.graph import Graph, Node, input_node, walk
from tilewright.program.ir.index import flatten
from tilewright.program.ir.operators import (
    At,
    Cast,
    Concatenate,
    Contract,
    Gather,
    Map,
    Overwrite,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Shape,
    View,
)
from tilewright.program.ir.operators.base import with_item

Box = tuple[range, ...]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def _shape(box: Box) -> Shape:
    return tuple(map(len, box))


def cropped(parts: Sequence[tuple[Node, Box]], most: int) -> list[Node]:
    """For each part, a node with that box of the values. No reduction in them has an operand of
    over `most` elements."""
    cropper = _Cropper(most)
    return [cropper.part(node, box) for node, box in parts]


class Rows(NamedTuple):
    graph: Graph
    starts: list[int]  # the first row of each argument, and then of each result
    new: dict[Node, Node]  # each node's counterpart


def rows_of(graph: Graph, arguments: int, number: int, count: int) -> Rows:
    """One of `count` equal slices of each result's first axis, as a graph whose first `arguments`
    inputs have only the rows that it reads."""
    parts = []
    for node in graph.outputs:
        rows = node.shape[0] // count
        parts.append((node, (range(number * rows, (number + 1) * rows), *whole(node.shape[1:]))))
    results, boxes, new = _Cropper(math.inf, graph.inputs[:arguments]).parts(parts)
    held = [*(boxes.get(node, ()) for node in graph.inputs[:arguments]), *(b for _, b in parts)]
    inputs = tuple(new.get(node, node) for node in graph.inputs)
    return Rows(Graph(inputs, results), [box[0].start if box else 0 for box in held], new)


class _Cropper:
    """The `cut` inputs are replaced by ones with only the rows that are read."""

    def __init__(self, most: float, cut: Sequence[Node] = ()) -> None:
        self._most, self._cut, self.part = most, cut, cache(self._part)

    def _part(self, root: Node, box: Box) -> Node:
        return self.parts([(root, box)])[0][0]

    def parts(
        self, parts: Sequence[tuple[Node, Box]]
    ) -> tuple[tuple[Node, ...], dict[Node, Box], dict[Node, Node]]:
        """Also the box of each node that they need, and the node that computes it."""
        nodes, boxes = walk(root for root, _ in parts), dict[Node, Box]()
        made, reads = dict[Node, Node](), dict[Node, list[Box]]()

        def want(wanted: Iterable[tuple[Node, Box]]) -> None:
            for node, box in wanted:
                if all(box):
                    boxes[node] = _hull(boxes.get(node, box), box)

        want(parts)
        for node in (node for node in reversed(nodes) if node in boxes):
            if node in self._cut:
                own = boxes[node] = (*boxes[node][:1], *whole(node.shape[1:]))
                made[node] = input_node(self._cut.index(node), node.dtype, _shape(own))
                continue
            boxes[node] = _computed(node, boxes[node])
            reads[node] = _reads(node, boxes[node])
            if isinstance(node.operator, Reduce | Contract) and self._is_too_much(reads[node]):
                made[node] = self._reduction(node, reads[node])
            else:
                want(zip(node.operands, reads[node], strict=True))
        for node in (node for node in nodes if node in boxes and node not in made):
            pairs = zip(node.operands, reads[node], strict=True)
            operands = [_sliced(made[o], boxes[o], read) for o, read in pairs if all(read)]
            made[node] = _rebuilt(node, boxes[node], operands, reads[node])
        return tuple(_sliced(made[root], boxes[root], box) for root, box in parts), boxes, made

    def _is_too_much(self, reads: Sequence[Box]) -> bool:
        return max(map(_size, reads)) > self._most

    def _reduction(self, node: Node, reads: Sequence[Box]) -> Node:
        """It is halved along the first axis of its largest operand, until that is small."""
        if not self._is_too_much(reads):
            return Node(node.operator, tuple(map(self.part, node.operands, reads)))
        function, result, labels = _labelled(node)
        own, box = max(zip(labels, reads, strict=True), key=lambda pair: _size(pair[1]))
        label, span = next(pair for pair in zip(own, box, strict=True) if len(pair[1]) > 1)

        def half(kept: range) -> Node:
            axes = (zip(*pair, strict=True) for pair in zip(labels, reads, strict=True))
            boxes = [tuple(kept if name == label else old for name, old in some) for some in axes]
            return self._reduction(node, boxes)

        halves = half(span[: len(span) // 2]), half(span[len(span) // 2 :])
        if label in result:
            return concatenate(halves, result.index(label))
        return Node(Map(function), halves)


def _labelled(node: Node) -> tuple[str, Sequence[int], list[Sequence[int]]]:
    """A reduction's function, and labels for the axes of its result and of each operand."""
    if isinstance(operator := node.operator, Contract):
        return "add", operator.result, [operator.left, operator.right]
    assert isinstance(operator, Reduce)
    axes = range(len(node.operands[0].shape))
    return operator.function, [axis for axis in axes if axis not in operator.axes], [axes]


def _computed(node: Node, box: Box) -> Box:
    """What is computed of a node of which this box is wanted."""
    match node.operator:
        case Scan(axis=axis):
            return with_item(box, axis, range(box[axis].stop))
        case Scatter(axis) as scatter:
            return (*box[:axis], *whole(node.shape[scatter.picked]), *box[scatter.picked.stop :])
        case Overwrite():
            return box
        case Pad(widths):  # there must be something to pad
            axes = zip(box, widths, node.operands[0].shape, strict=True)
            return tuple(
                range(min(span.start, before + extent - 1), max(span.stop, before + 1))
                for span, (before, _), extent in axes
            )
        case Map() | Cast() | View() | Reshape() | Concatenate() | Gather() | Reduce() | Contract():
            return box
    return whole(node.shape)


def _reads(node: Node, box: Box) -> list[Box]:
    """The box of each operand. That of a concatenation's may be empty."""
    full = [whole(operand.shape) for operand in node.operands]
    match node.operator:
        case Map() | Cast() | Scan() | Overwrite():
            return [box] * len(full)
        case View() as operator:
            sizes = {f"i{axis}": len(span) for axis, span in enumerate(box)}
            ends = (digit.bounds(sizes) for digit in operator.source(_places(box)))
            return [tuple(range(low, high + 1) for low, high in ends)]
        case Reshape(shape) as operator:
            source = node.operands[0].shape
            groups = operator.groups(source)
            return [sum((_cover(box[new], shape[new], source[old]) for old, new in groups), ())]
        case Pad(widths):
            axes = zip(box, widths, full[0], strict=True)
            return [tuple(_inside(span, before, len(own)) for span, (before, _), own in axes), ()]
        case Concatenate(axis):
            extents = [len(own[axis]) for own in full]
            spans = (_inside(box[axis], sum(extents[:n]), size) for n, size in enumerate(extents))
            return [with_item(box, axis, span) for span in spans]
        case Gather(axis) as gather:
            end, picked = axis + len(full[1]), gather.picked
            return [(*box[: picked.start], *full[0][picked], *box[end:]), box[axis:end]]
        case Scatter(axis) as scatter:
            return [box, (*box[:axis], *full[2], *box[scatter.picked.stop :]), full[2]]
        case Reduce() | Contract():
            _, result, labels = _labelled(node)
            kept = dict(zip(result, box, strict=True))
            return [tuple(map(kept.get, *pair)) for pair in zip(labels, full, strict=True)]
    return full


def _rebuilt(node: Node, box: Box, operands: Sequence[Node], reads: Sequence[Box]) -> Node:
    match node.operator:
        case View() as operator:
            digits = zip(operator.source(_places(box)), reads[0], strict=True)
            return view(operands[0], _shape(box), [at - span.start for at, span in digits])
        case Reshape() if _size(reads[0]) == _size(box):
            return reshape(operands[0], _shape(box))
        case Reshape(shape) as operator:
            source, at, read = node.operands[0].shape, _places(box), reads[0]
            groups = list(operator.groups(source))
            merged = reshape(operands[0], tuple(_size(read[old]) for old, _ in groups))
            flat = [
                flatten(at[new], shape[new]) - flat_position(read[old], source[old], 0)
                for old, new in groups
            ]
            return view(merged, _shape(box), flat)
        case Pad(widths):
            axes = zip(box, reads[0], widths, strict=True)
            left = [(r.start + at - own.start, own.stop - r.stop - at) for own, r, (at, _) in axes]
            return padded(operands[0], left, operands[1])
        case Concatenate(axis):
            return concatenate(operands, axis)
        case Overwrite():
            return operands[1]
    return Node(node.operator, tuple(operands))


def _cover(box: Box, shape: Shape, source: Shape) -> Box:
    """A run of consecutive elements in `source`'s axes that holds this box of `shape`'s."""
    spans, apart = [], False
    first, last = (np.unravel_index(flat_position(box, shape, end), source) for end in (0, -1))
    for low, high, extent in zip(first, last, source, strict=True):
        spans.append(range(extent) if apart else range(low, high + 1))
        apart |= bool(low != high)
    return tuple(spans)


def flat_position(box: Box, shape: Shape, end: int) -> int:
    """The row-major position of a box's first or last element."""
    return sum(span[end] * math.prod(shape[axis + 1 :]) for axis, span in enumerate(box))


def _inside(span: range, start: int, extent: int) -> range:
    """The part of the span in an operand that lies from `start` on, in the operand's terms."""
    return range(max(span.start - start, 0), min(span.stop - start, extent))


def _sliced(node: Node, held: Box, box: Box) -> Node:
    if box == held:
        return node
    digits = zip(_places(box), held, strict=True)
    return view(node, _shape(box), [at - span.start for at, span in digits])


def _places(box: Box) -> At:
    return tuple(at + span.start for at, span in zip(coordinates(len(box)), box, strict=True))


def _hull(one: Box, other: Box) -> Box:
    pairs = zip(one, other, strict=True)
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def _size(box: Box) -> int:
    return math.prod(_shape(box))
