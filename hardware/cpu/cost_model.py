"""Estimates the time of a kernel, to choose which kernels are worth measuring.

A cache is taken to keep all that one iteration of a loop touches, if that fits, and nothing
else."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from tilewright.hardware.cpu.dots import dot_of
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.kernel import Access, Body, Compute, Loop
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.sizes import usual
from tilewright.program.ir.terms import Apply, Case, Lookup, Read, Term

_LATENCY = 4.5  # of a multiply-add, and a little: a tile with few accumulators waits for it
_STEP, _TILE, _COMPUTE = 0.25, 2, 10  # overheads
_HORIZONTAL, _WIDENING, _LANE_BY_LANE = 5, 0.9, 3
_CYCLES_PER_US = 3200
_BYTES_PER_CYCLE = 26, 6, 3  # into each level of cache, for one core
_USABLE = (1.0,), (0.6, 1.2), (0.4,)  # of each level; the mean over two sizes softens the edge
_UNHIDDEN = 0.2  # of the work that overlaps with the longest
_EXPOSED = 0.3, 1, 1  # of the waits for scattered runs, at each level
_LINE, _PAGE = 64, 4096
_START, _MOST_DELAY = 512, 3  # starting a run takes as long as moving so many bytes
_STREAMS = 32  # runs that can be followed side by side
_FORK_US, _ITERATION_CYCLES = 1.5, 20


def load_cycles(stride: int, lanes: int, transposed: bool) -> float:
    if stride in (0, 1):
        return 0.5
    return 1.5 if stride in (-1, 2) or transposed else 0.8 * lanes


def store_cycles(stride: int, lanes: int) -> float:
    return 1 if stride == 1 else 1.2 * lanes


def tile_cycles(multiply_adds: float, loads: float, chained: float = 1) -> float:
    """For one step of a reduction. The two kinds of work overlap, though not perfectly."""
    return max(multiply_adds, loads, _LATENCY * chained) + 0.3 * loads + _STEP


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


class _ComputeCost:
    """The cycles that a compute statement takes while its operands are in the nearest cache."""

    def __init__(self, compute: Compute, target: CpuTarget) -> None:
        self.compute, self.target, self.width = compute, target, target.lanes
        reductions, reduces = compute.reductions, bool(compute.reductions) and not compute.scan
        self.reduced = [reduction.variable for reduction in reductions] if reduces else []
        self.outside = self._costs(compute.value, reductions[0] if reduces else None)
        self.inside = self._costs(reductions[-1].body, None) if reduces else []
        self.multiplies = reduces and getattr(reductions[-1].body, "function", "") == "multiply"
        self.group = 1
        if dot := dot_of(compute, target):
            loads = [(factor.free, 0.0, 0.5) for factor in dot.factors]
            self.inside, self.group = [(reductions[-1].body.free, 0.5, 0), *loads], dot.group
        self.tile = {compute.hints.lanes or "": self.width, **compute.hints.tile}

    def _costs(self, root: Term, without: Term | None) -> list[tuple[frozenset[str], float, float]]:
        """For each part: its variables, and its cycles of arithmetic and of loading."""
        found, compute = [], self.compute
        lanes, tile = compute.hints.lanes or "", compute.hints.tile
        if compute.scan and lanes == [*compute.extents][-1]:
            lanes = compute.scan.variable
        for part in _parts(root, without):
            if isinstance(part, Read):
                access = compute.reads[part]
                transposed = any(access.address.factor(v) == 1 and n > 1 for v, n in tile.items())
                loading = load_cycles(access.address.factor(lanes), self.width, transposed)
                widening = _WIDENING * (access.buffer.dtype is not DType.F32)
                found.append((part.free, widening, loading))
            elif isinstance(part, Apply):
                found.append((part.free, self.target.functions[part.function].cycles, 0))
            elif isinstance(part, Lookup) and lanes in part.pick.free:
                found.append((part.free, 0, _LANE_BY_LANE * self.width))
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
        compute, lanes, count = self.compute, self.compute.hints.lanes, math.prod(vectors.values())
        stride = compute.result.address.factor(str(lanes)) if lanes in vectors else 1
        storing = store_cycles(stride, self.width) + (compute.result.buffer.dtype is not DType.F32)
        arithmetic, loading = _summed(self.outside, vectors)
        cycles = max(arithmetic, loading + count * storing) + _STEP * 2
        if compute.scan:
            return cycles + (2 * _LATENCY if lanes == [*compute.extents][-1] else _LATENCY)
        return cycles + self._reduction(vectors, sizes) if self.reduced else cycles

    def _reduction(self, vectors: Mapping[str, int], sizes: Mapping[str, float]) -> float:
        steps, lanes, ending = (
            math.prod(sizes[v] for v in self.reduced) / self.group,
            self.compute.hints.lanes,
            0,
        )
        if lanes in self.reduced:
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


class _Reach(NamedTuple):
    """Runs of consecutive bytes, of which the nearest start `pitch` apart."""

    run: float
    runs: float
    pitch: int

    @property
    def moved(self) -> float:
        return self.run * self.runs

    @property
    def taken(self) -> float:
        """Of a cache, in which rows may share few sets."""
        return self.moved * (max(math.gcd(self.pitch, _PAGE) / self.run, 1) if self.runs > 8 else 1)

    def delay(self, foreseen: int) -> float:
        """Times as long as one run would take, if the processor fetches ahead in so many."""
        scattered = self.pitch >= 2 * _START and self.runs > foreseen
        return min(1 + _START / self.run, _MOST_DELAY) if scattered else 1


@lru_cache(maxsize=65536)
def _reach(pattern: tuple[tuple[int, int], ...], size: int) -> _Reach:
    """`pattern` has strides in bytes, the shortest first, each with its count."""
    run, runs, pitch, span = size, 1.0, 0, size
    for stride, count in pattern:
        if runs == 1 and stride <= max(run, _LINE):
            run += stride * (count - 1)
        else:
            runs *= min(count, 1 + stride * (count - 1) / span)
            pitch = pitch or stride
        span += stride * (count - 1)
    return _Reach(max(run, _LINE), runs, pitch)


@dataclass
class _Site:
    """A compute statement, with its own loops and those around it, outermost first."""

    compute: Compute
    loops: tuple[Loop, ...]
    cycles: float = 0  # in all
    levels: list[tuple[str, float]] = field(default_factory=list)  # variables and trip counts
    reaches: dict[Access, list[_Reach]] = field(default_factory=dict)  # from each level inwards


def estimate_us(body: Body, target: CpuTarget) -> float:
    total = 0.0
    everything = [[_site(*found, target) for found in _computes((s,), ())] for s in body]
    for statement, sites in zip(body, everything, strict=True):
        cycles = _cycles(sites, target)
        if isinstance(statement, Loop) and statement.parallel:
            levels = max(sites, key=lambda site: site.cycles).levels
            trips = math.prod(count for _, count in levels[: len([*_shared(statement)])])
            share = _longest_share(trips, target.threads) / trips
            # A core that other load slows holds up the end by about one iteration.
            cycles = (cycles + trips * _ITERATION_CYCLES) * (share + 0.08 / trips)
            total += _FORK_US
        total += cycles / _CYCLES_PER_US
    return total


def _longest_share(trips: float, threads: int) -> float:
    """The iterations of the thread that ends last. A short last one counts as a fraction."""
    rounds, rest = divmod(trips, threads)
    return rounds + min(rest, 1)


def _shared(loop: Loop) -> Iterator[Loop]:
    yield loop
    if len(loop.body) == 1 and isinstance(inner := loop.body[0], Loop) and inner.parallel:
        yield from _shared(inner)


def _computes(body: Body, loops: tuple[Loop, ...]) -> Iterator[tuple[Compute, tuple[Loop, ...]]]:
    for statement in body:
        if isinstance(statement, Loop):
            yield from _computes(statement.body, (*loops, statement))
        elif isinstance(statement, Compute):
            yield statement, loops


def _site(compute: Compute, loops: tuple[Loop, ...], target: CpuTarget) -> _Site:
    site, cost = _Site(compute, loops), _ComputeCost(compute, target)
    counts, middle = dict[str, int](), dict[str, int]()
    for loop in loops:
        counts[loop.counter] = loop.trips.evaluate(middle)
        middle[loop.counter] = (counts[loop.counter] - 1) // 2
    site.cycles = usual = _compute_cycles(cost, middle)
    shaping = compute.shaping.union(*(reduction.stop.free for reduction in compute.reductions))
    for name, count in counts.items():
        last = _compute_cycles(cost, middle | {name: count - 1}) if name in shaping else usual
        site.levels.append((name, count - 1 + last / usual))
        site.cycles *= site.levels[-1][1]
    sizes = _sizes(cost, middle, 0)
    site.levels += [(v, math.ceil(sizes[v] / cost.tile.get(v, 1))) for v in compute.extents]
    tiles = sizes | {v: min(sizes[v], cost.tile.get(v, 1)) for v in compute.extents}
    for access in dict.fromkeys([*compute.reads.values(), compute.result]):
        site.reaches[access] = _reaches(access, site, counts | sizes, tiles)
    return site


def _sizes(cost: _ComputeCost, counters: Mapping[str, int], panel: int) -> dict[str, int]:
    """With each variable that decides another's extent at its first or last value."""
    compute, at, sizes = cost.compute, dict(counters), {}
    for name, extent in compute.extents.items():
        sizes[name] = extent.evaluate(at)
        at[name] = panel % sizes[name]
    reductions = () if compute.scan else compute.reductions
    return sizes | {r.variable: (r.stop - r.start).evaluate(at) for r in reductions}


