"""About how many cycles a compute statement takes while its operands are in the nearest cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.kernel import Compute
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import Apply, Case, Read, Term

LATENCY = 4.5  # of a multiply-add, and a little: a tile with few accumulators waits for it
_STEP, _TILE, _COMPUTE = 0.25, 2, 10  # overheads
_HORIZONTAL, _WIDENING = 5, 0.9


def load_cycles(stride: int, lanes: int, transposed: bool) -> float:
    if stride in (0, 1):
        return 0.5
    return 1.5 if stride in (-1, 2) or transposed else 0.8 * lanes


def store_cycles(stride: int, lanes: int) -> float:
    return 1 if stride == 1 else 1.2 * lanes


def tile_cycles(multiply_adds: float, loads: float, chained: float = 1) -> float:
    """For one step of a reduction. The two kinds of work overlap, though not perfectly."""
    return max(multiply_adds, loads, LATENCY * chained) + 0.3 * loads + _STEP


@lru_cache(maxsize=4096)
def arithmetic_cycles(term: Term, target: CpuTarget) -> float:
    """For one vector, as if it had no reductions."""
    parts = (part for part in _parts(term, None) if isinstance(part, Apply))
    return sum(target.functions[part.function].cycles for part in parts)


def _parts(root: Term, without: Term | None) -> Iterator[Term]:
    seen, stack = {without}, [root]
    while stack:
        if (term := stack.pop()) not in seen and not term.is_constant:
            seen.add(term)
            yield term
            stack += term.children


class ComputeCost:
    def __init__(self, compute: Compute, target: CpuTarget) -> None:
        self.compute, self.target, self.width = compute, target, target.lanes
        reductions = compute.reductions
        self.scans = bool(reductions) and not reductions[0].stop.free.isdisjoint(compute.extents)
        reduces = bool(reductions) and not self.scans
        self.folded = [reduction.variable for reduction in reductions] if reduces else []
        self.outside = self._costs(compute.value, reductions[0] if reduces else None)
        self.inside = self._costs(reductions[-1].body, None) if reduces else []
        self.multiplies = reduces and getattr(reductions[-1].body, "function", "") == "multiply"
        self.tile = {compute.hints.lanes or "": self.width, **compute.hints.tile}

    def _costs(self, root: Term, without: Term | None) -> list[tuple[frozenset[str], float, float]]:
        """For each part: its variables, and its cycles of arithmetic and of loading."""
        found, compute = [], self.compute
        lanes = compute.hints.lanes or ""
        if self.scans and lanes == [*compute.extents][-1]:
            lanes = compute.reductions[0].variable
        for part in _parts(root, without):
            if isinstance(part, Read):
                access = compute.reads[part]
                turns = any(
                    access.address.factor(v) == 1 and n > 1 for v, n in compute.hints.tile.items()
                )
                loading = load_cycles(access.address.factor(lanes), self.width, turns)
                found.append(
                    (part.free, _WIDENING * (access.buffer.dtype is not DType.F32), loading)
                )
            elif isinstance(part, Apply):
                found.append((part.free, self.target.functions[part.function].cycles, 0))
            elif isinstance(part, Case):
                found.append((part.free, 1, 0))
        return found

    def cycles(self, sizes: Mapping[str, float]) -> float:
        """`sizes` has the extent of each variable, also of the reductions."""
        total = 0.0
        for shape in itertools.product(*(self._tiles(v, sizes[v]) for v in self.compute.extents)):
            vectors = {name: size for name, size, _ in shape}
            total += math.prod(count for *_, count in shape) * self._tile(vectors, sizes)
        return _COMPUTE + total

    def _tiles(self, name: str, size: float) -> list[tuple[str, int, float]]:
        """The vectors along it in a full tile and in a tail, with how many such tiles there are."""
        step, unit = self.tile.get(name, 1), self.width if name == self.compute.hints.lanes else 1
        if step == 1:
            return [(name, 1, size)]
        full, tail = divmod(round(size), step)
        found = (name, step // unit, full), (name, -(-tail // unit), min(tail, 1))
        return [kind for kind in found if kind[2]]

    def _tile(self, vectors: Mapping[str, int], sizes: Mapping[str, float]) -> float:
        compute, count = self.compute, math.prod(vectors.values())
        stride = (
            compute.result.address.factor(str(compute.hints.lanes))
            if compute.hints.lanes in vectors
            else 1
        )
        storing = store_cycles(stride, self.width) + (compute.result.buffer.dtype is not DType.F32)
        arithmetic, loading = _summed(self.outside, vectors)
        cycles = max(arithmetic, loading + count * storing) + _STEP * 2
        if self.scans:
            return cycles + (
                2 * LATENCY if compute.hints.lanes == [*compute.extents][-1] else LATENCY
            )
        return cycles + self._reduction(vectors, sizes) if self.folded else cycles

    def _reduction(self, vectors: Mapping[str, int], sizes: Mapping[str, float]) -> float:
        steps, lanes, ending = math.prod(sizes[v] for v in self.folded), self.compute.hints.lanes, 0
        if lanes in self.folded:
            along = math.ceil(sizes[lanes] / self.width)
            side_by_side = min(self.tile[lanes] // self.width, along)
            steps *= along / side_by_side / sizes[lanes]
            ending = _HORIZONTAL * math.prod(vectors.values())
            vectors = {**vectors, lanes: side_by_side}
        arithmetic, loading = _summed(self.inside, vectors)
        arithmetic += 0 if self.multiplies else 0.5 * math.prod(vectors.values())
        overlapping = min(steps / 32, 1)  # short reductions of neighbouring tiles run side by side
        return steps * tile_cycles(arithmetic, loading, overlapping) + ending + _TILE


def _summed(
    costs: list[tuple[frozenset[str], float, float]], vectors: Mapping[str, int]
) -> tuple[float, float]:
    arithmetic = loading = 0.0
    for names, computing, moving in costs:
        count = math.prod([n for name, n in vectors.items() if name in names])
        arithmetic, loading = arithmetic + count * computing, loading + count * moving
    return arithmetic, loading
