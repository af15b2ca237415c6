"""Inputs for a program at full size, and the judgement of a kernel's results on them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from tilewright.hardware.measure.runner import UNWRITTEN
from tilewright.program.analysis.cropping import Box, cropped, flat_position, whole
from tilewright.program.analysis.error_bounds import bounded_results
from tilewright.program.analysis.picks import index_limits, without_strays
from tilewright.program.analysis.scales import input_scales
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Shape, View

_CLOSE = 5e-5  # in float32, of an element's size plus a typical one's
_STORES = 2  # how many epsilons of a narrower dtype count as close
_CHUNK = 1 << 16  # elements compared at a time, so that the temporaries stay in the cache
_SAMPLE = 4099
_MOST_HELD = 1 << 23  # elements of one value, beyond which the results are sampled
_RUNS, _SHORTEST_RUN = 6, 256

Draw = Callable[[np.random.Generator, Node, float], Array]
# Later ones are for programs that the earlier ones take outside a function's domain.
_DRAWS: tuple[Draw, ...] = (
    lambda random, node, scale: random.standard_normal(node.shape, np.float32) * scale,
    lambda random, node, scale: (0.1 + 0.8 * random.random(node.shape, np.float32)) * scale,
    lambda random, node, scale: 1.1 + random.random(node.shape, np.float32),
)


class Reference:
    """`inputs` are in their stored dtypes. Of a large program only some runs of each result are
    computed, and the rest must merely be written."""

    def __init__(self, graph: Graph) -> None:
        self._source, graph = graph, without_strays(graph)
        self._outputs = graph.outputs
        largest = max(map(_made, graph.nodes))
        runs = [
            (number, box)
            for number, node in enumerate(graph.outputs)
            for box in _runs(node.shape, _MOST_HELD / max(largest, 1))
        ]
        self._starts = [(n, flat_position(box, graph.outputs[n].shape, 0)) for n, box in runs]
        self._sampled, self._graph = largest > _MOST_HELD, graph
        if self._sampled:
            parts = [(graph.outputs[number], box) for number, box in runs]
            self._graph = Graph(graph.inputs, tuple(cropped(parts, _MOST_HELD)))
        best = -1.0
        for draw in _DRAWS:
            inputs = _inputs(self._source, draw)
            results = interpret(self._graph, inputs, working=np.float32)
            if (defined := self._defined(results)) > best:
                best, self._draw, self._results = defined, draw, list(map(np.ravel, results))
                self._inputs: list[Array] | None = inputs
            if best > 0.9:
                break

    @property
    def inputs(self) -> list[Array]:
        return _inputs(self._source, self._draw) if self._inputs is None else self._inputs

    def forget_inputs(self) -> None:
        """They are drawn again whenever they are asked for."""
        self._inputs = None

    def fault(self, results: Sequence[Array]) -> str | None:
        """What is wrong with a kernel's results, which were filled with `UNWRITTEN`."""
        flat = [np.ravel(found) for _, found in zip(self._outputs, results, strict=True)]
        for run, (number, start) in enumerate(self._starts):
            wanted = self._results[run]
            found = flat[number][start : start + wanted.size]
            for places, excess in self._far(self._outputs[number], found, wanted):
                unwritten = _unwritten(found[places], wanted[places])
                if not unwritten.any():
                    bound = self._bounds[run][places]
                    places = places[~(excess <= bound) & np.isfinite(bound + wanted[places])]
                if unwritten.any() or places.size:
                    at = int(places[unwritten.argmax()])
                    value = "unwritten" if unwritten.any() else f"{float(found[at]):.7g}"
                    return f"{self._element(number, start + at)} is {value}, not {wanted[at]:.7g}"
        return next(self._gaps(flat), None) if self._sampled else None

    def _defined(self, results: Sequence[Array]) -> float:
        """The share of the worst result."""
        shares = defaultdict[int, list[float]](list)
        for (number, _), values in zip(self._starts, results, strict=True):
            shares[number].append(_defined_share(values))
        return min(map(fmean, shares.values()), default=1)

    def _gaps(self, results: Sequence[Array]) -> Iterator[str]:
        """Unwritten elements. Only in a float or a truth is the mark never a true value."""
        for number, (node, found) in enumerate(zip(self._outputs, results, strict=True)):
            if (node.dtype.is_float and node.dtype.bytes > 1) or node.dtype is DType.BOOL:
                for start in range(0, found.size, _CHUNK):
                    if (marked := _marked(found[start : start + _CHUNK])).any():
                        yield f"{self._element(number, start + int(marked.argmax()))} is unwritten"

    def _element(self, number: int, at: int) -> str:
        index = np.unravel_index(at, self._outputs[number].shape)
        return f"result {number} at {list(map(int, index))}"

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