def _compute_cycles(cost: _ComputeCost, counters: Mapping[str, int]) -> float:
    sizes, last = _sizes(cost, counters, 0), _sizes(cost, counters, -1)
    if last == sizes:
        return cost.cycles(sizes)
    panels = next(v for v in sizes if any(v in n.free for n in cost.compute.extents.values()))
    return cost.cycles(sizes | {panels: sizes[panels] - 1}) + cost.cycles(last | {panels: 1})


def _reaches(
    access: Access, site: _Site, whole: Mapping[str, int], tiles: Mapping[str, int]
) -> list[_Reach]:
    size = access.buffer.dtype.bytes
    strides = {str(name): abs(usual(factor)) * size for name, factor in access.address.parts}
    if site.compute.scan and (step := site.compute.scan.variable) in strides:
        strides[[*site.compute.extents][-1]] = strides.pop(step)
    counts = {name: count for name, count in tiles.items() if name in strides}

    def reach() -> _Reach:
        return _reach(tuple(sorted((strides[v], n) for v, n in counts.items() if n > 1)), size)

    found = [reach()]
    for name, _ in reversed(site.levels):
        if name in strides:
            counts[name] = whole[name]
        found.append(reach() if name in strides else found[-1])
    return found[::-1]


def _cycles(sites: Sequence[_Site], target: CpuTarget) -> float:
    taken: dict[object, dict[str, float]] = {}
    for site in sites:
        for depth in range(len(site.levels) + 1):
            buffers = taken.setdefault(_iteration(site, depth), {})
            for access, reaches in site.reaches.items():
                name = access.buffer.name
                buffers[name] = max(buffers.get(name, 0), reaches[depth].taken)
    needs = {iteration: sum(buffers.values()) for iteration, buffers in taken.items()}
    levels = zip(target.caches, _USABLE, strict=True)
    rooms = [{size * share: set[object]() for share in shares} for size, shares in levels]
    total = 0.0
    for site in sites:
        busy, stalls = [site.cycles], [0.0]
        for level, (some, rate) in enumerate(zip(rooms, _BYTES_PER_CYCLE, strict=True)):
            found = [f for room in some.items() for f in _traffic(site, needs, *room, level)]
            busy.append(sum(moved for _, moved in found) / rate / len(some))
            late = sum(moved * (_delay(site, access) - 1) for access, moved in found)
            stalls.append(late / rate / len(some) * _EXPOSED[level])
        total += max(busy) + _UNHIDDEN * (sum(busy) - max(busy)) + max(stalls)
    return total


