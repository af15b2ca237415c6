"""The register tiles that suit a reduction, for each axis that could lie across the lanes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from tilewright.hardware.cpu.cost_model import load_cycles, tile_cycles
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import Lookup, Read, Term, subterms
from tilewright.synthesis.schedulers.cpu.analysis import (
    WORTH_COPYING,
    StageAnalysis,
    is_leaf,
)
from tilewright.synthesis.schedulers.cpu.schedule import Microkernel
from tilewright.synthesis.schedulers.loops.chains import Chain

Tile = dict[str, int]  # the lanes' axis counts vectors here
_TILES_KEPT = 3
_CLOSE = 1.12
# More rows than the nearest cache has ways may push each other out. A narrow tile needs them still.
_MOST_ROWS, _MOST_NARROW_ROWS = 8, 12
_MOST_VECTORS = 6  # side by side in a product's tile


@lru_cache(maxsize=2048)
def microkernels(chain: Chain, analysis: StageAnalysis) -> list[Microkernel]:
    """The most promising first."""
    own = analysis.in_order(chain.term, chain.term.free)
    lanes = [*own, *(() if chain.scanned else chain.axes)]
    scored = [found for axis in reversed(lanes) for found in _along(axis, chain, analysis)]
    return [found for _, found in sorted(scored, key=lambda pair: pair[0])] or [Microkernel(None)]


def _along(lanes: str, chain: Chain, analysis: StageAnalysis) -> list[tuple[float, Microkernel]]:
    width, reused = analysis.target.lanes, _reused(chain)
    factor = next((f for f in reused if lanes in f.free & chain.term.free), None)
    uses = analysis.uses_of(factor, chain) if factor else 0
    in_panels = analysis.extents[lanes] <= 4 * width and _is_dense(factor, lanes, chain, analysis)
    strided = uses > 1 and _loading(chain.body, lanes, analysis) > 3
    packs = strided or (uses >= WORTH_COPYING and not in_panels)
    copies = any(_is_narrow(other, analysis) for other in reused if other is not factor)
    along = chain.term.variable if lanes == chain.scanned else lanes
    loads = {
        part: 0.5 if packs and part is factor else _loading(part, along, analysis)
        for part in chain.factors or [chain.body]
    }
    if group := analysis.dot_group(chain, lanes):
        packs, copies, loads = False, False, dict.fromkeys(loads, 0.5)
    # Packing costs a pass over the factor, and transposing the result one over that.
    extra = _loading(factor, lanes, analysis) / uses / width if packs and factor else 0
    extra += (lanes != _stored_along(analysis)) * 0.5 / analysis.size(chain.axes)
    tiles = [
        (_cycles(t, lanes, chain, loads, analysis) / (group or 1), t)
        for t in _tiles(lanes, chain, analysis)
    ]
    tiles.sort(key=lambda pair: pair[0])
    beside = chain.sides(lanes)[1]
    widths = {(t[lanes], *(t.get(a, 1) for a in beside)): (c, t) for c, t in reversed(tiles)}
    kept = sorted(widths.items(), key=lambda item: item[1][0])[:_TILES_KEPT]
    return [
        (cycles + extra, Microkernel(lanes, (*(tile | {lanes: n * width}).items(),), packs, copies))
        for (n, *_), (cycles, tile) in kept
        if cycles <= _CLOSE * tiles[0][0]
    ]


def _reused(chain: Chain) -> list[Term]:
    return [factor for factor in chain.factors if factor.free < chain.body.free]


def _is_dense(factor: Term | None, lanes: str, chain: Chain, analysis: StageAnalysis) -> bool:
    """Whether a step of the reduction finds its vectors just after those of the step before."""
    if not isinstance(factor, Read) or _is_narrow(factor, analysis):
        return False
    address = analysis.address(factor)
    return address.factor(lanes) == 1 and analysis.extents[lanes] in map(address.factor, chain.axes)


def _is_narrow(factor: Term, analysis: StageAnalysis) -> bool:
    return isinstance(factor, Read) and analysis.stage.types[factor.tensor].dtype is not DType.F32


def _stored_along(analysis: StageAnalysis) -> str | None:
    return analysis.stage.loops[-1] if analysis.stage.loops else None


def _loading(term: Term, lanes: str, analysis: StageAnalysis) -> float:
    """What is computed is taken to be laid out as what it is computed from."""
    if isinstance(term, Lookup):
        return load_cycles(term.spread.factor(lanes), analysis.target.lanes, False)
    if not is_leaf(term):
        order = analysis.in_order(term, term.free)
        return 0.5 if lanes not in order[:-1] else 1.5
    reads = (part for part in subterms(term) if isinstance(part, Read))
    strides = (analysis.address(read).factor(lanes) for read in reads)
    return sum(load_cycles(stride, analysis.target.lanes, False) for stride in strides)


def _tiles(lanes: str, chain: Chain, analysis: StageAnalysis) -> Iterator[Tile]:
    registers, extents, reused = analysis.target.registers, analysis.extents, _reused(chain)
    most = -(-extents[lanes] // analysis.target.lanes)
    own = [axis for axis in analysis.in_order(chain.term, chain.term.free) if axis != lanes]
    rows, beside = ([axis for axis in own if axis in side] for side in chain.sides(lanes))
    if chain.scanned:
        yield {lanes: 1 if lanes == chain.scanned else min(most, 4)}
    elif lanes in chain.axes and reused:
        sides = [[a for a in own if a not in factor.free][-1:] for factor in reused]
        axes = [axis for side in sides for axis in side]
        for sizes in itertools.product(*(range(1, min(extents[a], 6) + 1) for a in axes)):
            for vectors in (1, 2, 4):
                need = (math.prod(sizes) + min(sizes, default=0)) * vectors + 1
                if vectors <= most and need <= registers:
                    yield dict(zip(axes, sizes, strict=True)) | {lanes: vectors}
    elif rows:
        for columns in _columns(lanes, most, beside, extents):
            vectors = math.prod(columns.values())
            limit = _MOST_ROWS if most > 2 else _MOST_NARROW_ROWS
            room = min((registers - 1 - vectors) // vectors, limit)
            yield from (tile | columns for tile in _rows(rows, room, extents))
    else:
        wanted = 8 if chain.factors and lanes not in chain.axes else 4
        yield {lanes: (vectors := min(most, wanted))}
        if 2 * vectors <= wanted and lanes not in chain.axes:
            for axis in (beside or own)[-1:]:
                yield {axis: min(extents[axis], wanted // vectors), lanes: vectors}


def _columns(lanes: str, most: int, beside: list[str], extents: Mapping[str, int]) -> list[Tile]:
    """A short axis of lanes is taken whole, for several places along another."""
    found = [{lanes: vectors} for vectors in range(1, min(most, _MOST_VECTORS) + 1)]
    for axis in beside[-1:]:
        counts = range(2, min(_MOST_VECTORS // most, extents[axis]) + 1)
        found += [{axis: count, lanes: most} for count in counts]
    return found


def _rows(axes: list[str], room: int, extents: Mapping[str, int]) -> Iterator[Tile]:
    """Along one axis, or along all of a short one and some of another."""
    for axis in reversed(axes):
        yield from ({axis: size} for size in range(min(room, extents[axis]), 0, -1))
        for other in (other for other in axes if other != axis):
            for size in range(min(room // extents[axis], extents[other]), 1, -1):
                yield {other: size, axis: extents[axis]}


def _cycles(
    tile: Tile, lanes: str, chain: Chain, loads: Mapping[Term, float], analysis: StageAnalysis
) -> float:
    """For each element and step, with the tails."""
    total, width = 0.0, analysis.target.lanes
    counts = {a: -(-analysis.extents[a] // (width if a == lanes else 1)) for a in tile}
    kinds = (((a, n, counts[a] // n), (a, counts[a] % n, 1)) for a, n in tile.items())
    for shape in itertools.product(*kinds):
        if vectors := math.prod(n for _, n, _ in shape):
            loading = sum(
                cycles * math.prod(n for axis, n, _ in shape if axis in part.free)
                for part, cycles in loads.items()
            )
            total += tile_cycles(vectors / 2, loading) * math.prod(times for *_, times in shape)
    ending = 5 / analysis.size(chain.axes) if lanes in chain.axes else 0
    return total / analysis.size(tile) + ending