def _made(node: Node) -> int:
    """The elements that interpreting it may take. Windows and broadcasts are copied when used."""
    moves = isinstance(node.operator, View) and node.type.size <= node.operands[0].type.size
    return 0 if moves or not node.operands else node.type.size


def _runs(shape: Shape, share: float) -> list[Box]:
    """Runs of consecutive elements that make up about this share of a tensor, the first and the
    last elements among them."""
    if share >= 1:
        return [whole(shape)]
    wanted = max(int(math.prod(shape) * share / _RUNS), _SHORTEST_RUN)
    sizes = [min(max(wanted // math.prod(shape[a + 1 :]), 1), n) for a, n in enumerate(shape)]
    room = [extent - size for extent, size in zip(shape, sizes, strict=True)]
    random = np.random.default_rng(0)
    between = (tuple(int(random.integers(n + 1)) for n in room) for _ in range(_RUNS - 2))
    corners = dict.fromkeys([(0,) * len(shape), *between, tuple(room)])
    return [tuple(range(at, at + n) for at, n in zip(c, sizes, strict=True)) for c in corners]


def _unwritten(found: Array, wanted: Array) -> Array:
    if found.dtype != bool and found.itemsize == 1:  # any byte may be a true result
        marked = np.isin(found.view(np.uint8), list(UNWRITTEN))
        with np.errstate(all="ignore"):
            right = wanted.astype(found.dtype)
        return np.asarray(marked & (found != right) & np.isfinite(right.astype(np.float32)))
    return _marked(found)


def _marked(found: Array) -> Array:
    if found.dtype == bool:
        return np.asarray(found.view(np.uint8) > 1)
    mark = np.frombuffer(UNWRITTEN * 4, f"u{found.itemsize}")[0]
    return np.asarray(found.view(mark.dtype) == mark)


def _sample(values: Array) -> Array:
    flat = np.ravel(values)
    return np.asarray(flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLE)])


def _typical(values: Array) -> float:
    sizes = np.abs(_sample(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(np.float64(sizes))) if sizes.size else 0.0


def _defined_share(values: Array) -> float:
    """Some infinities are a mask's; only infinities are an overflow."""
    sample = _sample(values)
    return float(min(1 - np.isnan(sample).mean(), 4 * np.isfinite(sample).mean()))


def _inputs(graph: Graph, draw: Draw) -> list[Array]:
    random, scales, limits = np.random.default_rng(0), input_scales(graph), index_limits(graph)

    def values(node: Node) -> Array:
        if node.dtype.is_float:
            return draw(random, node, scales.get(node, 1.0))
        if node.dtype is DType.BOOL:
            return random.integers(0, 2, node.shape, np.int8)
        rows, held = limits.get(node, 9), node.dtype.integers
        lowest = max(1 - rows, -8, held.start) if draw is _DRAWS[0] else min(1, rows - 1)
        return random.integers(lowest, min(rows, held.stop), node.shape)

    return [np.asarray(values(node)).astype(node.dtype.numpy, copy=False) for node in graph.inputs]
