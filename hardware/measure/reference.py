"""Inputs for a program at full size, and the judgement of a kernel's results on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tilewright.hardware.measure.runner import UNWRITTEN
from tilewright.program.analysis.error_bounds import bounded_results
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Contract, Gather, Reshape, View

_CLOSE = 5e-5  # in float32, of an element's size plus a typical one's
_STORES = 2  # how many epsilons of a narrower dtype count as close
_CHUNK = 1 << 16  # elements compared at a time, so that the temporaries stay in the cache
_SAMPLE = 4099

Draw = Callable[[np.random.Generator, Node, float], Array]
# Later ones are for programs that the earlier ones take outside a function's domain.
_DRAWS: tuple[Draw, ...] = (
    lambda random, node, scale: random.standard_normal(node.shape, np.float32) * scale,
    lambda random, node, scale: (0.1 + 0.8 * random.random(node.shape, np.float32)) * scale,
    lambda random, node, scale: 1.1 + random.random(node.shape, np.float32),
)


class Reference:
    """`inputs` are in their stored dtypes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        tried = []
        for draw in _DRAWS:
            inputs = _inputs(graph, draw)
            results = interpret(graph, inputs, working=np.float32)
            tried.append((min(map(_defined_share, results), default=1), inputs, results))
            if tried[-1][0] > 0.9:
                break
        _, self.inputs, results = max(tried, key=lambda attempt: attempt[0])
        self._results = [np.ravel(result) for result in results]

    def fault(self, results: Sequence[Array]) -> str | None:
        """What is wrong with a kernel's results, which were filled with `UNWRITTEN`."""
        for number, (node, found) in enumerate(zip(self._graph.outputs, results, strict=True)):
            found, wanted = np.ravel(found), self._results[number]
            for places, excess in self._far(node, found, wanted):
                unwritten = _unwritten(found[places], wanted[places])
                if not unwritten.any():
                    bound = self._bounds[number][places]
                    places = places[~(excess <= bound) & np.isfinite(bound + wanted[places])]
                if unwritten.any() or places.size:
                    at = places[unwritten.argmax()]
                    value = "unwritten" if unwritten.any() else f"{float(found[at]):.7g}"
                    index = [int(i) for i in np.unravel_index(at, node.shape)]
                    return f"result {number} at {index} is {value}, not {wanted[at]:.7g}"
        return None

    def _far(self, node: Node, found: Array, wanted: Array) -> Iterator[tuple[Array, Array]]:
        """Where results are not plainly close, and by how much. Most right kernels have no such
        place, which saves working out the error bounds."""
        share = typical = 0.0
        if node.dtype.is_float:
            share = max(_CLOSE, _STORES * max(node.dtype.epsilon, self._graph.storage.epsilon))
            typical = _typical(wanted) + node.dtype.smallest
        for start in range(0, wanted.size, _CHUNK):
            stored, right = found[start : start + _CHUNK], wanted[start : start + _CHUNK]
            with np.errstate(all="ignore"):
                values = (stored.view(np.uint8) if stored.dtype == bool else stored).astype("f4")
                excess = np.abs(values - right) - share * (np.abs(right) + typical)
                if (excess <= 0).all():
                    continue
                # Where the source is undefined or overflows, a proof promises nothing.
                kept = node.dtype.round(right)
                excused = (excess <= 0) | (values == kept) | ~np.isfinite(right)
            places = np.flatnonzero(~excused | _unwritten(stored, right))
            if places.size:
                yield start + places, excess[places]

    @cached_property
    def _bounds(self) -> list[Array]:
        return [np.ravel(result.error) for result in bounded_results(self._graph, self.inputs)]


def _unwritten(found: Array, wanted: Array) -> Array:
    if found.dtype == bool:
        return np.asarray(found.view(np.uint8) > 1)
    if found.itemsize == 1:  # any byte may be a true result
        marked = np.isin(found.view(np.uint8), list(UNWRITTEN))
        return np.asarray(marked & (found != DType.I8.round(wanted)))
    mark = np.frombuffer(UNWRITTEN * 4, f"u{found.itemsize}")[0]
    return np.asarray(found.view(mark.dtype) == mark)


def _sample(values: Array) -> Array:
    flat = np.ravel(values)
    return np.asarray(flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLE)])


def _typical(values: Array) -> float:
    sizes = np.abs(_sample(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _defined_share(values: Array) -> float:
    """Some infinities are a mask's; only infinities are an overflow."""
    sample = _sample(values)
    return float(min(1 - np.isnan(sample).mean(), 4 * np.isfinite(sample).mean()))


def _inputs(graph: Graph, draw: Draw) -> list[Array]:
    random, scales = np.random.default_rng(0), _scales(graph)
    tables = ((n.operands[0], n.operator) for n in graph.nodes if isinstance(n.operator, Gather))
    rows = min([9, *(table.shape[gather.axis] for table, gather in tables)])

    def values(node: Node) -> Array:
        if node.dtype.is_float:
            return draw(random, node, scales.get(node, 1.0))
        if node.dtype is DType.BOOL:
            return random.integers(0, 2, node.shape, np.int8)
        lowest = 1 - rows if draw is _DRAWS[0] else min(1, rows - 1)
        return random.integers(lowest, rows, node.shape)

    return [np.asarray(values(node)).astype(node.dtype.numpy, copy=False) for node in graph.inputs]


def _scales(graph: Graph) -> dict[Node, float]:
    """One input of each product is as small as a trained weight. Otherwise later layers would
    overflow, or underflow into subnormals, which some processors are slow at."""
    scales: dict[Node, float] = {}
    for node in graph.nodes:
        if isinstance(node.operator, Contract):
            given = [o for o in map(_origin, node.operands) if o in graph.inputs]
            if given:
                scales[given[-1]] = 1 / math.sqrt(node.multiply_adds / node.type.size)
    return scales


def _origin(node: Node) -> Node:
    while isinstance(node.operator, View | Reshape | Cast):
        node = node.operands[0]
    return node
