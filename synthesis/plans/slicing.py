"""Cuts a model with very large tensors into equal slices of its results, which share one plan.

The tensors between its kernels are then a slice's, and so are those that a search benchmarks."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from tilewright.program.analysis.cropping import rows_of
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import View

_LARGE, _SLICE = 1 << 26, 1 << 24  # elements of the largest value: of a model, and of its slice
_FINEST = 4  # times as many slices as are wanted, since their number must divide the rows


class Slices(NamedTuple):
    """For each run of the model, the byte at which it starts in each input and result."""

    model: Model
    offsets: list[list[int]]


def sliced(model: Model) -> Slices:
    """There is one slice unless the rows, such as those of a batch, are all computed alike."""
    graph, arguments = model.program.graph, len(model.inputs)
    if count := _count(graph):
        first, offsets = rows_of(graph, arguments, 0, count), []
        for number in range(count):
            part = rows_of(graph, arguments, number, count)
            if part.graph != first.graph:
                break
            tensors = zip((*graph.inputs[:arguments], *graph.outputs), part.starts, strict=True)
            offsets.append([row * math.prod(t.shape[1:]) * t.dtype.bytes for t, row in tensors])
        if len(offsets) == count and _largest(first.graph) * count <= 2 * _largest(graph):
            origins = {new: model.origins[n] for n, new in first.new.items() if n in model.origins}
            program = replace(model.program, graph=first.graph)
            return Slices(replace(model, program=program, origins=origins), offsets)
    return Slices(model, [[0] * (arguments + len(graph.outputs))])


def _count(graph: Graph) -> int | None:
    if graph.dims or graph.inplace or _largest(graph) <= _LARGE:
        return None
    rows = math.gcd(*(node.shape[0] if node.shape else 1 for node in graph.outputs))
    wanted = -(-_largest(graph) // _SLICE)
    counts = [count for count in range(2, min(rows, _FINEST * wanted) + 1) if rows % count == 0]
    return next((count for count in counts if count >= wanted), max(counts, default=None))


def _largest(graph: Graph) -> int:
    made = (n for n in graph.nodes if n.operands and not isinstance(n.operator, View))
    return max((node.type.size for node in made), default=0)
