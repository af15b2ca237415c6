"""Finds a stage's most promising schedules by the estimate, and the neighbours of any."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

from tilewright.hardware.cpu.cost_model import estimate_us
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.instances import body_at
from tilewright.hardware.ir.kernel import Body, Buffer, Kernel, dims_of, statements
from tilewright.hardware.ir.serialize import dump_kernel
from tilewright.program.ir.ranges import Sizes, usual_sizes
from tilewright.program.ir.sizes import Dim
from tilewright.program.ir.terms import subterms
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.cpu.analysis import StageAnalysis, analysis_of
from tilewright.synthesis.schedulers.cpu.lowering import lower
from tilewright.synthesis.schedulers.cpu.microkernels import microkernels
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule, Microkernel
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.loops.blocks import CACHE
from tilewright.synthesis.schedulers.loops.chains import Chain

_GAIN = 0.997
_NEGLIGIBLE_US = 0.3
_STARTS, _QUICK_STARTS = 5, 2
_ROUNDS, _QUICK_ROUNDS = 3, 1
_WORTH_DESCENDING = 1.8  # times the best start
_LEAST_DEPTH = 64  # elements of a reduction in one block
_LONG_REDUCTION, _STREAMED_DEPTH = 768, 16  # rows of a matrix that is read once, side by side
_CHAINED_ROWS = 24
_LARGE_RESULT = 2**22  # bytes, from which writing past the caches is tried
_UNWANTED = 1000

Moves = Callable[[CpuSchedule], Iterable[CpuSchedule]]
_score = attrgetter("score")


@dataclass(frozen=True, eq=False)
class Estimated:
    """`time_us` is at the usual run-time sizes, and `score` is the mean time across their range."""

    schedule: CpuSchedule
    time_us: float
    score: float


class CpuTuner:
    """`tick` hears of each new candidate, and answers whether there is time for more. A `frugal`
    tuner keeps its blocks within a core's caches."""

    def __init__(self, stage: Stage, target: CpuTarget, tick: Callable[[], bool], frugal: bool):
        self.stage, self.target, self.tick, self.frugal = stage, target, tick, frugal
        self.analysis = analysis_of(stage, self.target)
        self.buffers = stage.buffers(target)
        self.options = [microkernels(chain, self.analysis) for chain in self.analysis.chains]
        self.tried: dict[object, Estimated] = {}
        self.in_time = True
        self._descents = cache(self._descents_from)

    def estimated(self, schedule: CpuSchedule) -> Estimated:
        if schedule.key not in self.tried:
            self.in_time, body = self.tick(), lower(schedule, self.buffers, Namer())
            unwanted = self.frugal and _largest_block(body) > self.target.caches[1]
            dims = dims_of((*self.buffers.values(), *body))  # a body may write part of a buffer
            bodies = [body, *(body_at(body, sizes) for sizes in _other_sizes(dims))]
            times = [estimate_us(b, self.target) * (_UNWANTED if unwanted else 1) for b in bodies]
            score = math.prod(times) ** (1 / len(times))
            self.tried[schedule.key] = Estimated(schedule, times[0], score)
        return self.tried[schedule.key]

    def text(self, schedule: CpuSchedule) -> str:
        """The same for schedules whose choices differ only where they have no effect."""
        body = lower(schedule, self.buffers, Namer())
        return json.dumps(dump_kernel(Kernel((*self.buffers.values(),), (), body)))

    def first(self) -> Estimated:
        return self._descents(_QUICK_STARTS, _QUICK_ROUNDS)[0]

    def local_optima(self) -> list[Estimated]:
        """The ends of descents from different lanes and loop orders, the best first."""
        self.in_time = self.tick()
        return self._descents(_STARTS, _ROUNDS)

    def neighbours(self, schedule: CpuSchedule) -> list[list[Estimated]]:
        """For each kind of move, where it leads, the best first."""
        found = ([*map(self.estimated, moves(schedule))] for moves in self._moves())
        others = ([e for e in some if e.schedule.key != schedule.key] for some in found)
        hints = [[self.estimated(other)] for other in self._hints(schedule)]
        return hints + [sorted(some, key=_score) for some in others if some]

    def _descents_from(self, starts: int, rounds: int) -> list[Estimated]:
        seeds = sorted(dict.fromkeys(map(self.estimated, self._seeds(starts))), key=_score)
        close = [seed for seed in seeds if seed.score <= _WORTH_DESCENDING * seeds[0].score]
        unlike = {tuple(m.lanes for m in seed.schedule.microkernels): seed for seed in close[::-1]}
        chosen = list(dict.fromkeys([*sorted(unlike.values(), key=_score), *close]))[:starts]
        ends = {self._descend(seed, rounds): None for seed in chosen}
        return sorted(ends, key=_score)

    def _descend(self, best: Estimated, rounds: int) -> Estimated:
        for _ in range(rounds):
            before = best
            for moves in self._moves():
                if self.in_time and best.score > _NEGLIGIBLE_US:
                    found = min(map(self.estimated, moves(best.schedule)), key=_score, default=best)
                    best = found if found.score < _GAIN * best.score else best
            if best is before:
                break
        return best

    def _seeds(self, count: int) -> Iterator[CpuSchedule]:
        """The lanes of the largest reduction, which the other reductions share where they can."""
        chains, stage = self.analysis.chains, self.stage
        largest = max(range(len(chains)), key=lambda n: self.analysis.work(chains[n]), default=None)
        options = [Microkernel(None)] if largest is None else self.options[largest]
        for lanes in [*dict.fromkeys(option.lanes for option in options)][:count]:
            own = (_along(some, lanes) for some in self.options)
            whole = {axis: stage.longest[axis] for axis in stage.loops}
            plain = CpuSchedule(stage, self.target, tuple(own), whole, stage.loops)
            yield plain
            yield self._shared(plain, stage.loops)
            if largest is not None:
                yield from self._reduction_seeds(plain, largest)
        yield from self._chained_seeds()

    def _chained_seeds(self) -> Iterator[CpuSchedule]:
        """For a product of another's result. A few rows at a time stay in the cache between the
        two, with their lanes along the axis that the second one sums."""
        chains, stage = self.analysis.chains, self.stage
        products = {chain.term for chain in chains if chain.factors}
        outer = (c for c in chains if c.factors and not products.isdisjoint(subterms(c.body)))
        if not (stage.loops and (last := next(outer, None))):
            return
        lanes = (stage.loops[-1] if chain is last else last.axes[-1] for chain in chains)
        own = tuple(map(_along, self.options, lanes))
        rows, columns = last.sides(stage.loops[-1])
        order = tuple(sorted(stage.loops, key=lambda axis: (axis in columns, axis in rows)))
        blocks = {axis: stage.longest[axis] if axis in columns else 1 for axis in stage.loops}
        blocks |= dict.fromkeys([axis for axis in order if axis in rows][-1:], _CHAINED_ROWS)
        seed = self._fitted(CpuSchedule(stage, self.target, own, blocks, order))
        yield from (seed, *self._orders(seed))  # what is packed for all rows must be hoisted

    def _reduction_seeds(self, plain: CpuSchedule, number: int) -> Iterator[CpuSchedule]:
        """Blocks along the lanes' factor, and depths that single moves do not lead to."""
        chain, own, loops = self.analysis.chains[number], plain.microkernels[number], plain.order
        depths = [] if chain.scanned else self._depths(chain)
        yield from (_with(plain, number, own._replace(depth=depth)) for depth in depths[-4:-3])
        if own.lanes in loops and chain.factors:
            along = next(factor.free for factor in chain.factors if own.lanes in factor.free)
            order = tuple(sorted(loops, key=lambda axis: axis not in along))
            yield self._shared(plain, order)
            if self.analysis.size(chain.axes) > _LONG_REDUCTION:
                streamed = _with(plain, number, own._replace(depth=depths[0], packs=False))
                yield self._shared(streamed, order, each=1)
                depth = min(depths, key=lambda depth: abs(depth - _LONG_REDUCTION // 2))
                square = dict.fromkeys(loops, 1) | dict.fromkeys(loops[-2:], _LONG_REDUCTION // 2)
                deep = _with(plain, number, own._replace(depth=depth))
                yield self._fitted(replace(deep, blocks=square, order=order))

    def _shared(self, schedule: CpuSchedule, order: tuple[str, ...], each: int = 8) -> CpuSchedule:
        """Cut along the first axes, until a thread has about `each` blocks."""
        blocks, wanted = dict(schedule.blocks), each * self.target.threads
        for axis in order:
            extent, sizes = self.stage.extents[axis], self._sizes(schedule, axis)
            blocks[axis] = max((n for n in sizes if n * wanted <= extent), default=sizes[0])
            if (wanted := -(-wanted // -(-extent // blocks[axis]))) <= 2:
                break
        return replace(schedule, blocks=blocks, order=order)

    def _moves(self) -> list[Moves]:
        def sized(axis: str) -> Moves:
            return lambda s: (_resized(s, axis, size) for size in self._sizes(s, axis))

        def of_chain(moves: Callable[[CpuSchedule, int], Iterable[Microkernel]], n: int) -> Moves:
            return lambda s: (self._fitted(_with(s, n, other)) for other in moves(s, n))

        kinds, chains = (self._tiles, self._copies, self._deeper), range(len(self.options))
        heavy = [n for n in chains if self._matters(n) and _alike(self.analysis, n)[0] == n]
        inner = [of_chain(moves, number) for number in heavy for moves in kinds]
        return [*map(sized, self.stage.loops), *inner, self._orders]

    def _matters(self, number: int) -> bool:
        works = [self.analysis.work(chain) for chain in self.analysis.chains]
        return 200 * works[number] >= max(works)

    def _unit(self, schedule: CpuSchedule, axis: str) -> int:
        """Blocks are multiples of this, so that only the last has a tail."""
        tiles = [
            dict(microkernel.tile).get(axis, 1)
            for chain, microkernel in zip(self.analysis.chains, schedule.microkernels, strict=True)
            if axis in chain.term.free
        ]
        last = 2 * self.target.lanes if axis == self.stage.loops[-1] else 1
        return math.lcm(*tiles) if max(tiles, default=1) > 1 else last

    def _sizes(self, schedule: CpuSchedule, axis: str) -> list[int]:
        """Doubling, and as even as they can be for their number of blocks."""
        extent, unit = self.stage.extents[axis], self._unit(schedule, axis)
        units = -(-extent // unit)
        counts = {-(-units // 2**n) for n in range(units.bit_length() + 1)}
        counts |= {count + count % 2 for count in counts if 1 < count < 16}
        longest = self.stage.longest[axis]
        return sorted({longest, *(min(-(-units // count) * unit, longest) for count in counts)})

    def _fitted(self, schedule: CpuSchedule) -> CpuSchedule:
        blocks = {
            axis: min(self._sizes(schedule, axis), key=lambda size: abs(math.log(size / block)))
            for axis, block in schedule.blocks.items()
        }
        return replace(schedule, blocks=blocks)

    def _tiles(self, schedule: CpuSchedule, number: int) -> Iterator[Microkernel]:
        own = schedule.microkernels[number]
        for option in self.options[number][:6]:
            same = option.lanes == own.lanes
            yield own._replace(tile=option.tile) if same else option._replace(depth=own.depth)

    def _copies(self, schedule: CpuSchedule, number: int) -> Iterator[Microkernel]:
        own, chain = schedule.microkernels[number], self.analysis.chains[number]
        if any(factor.free < chain.body.free for factor in chain.factors):
            yield own._replace(packs=not own.packs)
            yield own._replace(copies=not own.copies)
            yield own._replace(rows_first=not own.rows_first)

    def _deeper(self, schedule: CpuSchedule, number: int) -> Iterator[Microkernel]:
        own, chain = schedule.microkernels[number], self.analysis.chains[number]
        for depth in () if chain.scanned else (0, *self._depths(chain)):
            yield own._replace(depth=depth)
            if depth and chain.factors:
                yield own._replace(depth=depth, rows_first=not own.rows_first)

    def _depths(self, chain: Chain) -> list[int]:
        """In elements of the whole reduction; the lowering rounds them to its outermost axis."""
        size = self.analysis.size(chain.axes)
        depths = [-(-size // 2**n) for n in range(6, 0, -1)]
        depths = [depth + -depth % 32 for depth in depths if depth >= _LEAST_DEPTH]
        return [_STREAMED_DEPTH] * (size > _LONG_REDUCTION) + depths

    def _orders(self, schedule: CpuSchedule) -> Iterator[CpuSchedule]:
        looped = schedule.looped
        rest = tuple(axis for axis in schedule.order if axis not in looped)
        for order in itertools.islice(itertools.permutations(looped), 6):
            for parallel in range(1, len(looped) + 1):
                shared = parallel if parallel < len(looped) else 8
                yield replace(schedule, order=(*order, *rest), parallel=shared)
        if self.analysis.kept != analysis_of(self.stage, self.target, False).kept:
            yield replace(schedule, keeps=not schedule.keeps)

    def _hints(self, schedule: CpuSchedule) -> Iterator[CpuSchedule]:
        """The estimate cannot tell whether these pay."""
        types = (self.stage.types[store.tensor] for store in self.stage.stores)
        if sum(kind.size * kind.dtype.bytes for kind in types) >= _LARGE_RESULT:
            yield replace(schedule, streams=not schedule.streams)
        yield replace(schedule, prefetches=not schedule.prefetches)


def _other_sizes(dims: Sequence[Dim]) -> list[Sizes]:
    """Beside the usual sizes, a schedule must serve smaller, lopsided ones, and larger ones."""
    smaller = {d.name: round(d.low * (d.usual / d.low) ** 0.7) for d in dims}
    smaller |= {d.name: d.low for d in dims[:1] if len(dims) > 1}
    larger = {d.name: min(4 * d.usual, d.high) for d in dims}
    return [sizes for sizes in (smaller, larger) if sizes != usual_sizes(dims)]


def _along(options: Sequence[Microkernel], lanes: str | None) -> Microkernel:
    """The best with these lanes, or else the best."""
    return next((option for option in options if option.lanes == lanes), options[0])


def _with(schedule: CpuSchedule, number: int, microkernel: Microkernel) -> CpuSchedule:
    alike = _alike(analysis_of(schedule.stage, schedule.target), number)
    chosen = (microkernel if n in alike else own for n, own in enumerate(schedule.microkernels))
    return replace(schedule, microkernels=tuple(chosen))


def _alike(analysis: StageAnalysis, number: int) -> list[int]:
    """The products over the same axes as this reduction, which are tuned as one."""
    shapes = [(c.axes, *(factor.free for factor in c.factors)) for c in analysis.chains]
    same = [n for n, shape in enumerate(shapes) if shape == shapes[number]]
    return same if analysis.chains[number].factors else [number]


def _resized(schedule: CpuSchedule, axis: str, size: int) -> CpuSchedule:
    return replace(schedule, blocks={**schedule.blocks, axis: size})


def _largest_block(body: Body) -> int:
    blocks = (s for s in statements(body) if isinstance(s, Buffer) and s.memory == CACHE)
    return max((block.bytes for block in blocks), default=0)
