"""Small versions of a graph, and inputs on which floating point tends to go wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.program.dimensions import Dimensions
from tilewright.program.dtypes import Array, DType
from tilewright.program.graph import Graph, Node
from tilewright.program.operators import Contract, Gather, Reduce, Scan, ScatterAdd

_KEPT = 8  # a dimension up to this size is left alone
_SCANNED = 150  # steps: enough for errors to build up, and few enough to take one at a time
_ENOUGH_WORK = 100_000


class Small(NamedTuple):
    source: Graph
    variant: Graph
    counterparts: dict[Node, Node]  # of the variant's nodes


def shrink(source: Graph, variant: Graph) -> Small:
    """Both graphs at the same small sizes."""
    pairs = zip(source.outputs, variant.outputs, strict=True)
    dimensions = Dimensions([*source.nodes, *variant.nodes], alike=pairs)
    sizes = _small_sizes(source, dimensions)
    return Small(dimensions.resized(source, sizes)[0], *dimensions.resized(variant, sizes))


def _small_sizes(graph: Graph, dimensions: Dimensions) -> dict[int, int]:
    """Dimensions that are reduced keep their sizes as far as the work allows, since rounding
    errors and constants such as 1/n depend on them."""
    reduced = {
        dimensions.of(operand, axis)
        for node in graph.nodes
        for position, operand in enumerate(node.operands)
        for axis in _reduced_axes(node, position)
    }
    scanned = {
        dimensions.of(n, n.operator.axis) for n in graph.nodes if isinstance(n.operator, Scan)
    }
    free = dimensions.free
    sizes = dict(dimensions.sizes)

    def resize(number: int, wanted: int) -> None:
        while wanted in sizes.values():  # equal sizes would merge nodes that were distinct
            wanted += 1
        sizes[number] = min(wanted, sizes[number] - 1)

    def work() -> int:
        nodes = dimensions.resized(graph, sizes)[0].nodes
        return max(max(node.type.size, node.multiply_adds // 16) for node in nodes)

    for number in free:
        if number in scanned and number not in reduced:
            if sizes[number] > 2 * _SCANNED:
                resize(number, _SCANNED)
        elif number not in reduced and sizes[number] > _KEPT:
            resize(number, 3)
    # Many short dimensions, as in a batch of images, can be too much work together.
    for least, enough in ((8 * _KEPT, _ENOUGH_WORK), (_KEPT, 4 * _ENOUGH_WORK)):
        while (large := [n for n in free if sizes[n] > least]) and work() > enough:
            largest = max(large, key=sizes.__getitem__)
            resize(largest, sizes[largest] // 2)
    return sizes


def _reduced_axes(node: Node, position: int) -> list[int]:
    match node.operator:
        case Contract(left, right, result):
            labels = right if position else left
            return [axis for axis, label in enumerate(labels) if label not in result]
        case Reduce(_, axes):
            return list(axes)
    return []


@dataclass(frozen=True)
class Trial:
    name: str
    inputs: list[Array]
    masked: bool = False  # it counts only if the source comes through with ordinary numbers


Shaper = Callable[[Array, DType], Array]


def trials(graph: Graph) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    floats = [node for node in graph.inputs if node.dtype.is_float]
    plain = {node: ordinary(node, graph, random) for node in graph.inputs}

    def trial(name: str, shape: Shaper, chosen: list[Node], masked: bool = False) -> Trial:
        arrays = {node: shape(a, node.dtype) if node in chosen else a for node, a in plain.items()}
        return Trial(
            name, [n.dtype.round(np.asarray(a, np.float32)) for n, a in arrays.items()], masked
        )

    def sprinkled(values: Array, value: float, share: float) -> Array:
        chosen = random.random(values.shape) < share
        return np.where(chosen, value, values)

    shapers: dict[str, Shaper] = {
        "ordinary values": lambda a, dtype: a,
        "positive values": lambda a, dtype: np.abs(a) + 0.25,
        "tiny values": lambda a, dtype: a / _reach(dtype),
        "values near 50": lambda a, dtype: a * 50,
        "huge values": lambda a, dtype: a * _reach(dtype),
        "a large offset": lambda a, dtype: a + 1000,
        "a large negative offset": lambda a, dtype: a - 1000,
        "spikes": lambda a, dtype: sprinkled(a, 200, 0.02),
        "zero rows": lambda a, dtype: a * (random.random((*a.shape[:-1], 1)[: a.ndim]) < 0.5),
        "close operands": lambda a, dtype: 30 + a * 16 * dtype.epsilon,
    }
    yield from (trial(name, shaper, floats) for name, shaper in shapers.items())
    for node in floats[:4]:
        yield trial("a mask of -inf", lambda a, dtype: sprinkled(a, -np.inf, 0.2), [node], True)
        yield trial("rows that begin with -inf", lambda a, dtype: _masked_start(a), [node], True)
        yield trial(
            "a mask of the lowest float", lambda a, d: sprinkled(a, -d.largest, 0.2), [node], True
        )


def _masked_start(values: Array) -> Array:
    """So that a reduction in blocks meets one that is masked whole."""
    length = values.shape[-1] if values.ndim else 1
    return np.where(np.arange(length) < length * 3 // 4, -np.inf, values).reshape(values.shape)


def _reach(dtype: DType) -> float:
    return min(1e6, dtype.largest / 64)


def ordinary(node: Node, graph: Graph, random: np.random.Generator) -> Array:
    if node.dtype.is_float:
        return np.asarray(random.standard_normal(node.shape, np.float32))
    gathers = ((n.operands, n.operator) for n in graph.nodes if isinstance(n.operator, Gather))
    scatters = (n.operator.extent for n in graph.nodes if isinstance(n.operator, ScatterAdd))
    rows = min([9, *scatters, *(operands[0].shape[gather.axis] for operands, gather in gathers)])
    low, high = (0, 2) if node.dtype is DType.BOOL else (1 - rows, rows)
    return np.asarray(random.integers(low, high, node.shape), np.float32)