def _iteration(site: _Site, depth: int) -> object:
    """Names what runs inside this many of the site's levels."""
    return site.loops[:depth] if depth <= len(site.loops) else (site.compute, depth)


def _traffic(
    site: _Site, needs: Mapping[object, float], room: float, seen: set[object], level: int
) -> Iterator[tuple[Access, float]]:
    """Bytes that come into a cache. The last level has what fits from before."""
    depths = range(len(site.levels) + 1)
    depth = next((d for d in depths if needs[_iteration(site, d)] <= room), None)
    if depth == 0:
        return
    outer = len(site.levels) if depth is None else depth - 1
    repeats = math.prod(trips for _, trips in site.levels[:outer])
    for access, reaches in site.reaches.items():
        key = _iteration(site, depth or 0), access.buffer.name
        if depth is None or key not in seen:
            seen.add(key)
            written = access == site.compute.result and not site.compute.hints.streams
            if level < 2 or reaches[0].moved >= room / 4:
                yield access, reaches[outer].moved * (1 + 0.7 * written) * repeats


def _delay(site: _Site, access: Access) -> float:
    """The worst of the whole statement's runs, and of those that it reads side by side."""
    whole, *parts = site.reaches[access][len(site.loops) :]
    return max([whole.delay(_STREAMS // 4), *(part.delay(_STREAMS) for part in parts)])
